"""The recommendation of a search, and what would change it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from fabricsim.studies.common.variant_runs import margin
from fabricsim.studies.design.candidates import Offer, Trial
from fabricsim.text.quantities import dollars, listed, percent, power

# A price that would have to move by more than this factor is not named as a reason to choose otherwise.
_WIDEST_PRICE_FACTOR = 4.0
_SWITCH_PARTS = ("leaf", "spine", "core", "border")
_PARTS = {"transceiver": "transceivers", "cpo": "co-packaged ports"}
_WORDS: dict[str, Callable[[Any], str]] = {
    "topology": str,
    "switch": "{} switches".format,
    "oversubscription": lambda ratio: f"{ratio:g}:1 at the leaves",
    "core_oversubscription": lambda ratio: f"{ratio:g}:1 above the pods",
    "planes": lambda count: f"{count} plane{'s' * (count != 1)}",
    "pod_gpus": lambda gpus: f"pods of {gpus:,} GPUs" if gpus else "default pods",
    "routing": "{} routing".format,
    "transport": str,
    "optics": lambda kind: f"{'co-packaged' if kind == 'cpo' else kind} optics",
}
_UNSAID = {"core_oversubscription": 1.0, "planes": 1, "pod_gpus": None}


class Option(NamedTuple):
    """A simulated fabric that could be bought."""

    trial: Trial
    offer: Offer


def fabric_name(labels: Mapping[str, Any], against: Mapping[str, Any] | None = None) -> str:
    """Return a fabric's keys in words: all but the unremarkable, or only those that differ from another fabric's."""
    unsaid = _UNSAID if against is None else against
    keys = [key for key in [*_WORDS, *labels] if key in labels and (key not in unsaid or unsaid[key] != labels[key])]
    words = [_WORDS[key](labels[key]) if key in _WORDS else f"{key} {labels[key]}" for key in dict.fromkeys(keys)]
    return ", ".join(words) or "the scenario's fabric"


class Advice:
    """Weighs simulated fabrics by the cost of the GPUs' work: the price of GPUs and network ÷ throughput."""

    def __init__(self, trials: Sequence[Trial], winner: Trial, gpus: int, gpu_price_usd: float) -> None:
        self._gpus, self._gpu_price_usd, self._gpus_usd = gpus, gpu_price_usd, gpus * gpu_price_usd
        self._winner = Option(winner, winner.offer)
        options = [Option(trial, offer) for trial in trials if trial.throughput > 0 for offer in trial.offers]
        # Of equals, the one that differs least from the winner goes first.
        options.sort(key=lambda option: (self._usd_per_work(option), len(self._change_to(option.offer))))
        self._rivals = [each for each in options if not each.offer.broken_limits and each.offer is not winner.offer]
        self._excluded = [each for each in options if each.offer.broken_limits]

    def recommendation(self, front: Sequence[Trial]) -> str:
        """Return which fabric to buy, and why not its neighbours on the front."""
        trial, offer = self._winner
        sentences = [
            f"Buy {fabric_name(offer.labels)}: for {dollars(offer.cost_usd)} and {power(offer.power_w)} it keeps "
            f"{percent(trial.throughput)} of the work of GPUs that cost {dollars(self._gpus_usd)}, which makes that "
            "work cheaper than on any other fabric simulated."
        ]
        cheaper = [each for each in front if each.offer.cost_usd < offer.cost_usd]
        dearer = [each for each in front if each.offer.cost_usd > offer.cost_usd]
        for other in (*cheaper[-1:], *dearer[:1]):
            extra_usd, gain = other.offer.cost_usd - offer.cost_usd, other.throughput / trial.throughput - 1
            worth_usd = abs(gain) * (self._gpus_usd + offer.cost_usd)
            price, work = ("adds", "gains") if extra_usd > 0 else ("saves", "loses")
            sentences.append(
                f"The next {'dearer' if extra_usd > 0 else 'cheaper'} on the front ({self._change_to(other.offer)}) "
                f"{price} {dollars(abs(extra_usd))}, {percent(abs(extra_usd) / offer.cost_usd)} of the network, and "
                f"{work} {percent(abs(gain))} of the work, worth {dollars(worth_usd)}."
            )
        return " ".join(sentences)

    def what_would_change_it(self) -> list[str]:
        """Return a sentence for each limit, price or doubt that could make another fabric the better buy."""
        return [*self._of_limits(), *self._of_ties(), *self._of_gpu_price(), *self._of_part_prices(), *self._of_rails()]

    def _of_limits(self) -> Iterator[str]:
        for option in self._excluded[:1]:
            saving = 1 - self._usd_per_work(option) / self._usd_per_work(self._winner)
            if saving > 0:
                yield (
                    f"Without {listed(option.offer.broken_limits, conjunction='and')}, the work would cost "
                    f"{percent(saving)} less on {self._change_to(option.offer)}, for {dollars(option.offer.cost_usd)} "
                    f"and {power(option.offer.power_w)}."
                )

    def _of_ties(self) -> Iterator[str]:
        least = self._usd_per_work(self._winner)
        if equal := [option for option in self._rivals if self._usd_per_work(option) == least]:
            changes = [self._change_to(option.offer) for option in equal]
            names = listed((f"({change})" if "," in change else change for change in changes), 3, conjunction="or")
            yield f"The work costs the same with {names}. Choose on other grounds."
        for option in [each for each in self._rivals if each not in equal and self._is_tied(each)][:1]:
            yield (
                f"The seeds are too few to rule out ({self._change_to(option.offer)}), on which the work seems to cost "
                f"{percent(self._usd_per_work(option) / least - 1)} more."
            )

    def _of_rails(self) -> Iterator[str]:
        fabric = self._winner.trial.fabric
        if fabric.graph is None and not fabric.topology_entry.joins_rails:
            yield "Jobs that send much between rails could change it: on this fabric only NVLink joins them."

    def _of_gpu_price(self) -> Iterator[str]:
        changes = list(self._break_evens(lambda option: self._gpus_usd))
        for factor, option in changes:
            side = "above" if factor > 1 else "below"
            yield f"With GPUs {side} {dollars(factor * self._gpu_price_usd)} each: {self._change_to(option.offer)}."
        if not changes:
            low, high = (self._gpu_price_usd * _WIDEST_PRICE_FACTOR**power for power in (-1, 1))
            yield f"No price of a GPU from {dollars(low)} to {dollars(high)} changes it."

    def _of_part_prices(self) -> Iterator[str]:
        own_switch = self._winner.offer.labels.get("switch")

        def switches_usd(option: Option) -> float:
            is_same = option.offer.labels.get("switch") == own_switch
            return sum(option.offer.usd_by_part.get(part, 0.0) for part in _SWITCH_PARTS) if is_same else 0.0

        spending: dict[str, Callable[[Option], float]] = {f"{own_switch or 'the'} switches": switches_usd}
        spending |= {name: _spending_on(part) for part, name in _PARTS.items()}
        for name, spent_usd in spending.items():
            for factor, option in self._break_evens(spent_usd):
                side = "more" if factor > 1 else "less"
                yield f"If {name} cost {abs(factor - 1):.0%} {side}: {self._change_to(option.offer)}."

    def _break_evens(self, spent_usd: Callable[[Option], float]) -> Iterator[tuple[float, Option]]:
        """Yield the nearest factors on some spending, below and above 1, at which a rival's work costs the same."""
        winner, crossings = self._winner, []
        for rival in self._rivals:
            gap = self._usd_per_work(rival) - self._usd_per_work(winner)
            slope = spent_usd(winner) / winner.trial.throughput - spent_usd(rival) / rival.trial.throughput
            if slope and gap > 0:
                crossings.append((1 + gap / slope, rival))
        lower = [pair for pair in crossings if 1 / _WIDEST_PRICE_FACTOR <= pair[0] < 1]
        higher = [pair for pair in crossings if 1 < pair[0] <= _WIDEST_PRICE_FACTOR]
        for side in (lower, higher):
            yield from sorted(side, key=lambda pair: round(abs(pair[0] - 1), 9))[:1]

    def _is_tied(self, rival: Option) -> bool:
        """Return whether a rival's work costs the same as the winner's, within the noise of the seeds that both ran."""
        winner = self._winner
        gap = self._usd_per_work(rival) - self._usd_per_work(winner)
        ours, theirs = (self._gpus_usd + option.offer.cost_usd for option in (winner, rival))
        pairs = zip(winner.trial.samples, rival.trial.samples, strict=False)
        return gap <= (margin(pd.Series([theirs / other - ours / own for own, other in pairs])) or 0.0)

    def _usd_per_work(self, option: Option) -> float:
        throughput = option.trial.throughput
        return (self._gpus_usd + option.offer.cost_usd) / throughput if throughput else math.inf

    def _change_to(self, offer: Offer) -> str:
        return fabric_name(offer.labels, against=self._winner.offer.labels)


def _spending_on(part: str) -> Callable[[Option], float]:
    return lambda option: option.offer.usd_by_part.get(part, 0.0)
