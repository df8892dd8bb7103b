"""Who sends what to whom in a `background` job."""

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.errors import ScenarioError
from fabricsim.scenario.jobs.background import BackgroundJob

MOST_IN_FLIGHT = 16  # messages of one sender
_DESTINATION_DRAWS = 16
_MESSAGES_PER_RUN = 64  # from each sender, unless the job gives a message size
_SMALLEST_MESSAGE_BYTES = 64 * 1024


def message_of(spec: BackgroundJob, offered_bytes_per_s: float, run_s: float) -> tuple[int, float]:
    """Return the size of a sender's messages and the time between them, in a run of about this length."""
    usual_bytes = max(_SMALLEST_MESSAGE_BYTES, int(offered_bytes_per_s * run_s / _MESSAGES_PER_RUN))
    message_bytes = spec.message_bytes or usual_bytes
    return message_bytes, message_bytes / offered_bytes_per_s if spec.load else np.inf


class PatternDrawer:
    """Draws the senders and destinations of background traffic at random."""

    def __init__(self, spec: BackgroundJob, domain_of_gpu: Ints, random: np.random.Generator) -> None:
        self._spec, self._domain_of_gpu, self._random = spec, domain_of_gpu, random

    def draw(self, gpus: Ints, hca_of_gpu: Ints, island_of_gpu: Ints) -> tuple[Ints, list[Ints], float]:
        """Return the senders, their destinations in each round, and how many send to the busiest destination.

        One GPU of each HCA takes part. Traffic stays within an island, which is a set of GPUs that switches join.
        """
        spec, (_, first_of_hca) = self._spec, np.unique(hca_of_gpu[gpus], return_index=True)
        ends = gpus[np.sort(first_of_hca)]
        if len(np.unique(self._domain_of_gpu[ends])) < 2:
            raise ScenarioError("background traffic crosses the fabric, so it needs GPUs in two NVLink domains.")
        islands = [ends[island_of_gpu[ends] == island] for island in np.unique(island_of_gpu[ends])]
        if spec.pattern == "incast":
            senders, victims = map(np.concatenate, zip(*map(self._incasts, islands), strict=True))
            return senders, [victims], float(np.unique(victims, return_counts=True)[1].max())
        draw = self._permutation if spec.pattern == "permutation" else self._uniform
        draws = 1 if spec.pattern == "permutation" else _DESTINATION_DRAWS
        return np.concatenate(islands), [np.concatenate([draw(gpus) for gpus in islands]) for _ in range(draws)], 1.0

    def _by_domain(self, gpus: Ints) -> tuple[Ints, Ints]:
        """Return positions in a random order that keeps each NVLink domain together, and the domain at each."""
        domains, domain = np.unique(self._domain_of_gpu[gpus], return_inverse=True)
        if len(domains) < 2:
            raise ScenarioError(f"GPU {gpus[0]} can reach none of the job's other GPUs over the fabric.")
        domain = self._random.permutation(len(domains))[domain]
        order = np.lexsort((self._random.random(len(gpus)), domain))
        return order, domain[order]

    def _uniform(self, gpus: Ints) -> Ints:
        order, domain = self._by_domain(gpus)
        past_own = np.searchsorted(domain, domain, side="right")
        strangers = len(gpus) - np.bincount(domain)[domain]
        destinations = np.empty_like(gpus)
        destinations[order] = gpus[order][(past_own + self._random.integers(strangers)) % len(gpus)]
        return destinations

    def _permutation(self, gpus: Ints) -> Ints:
        """Pair the GPUs by a shift past the largest domain, then swap partners wherever both stay strangers."""
        order, domain = self._by_domain(gpus)
        partner = np.roll(np.arange(len(gpus)), -np.bincount(domain).max())
        for _ in range(8):
            a, b = self._random.permutation(len(gpus))[: len(gpus) // 2 * 2].reshape(2, -1)
            allowed = (domain[a] != domain[partner[b]]) & (domain[b] != domain[partner[a]])
            a, b = a[allowed], b[allowed]
            partner[a], partner[b] = partner[b], partner[a]
        destinations = np.empty_like(gpus)
        destinations[order] = gpus[order][partner]
        return destinations

    def _incasts(self, gpus: Ints) -> tuple[Ints, Ints]:
        """Return senders and victims. One GPU in every `fan_in` + 1 receives, from `fan_in` GPUs of other domains."""
        order, domain = self._by_domain(gpus)
        fan_in = self._spec.fan_in or 8
        senders, victims = [], []
        for victim in self._random.permutation(len(gpus))[: max(1, len(gpus) // (fan_in + 1))]:
            strangers = gpus[order][domain != domain[victim]]
            senders.append(self._random.choice(strangers, min(fan_in, len(strangers)), replace=False))
            victims.append(np.full(len(senders[-1]), gpus[order[victim]]))
        return np.concatenate(senders), np.concatenate(victims)
