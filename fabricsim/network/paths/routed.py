"""An operation's streams laid over the fabric."""

import numpy as np

from fabricsim.arrays import Bools, Floats, Ints, concatenated_ranges, row_of_each_item
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.loads import Loads, stacked, sum_loads
from fabricsim.network.streams import Streams
from fabricsim.topology.links import NONE, SPREAD, Paths, Tier, merged_paths
from fabricsim.topology.routing.rerouting import Rerouter
from fabricsim.topology.routing.router import Router

_ROUTINGS_KEPT = 8
_MOST_HOPS_KEPT = 100_000
_STREAMS_AT_ONCE = 20_000  # working on all of a large operation's hops at once would double a run's memory


class Routed:
    """Streams with their paths, and what follows from the two whatever the engine.

    The streams may be so many equal runs of rows, or *parts*: operations that have only been prepared together.
    """

    def __init__(
        self,
        streams: Streams,
        link_resources: LinkResources,
        parts: int = 1,
        routes: Router | None = None,
        fixed_paths: Paths | None = None,
    ) -> None:
        self.streams = streams
        self.link_resources = link_resources
        self.parts = parts
        self.routes = routes or link_resources.routes
        self._fixed_paths = fixed_paths
        # A flapping link brings the same few routers back again and again. All routings of the streams share this.
        self._routings = {} if fixed_paths else {self.routes: self}
        paths = self.paths()
        self.src_hca, self.dst_hca = streams.connections.src_hca, streams.connections.dst_hca
        if isinstance(self.routes, Rerouter):
            self.src_hca, self.dst_hca = _hcas_on(paths, link_resources)
            if len(paths.link) <= _MOST_HOPS_KEPT:
                self._fixed_paths = paths  # a way round is costly to find, and a flapping link asks for it often
        self.path_count: Ints = paths.path_start[1:] - paths.path_start[:-1]
        weights = self.path_weights(paths)
        firsts = range(0, max(len(streams), 1), _STREAMS_AT_ONCE)
        shares, latency_s, switches = zip(*(self._lay(paths, weights, first) for first in firsts), strict=True)
        self.shares: Loads = stacked(shares)  # of each stream's bytes, that each resource carries
        self.latency_s: Floats = np.concatenate(latency_s)
        self.switches: Floats = np.concatenate(switches)

    def _lay(self, paths: Paths, weights: Floats, first: int) -> tuple[Loads, Floats, Floats]:
        """Return the shares, latencies and numbers of switches of some streams, from the `first` on."""
        path_start = paths.path_start[first : first + _STREAMS_AT_ONCE + 1]
        hop_start = paths.hop_start[path_start[0] : path_start[-1] + 1]
        some = Paths(path_start - path_start[0], hop_start - hop_start[0], paths.link[hop_start[0] : hop_start[-1]])
        path, resource, share, latency_s, switches = _path_loads(some, self.link_resources, self.routes)
        stream = row_of_each_item(some.path_start)[path]
        share = share * weights[path_start[0] + path] / self.path_count[first + stream]
        shares = sum_loads(stream, resource, share, len(path_start) - 1, self.link_resources.scratch)
        first_paths = some.path_start[:-1]
        return shares, np.maximum.reduceat(latency_s, first_paths), np.maximum.reduceat(switches, first_paths)

    def paths(self) -> Paths:
        """Compute the paths anew, since large runs hold too many operations to keep them."""
        return self._fixed_paths or self.routes.paths(self.streams.connections)

    def path_weights(self, paths: Paths) -> Floats:
        """Return each path's bytes over its stream's mean: 1, or in proportion to the slower of its two HCA cables."""
        link_resources, stream = self.link_resources, row_of_each_item(paths.path_start)
        if not link_resources.weighs_planes:
            return np.ones(len(stream))
        is_cable = (link_resources.links.tier[paths.link] == Tier.ACCESS) & (paths.link != SPREAD)
        bytes_per_s = np.where(is_cable, link_resources.known_bytes_per_s(self.routes, paths.link), np.inf)
        slowest = np.minimum.reduceat(bytes_per_s, paths.hop_start[:-1])
        slowest[np.isinf(slowest)] = 1.0
        return np.asarray(slowest * (self.path_count / np.bincount(stream, slowest))[stream])

    def on(self, routes: Router) -> "Routed":
        """Return the streams as another router lays them, which is this same object if that changes nothing."""
        if routes not in self._routings:
            moved = Routed(self.streams, self.link_resources, self.parts, routes)
            moved._routings = self._routings
            same_links = np.array_equal(moved.paths().link, self.paths().link)
            is_same = same_links and all(map(np.array_equal, moved.shares, self.shares))
            if len(self._routings) == _ROUTINGS_KEPT:
                del self._routings[next(iter(self._routings))]
            self._routings[routes] = self if is_same else moved
        return self._routings[routes]

    def partly_on(self, routes: Router, moving: Bools) -> "Routed":
        """Return the streams with only some laid by another router, for when it has no path for the rest."""
        rows = np.flatnonzero(moving)
        fresh = routes.paths(self.streams.connections.rows(rows))
        paths = merged_paths([(np.arange(len(moving)), self.paths()), (rows, fresh)])
        return Routed(self.streams, self.link_resources, self.parts, routes, paths)

    def slice_latency_s(self) -> Floats:
        """Return each stream's delay between a slice being ready and leaving, the host's network stack included."""
        return self.streams.slice_latency_s + self.link_resources.transport.stack_latency_s * (self.switches > 0)

    def max_bytes_per_s(self) -> Floats:
        """Return the payload rate that each stream's sender and connection allow."""
        per_connection = self.link_resources.transport.connection_bytes_per_s * self.streams.connections.queue_pairs
        return np.minimum(self.streams.max_bytes_per_s, np.where(self.switches > 0, per_connection, np.inf))

    def wire_bytes(self) -> Floats:
        """Return the bytes that each stream puts on its links, before transport headers."""
        return self.streams.payload_bytes * self.streams.wire_factor

    def part_of_stream(self) -> Ints:
        """Return the part that each stream belongs to."""
        return np.repeat(np.arange(self.parts), len(self.streams) // self.parts)

    def total_loads(self) -> Loads:
        """Return the wire bytes on each resource, with a row for each part."""
        stream = row_of_each_item(self.shares.start)
        part, load_bytes = self.part_of_stream()[stream], self.wire_bytes()[stream] * self.shares.amount
        return sum_loads(part, self.shares.resource, load_bytes, self.parts, self.link_resources.scratch)

    def pinned_trunks(self) -> tuple[Ints, Ints]:
        """Return pairs of a stream and a switch-to-switch link that it is pinned to, in the order of the streams."""
        resource = self.shares.resource
        pinned = self.link_resources.is_trunk[resource] & (resource < self.link_resources.link_count)
        return row_of_each_item(self.shares.start)[pinned], resource[pinned]


def _path_loads(
    paths: Paths, link_resources: LinkResources, routes: Router
) -> tuple[Ints, Ints, Floats, Floats, Floats]:
    """Return entries of path, resource and share; then each path's latency and number of fabric switches."""
    links, firsts = link_resources.links, paths.hop_start[:-1]
    path, resource = row_of_each_item(paths.hop_start), paths.link
    latency_s, switches = links.latency_s[resource], link_resources.enters_switch[resource].astype(float)
    share = np.ones(len(resource))
    open_hops = np.flatnonzero(resource == SPREAD)
    if len(open_hops):
        spreads = routes.spreads(links.dst[resource[open_hops - 1]], links.src[resource[open_hops + 1]])
        latency_s[open_hops], switches[open_hops] = spreads.latency_s, spreads.switch_hops
        counts = np.ones(len(resource), np.int64)
        counts[open_hops] = spreads.start[1:] - spreads.start[:-1]
        places = concatenated_ranges((np.cumsum(counts) - counts)[open_hops], counts[open_hops])
        path, resource, share = np.repeat(path, counts), np.repeat(resource, counts), np.repeat(share, counts)
        resource[places], share[places] = link_resources.link_count + spreads.bundle, spreads.share
    return path, resource, share, np.add.reduceat(latency_s, firsts), np.add.reduceat(switches, firsts)


def _hcas_on(paths: Paths, link_resources: LinkResources) -> tuple[Ints, Ints]:
    """Return the HCAs that each connection really leaves and enters by: a fault may have moved it to a neighbour's."""
    links, is_link = link_resources.links, paths.link != SPREAD
    firsts = paths.hop_start[paths.path_start[:-1]]
    src = np.where(is_link & links.leaves_hca[paths.link], links.src[paths.link], NONE)
    dst = np.where(is_link & links.leaves_hca[paths.link ^ 1], links.dst[paths.link], NONE)
    return np.maximum.reduceat(src, firsts), np.maximum.reduceat(dst, firsts)
