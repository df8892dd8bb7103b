"""Runs hand-made streams on an engine, with no workload above it."""

import numpy as np
import pandas as pd

from fabricsim.network.engines import open_network
from fabricsim.network.streams import NO_WINDOW, NOBODY, Streams
from fabricsim.results.network_tables import network_summary, network_tables
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.topology.build import build_fabric
from fabricsim.topology.links import NONE, Connections
from fabricsim.topology.routing.router import Router

LINE_BYTES_PER_S = 50e9


class Rig:
    """Hosts of one GPU and one 400 Gb/s HCA each, on 1 µs cables."""

    def __init__(self, engine, hosts, seed=0, simulation=None, faults=(), gpus_per_node=1, **fabric):
        fabric = {"transport": "ideal", "link_latency": "1 us", "switch_latency": "0 s", **fabric}
        if "graph" not in fabric:
            fabric.setdefault("topology", "non-rail")
        cluster = {"node": "dgx-h100", "nodes": hosts, "gpus_per_node": gpus_per_node}
        scenario = load_scenario(
            {"cluster": cluster, "fabric": fabric, "simulation": simulation or {}, "faults": faults}
        )
        self.fabric = build_fabric(scenario)
        routes = Router(self.fabric, scenario.fabric.routing_scheme, seed)
        self.network = open_network(engine, routes, scenario, seed, (simulation or {}).get("trace", "flows"))

    def streams(self, pairs, size_bytes, spines=None, queue_pairs=1, **columns):
        src, dst = np.array(pairs, np.int64).T
        count = len(src)

        def column(name, default, dtype=np.int64):
            return np.broadcast_to(columns.pop(name, default), count).astype(dtype)

        pins = [NONE if spine is None else self.fabric.device(f"spine{spine}") for spine in spines or [None] * count]
        hca = self.fabric.gpu_hca
        connections = Connections(
            src.copy(),
            dst.copy(),
            hca[src],
            hca[dst],
            np.arange(count),
            np.full(count, queue_pairs),
            np.zeros(count, bool),
            np.array(pins),
        )
        upstream = columns.pop("upstream", [[]] * count)
        return Streams(
            connections=connections,
            src_rank=column("src_rank", 0),
            dst_rank=column("dst_rank", NOBODY),
            payload_bytes=np.broadcast_to(size_bytes, count).astype(np.int64),
            slices=column("slices", 1),
            window_slices=column("window_slices", NO_WINDOW),
            slice_latency_s=column("slice_latency_s", 0, float),
            wire_factor=column("wire_factor", 1, float),
            max_bytes_per_s=column("max_bytes_per_s", np.inf, float),
            upstream_start=np.cumsum([0, *map(len, upstream)]),
            upstream=np.array([each for row in upstream for each in row], np.int64),
            lead_slices=column("lead_slices", 0),
            rate_group=column("rate_group", np.arange(count)),
            **columns,
        )

    def start(self, streams, at_s=0.0, runs=1):
        env, ranks = self.network.env, int(max(streams.src_rank.max(), streams.dst_rank.max())) + 1
        transfer = self.network.prepare(streams, np.arange(ranks), "job", "flows")

        def member(index):
            yield env.timeout(at_s)
            for _ in range(runs):
                yield transfer.join(index)

        return env.all_of([env.process(member(index)) for index in range(ranks)])

    def finish(self, *started):
        assert self.network.run(self.network.env.all_of(started))
        self.time_s, report = self.network.env.now, self.network.report()
        self.summary = network_summary(report, self.fabric)
        self._tables = network_tables(report, self.fabric, self.time_s)
        return self

    def send(self, pairs, size_bytes, **options):
        return self.finish(self.start(self.streams(pairs, size_bytes, **options)))

    def table(self, name):
        return pd.DataFrame(self._tables[name]())

    def end_times_s(self, pairs):
        ends = self.table("flows").set_index(["src_gpu", "dst_gpu"]).end_s
        return np.array([ends[tuple(pair)] for pair in pairs])
