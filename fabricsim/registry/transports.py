"""The choices of `fabric.transport`."""

import math
from dataclasses import dataclass
from typing import Literal

from fabricsim.registry.table import Entry, Table

# NCCL_IB_TIMEOUT's default of 20.
_RDMA_TIMEOUT_S = 4.096e-6 * 2**20
_LINUX_LEAST_TIMEOUT_S = 0.2
_PACKET_KEYS = ("mtu", "loss_rate", "drop_packet", "retransmit_timeout")


@dataclass(frozen=True, kw_only=True, eq=False)
class TransportKind(Entry):
    """A way for bytes to cross the fabric, as the mechanisms that it combines. The defaults are those of `ideal`."""

    payload_bytes: int = 4096  # of a packet, unless `mtu` is given
    header_bytes: int = 0
    when_full: Literal["grow", "pause", "withhold-credit", "drop", "trim"] = "grow"  # what a switch's buffer does
    congestion_control: str = "none"  # by default, like the next three
    routing: str = "ecmp"
    recovery: Literal["go-back-n", "selective-repeat"] | None = None
    timeout_s: float | None = math.inf  # None if it follows from the fabric's round trip
    keys: tuple[str, ...] = ()  # those of the optional keys of `fabric` that act on it
    sold_routings: tuple[str, ...] = ()  # the schemes that its switches are sold with, best first, for `design`
    has_infiniband_switches: bool = False  # which are quicker, and can reduce
    uses_sockets: bool = False  # through the host's network stack, in place of RDMA
    steers_spraying: bool = False  # senders pick paths by entropy, and resend on another what a slow one trims

    @property
    def has_finite_buffers(self) -> bool:
        """Whether congestion does more than lengthen queues."""
        return self.when_full != "grow"

    @property
    def is_lossy(self) -> bool:
        """Whether full buffers lose packets."""
        return self.when_full in ("drop", "trim")


TRANSPORTS: Table[TransportKind] = Table(
    "transport", hints={"ethernet": "Ethernet carries roce, roce-lossy, tcp or uec."}
)
TRANSPORTS.add(TransportKind(name="ideal"))
TRANSPORTS.add(
    TransportKind(
        name="roce",
        header_bytes=82,  # preamble and gap 20, Ethernet 18, IPv4 20, UDP 8, transport header 12, ICRC 4
        when_full="pause",
        congestion_control="dcqcn",
        recovery="go-back-n",
        timeout_s=_RDMA_TIMEOUT_S,
        keys=(*_PACKET_KEYS, "recovery", "congestion_control", "pfc"),
        sold_routings=("adaptive", "ecmp"),
    )
)
TRANSPORTS.add(
    TransportKind(
        name="roce-lossy",
        header_bytes=TRANSPORTS["roce"].header_bytes,
        when_full="drop",
        congestion_control="dcqcn",
        recovery="go-back-n",
        timeout_s=_RDMA_TIMEOUT_S,
        keys=(*_PACKET_KEYS, "recovery", "congestion_control"),
    )
)
TRANSPORTS.add(
    TransportKind(
        name="infiniband",
        header_bytes=26,  # local route header 8, transport header 12, CRCs 6
        when_full="withhold-credit",
        routing="adaptive",
        recovery="go-back-n",
        timeout_s=_RDMA_TIMEOUT_S,
        keys=(*_PACKET_KEYS, "recovery"),
        sold_routings=("adaptive", "static"),
        has_infiniband_switches=True,
    )
)
TRANSPORTS.add(
    TransportKind(
        name="uec",
        header_bytes=64,  # as in the Ultra Ethernet Consortium's own simulator
        when_full="trim",
        congestion_control="nscc",
        routing="spray",
        recovery="selective-repeat",
        timeout_s=None,
        keys=(*_PACKET_KEYS, "congestion_control", "spraying"),
        sold_routings=("spray",),
        steers_spraying=True,
    )
)
TRANSPORTS.add(
    TransportKind(
        name="tcp",
        payload_bytes=8948,  # jumbo frames
        header_bytes=90,  # Ethernet 38, IPv4 20, TCP with timestamps 32
        when_full="drop",
        congestion_control="aimd",
        recovery="selective-repeat",
        timeout_s=_LINUX_LEAST_TIMEOUT_S,
        keys=(*_PACKET_KEYS, "recovery", "tcp"),
        uses_sockets=True,
    )
)
