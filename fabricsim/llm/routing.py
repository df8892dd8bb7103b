"""Where a mixture's tokens go: the experts on each GPU, their popularity, and the chance that a token needs them."""

import functools
import heapq
import math
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats
from fabricsim.errors import ScenarioError
from fabricsim.scenario.models.dispatcher import Dispatcher, dispatcher_named
from fabricsim.scenario.models.model import ModelShape


class Routing(NamedTuple):
    """How the members of an expert-parallel group choose experts for their tokens, and how they send them there."""

    dispatcher_name: str
    members: int
    experts: int
    top_k: int
    groups: int = 1  # a token first picks `top_groups` of these equal runs of experts
    top_groups: int = 1
    redundant_experts: int = 0
    skew: float = 0.0
    chosen_multiprocessors: int | None = None

    @property
    def dispatcher(self) -> Dispatcher:
        """The dispatcher's traits and costs."""
        return dispatcher_named(self.dispatcher_name)

    @property
    def multiprocessors(self) -> int:
        """The number of multiprocessors that the exchanges hold."""
        usual = self.dispatcher.multiprocessors
        return (self.chosen_multiprocessors or usual) if self.dispatcher.merges_tokens else usual

    @property
    def held_experts(self) -> int:
        """The most experts on one member."""
        return math.ceil((self.experts + self.redundant_experts) / self.members)

    @property
    def shares(self) -> tuple[float, ...] | None:
        """Each member's share of the routed tokens, or None if they are equal."""
        return _shares(self.members, self.experts, self.top_k, self.redundant_experts, self.skew)

    @property
    def busiest_load(self) -> float:
        """The busiest member's tokens over the mean."""
        shares = self.shares
        return max(shares) * self.members if shares else 1.0

    def for_prompts(self) -> "Routing":
        """Return the routing that a server uses for prompts, which are too long for fixed buffers."""
        return self._replace(dispatcher_name=self.dispatcher.for_prompts or self.dispatcher_name)

    def chance_of_needing(self, share: float) -> float:
        """Return the chance that a token needs any of a run of experts, which draws this share of all tokens.

        The run covers some whole groups and part of one more. The token misses it if, whichever of those groups it
        has picked, its `top_k` experts all lie in the rest of what it picked.
        """
        whole, part = divmod(round(share * self.groups, 9), 1)
        inside, per_group = int(whole), self.experts / self.groups
        if inside >= self.groups:
            return 1.0
        outside, missed = self.groups - inside - 1, 0.0
        for picked_whole in range(min(inside, self.top_groups) + 1):
            for picked_part in range(min(1, self.top_groups - picked_whole) + 1):
                ways = math.comb(inside, picked_whole) * math.comb(
                    outside, self.top_groups - picked_whole - picked_part
                )
                chance = ways / math.comb(self.groups, self.top_groups)
                missed += chance * self._chance_of_missing((picked_whole + picked_part * part) * per_group)
        return 1 - missed

    def _chance_of_missing(self, experts: float) -> float:
        """Return the chance that a token chooses none of so many experts among those of its groups."""
        candidates = self.experts * self.top_groups / self.groups
        return math.prod(max(0.0, 1 - experts / (candidates - taken)) for taken in range(self.top_k))


def routing_of(
    shape: ModelShape,
    ep: int,
    dispatcher: str,
    skew: float = 0.0,
    redundant_experts: int = 0,
    multiprocessors: int | None = None,
) -> Routing:
    """Return the routing of a model's tokens among `ep` GPUs."""
    groups = shape.expert_groups, shape.top_groups or shape.expert_groups
    return Routing(dispatcher, ep, shape.experts, shape.top_k, *groups, redundant_experts, skew, multiprocessors)


def redundant_count(experts: int, ep: int, asked: int | None) -> int:
    """Return how many extra copies of experts a server holds: as asked, or else the fewest that fill every GPU."""
    fewest = -experts % ep
    if asked is None or ep == 1:
        return fewest
    if (experts + asked) % ep:
        raise ScenarioError(
            f"{experts} experts and {asked} copies do not divide among {ep} GPUs. Use {fewest} or {fewest + ep}.",
            ("redundant_experts",),
        )
    if asked > experts * (ep - 1):
        raise ScenarioError(f"{experts * (ep - 1)} copies already give every GPU every expert.", ("redundant_experts",))
    return asked


@functools.lru_cache(maxsize=64)
def _shares(members: int, experts: int, top_k: int, redundant_experts: int, skew: float) -> tuple[float, ...] | None:
    """Return the members' shares. Experts are dealt in turn from the most popular, unless a balancer places copies."""
    if members == 1 or not (skew or redundant_experts or experts % members):
        return None
    popularity = _popularity(experts, top_k, skew)
    if redundant_experts:
        return _balanced(popularity, members, redundant_experts)
    return tuple(np.bincount(np.arange(experts) % members, popularity, members).tolist())


def _popularity(experts: int, top_k: int, skew: float) -> Floats:
    """Return each expert's share of the routed tokens under Zipf's law."""
    popularity = np.arange(1, experts + 1, dtype=np.float64) ** -skew
    popularity /= popularity.sum()
    # A token visits an expert at most once, so what an expert draws beyond 1/top_k goes to the less popular.
    for rank in range(top_k - 1):
        excess, rest = max(0.0, popularity[rank] - 1 / top_k), popularity[rank + 1 :]
        popularity[rank] -= excess
        rest *= 1 + excess / rest.sum()
    return popularity


def _balanced(popularity: Floats, members: int, redundant_experts: int) -> tuple[float, ...]:
    """Return the members' shares as DeepSeek's balancer leaves them.

    Each extra copy goes to the expert with most tokens per copy. Then each copy, from the busiest, goes to the least
    loaded member that has room.
    """
    copies = np.ones(len(popularity), np.int64)
    busiest = [(-share, expert) for expert, share in enumerate(popularity)]
    heapq.heapify(busiest)
    for _ in range(redundant_experts):
        expert = busiest[0][1]
        copies[expert] += 1
        heapq.heapreplace(busiest, (-popularity[expert] / copies[expert], expert))
    room, shares = copies.sum() // members, [0.0] * members
    with_room = [(0.0, member, 0) for member in range(members)]
    for share in sorted(np.repeat(popularity / copies, copies).tolist(), reverse=True):
        _, member, held = heapq.heappop(with_room)
        shares[member] += share
        if held + 1 < room:
            heapq.heappush(with_room, (shares[member], member, held + 1))
    return tuple(shares)
