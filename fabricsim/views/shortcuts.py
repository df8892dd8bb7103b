"""What a run left out to save time, and what that means for its queues and pauses."""

from fabricsim.text.quantities import percent
from fabricsim.views.source import Figures
from fabricsim.views.table import Table

STRETCHED_BURSTS = (
    "Where the hybrid engine carried time forward, bursts are stretched and sampled: with one simulated second "
    "standing for k, each is shown k times as long and a k-th as often."
)
UNSURE_PAUSES = (
    "On the hybrid engine, pause time is less sure than the waits, since carrying time forward can overstate it. "
    "Check it on the chunk engine."
)


def is_carried_forward(network: Figures | None) -> bool:
    """Return whether the hybrid engine let some of a run's chunks stand for others, given the network's figures."""
    carried = (network or {}).get("carried_forward")
    return bool(carried and carried["share_of_bytes"] > 0)


def shortcuts_tables(summary: Figures, title: str = "") -> list[Table]:
    """Return a table with a sentence for each shortcut, unless the run took none."""
    sentences = list(summary.get("shortcuts", ()))
    if is_carried_forward(summary["network"]):
        share = percent(summary["network"]["carried_forward"]["share_of_bytes"])
        sentences.insert(0, f"{share} of the bytes were carried forward, and not simulated as chunks")
    return [Table([""], [[sentence] for sentence in sentences], title)] if sentences else []
