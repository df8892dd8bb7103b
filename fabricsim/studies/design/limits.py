"""What the buyer can afford, and what the GPUs cost."""

from collections.abc import Callable
from typing import NamedTuple

from fabricsim.errors import ScenarioError
from fabricsim.scenario.hardware.prices import price_doubt
from fabricsim.scenario.hardware.switch import equipment
from fabricsim.scenario.schema import Scenario
from fabricsim.scenario.units import parse_dollars, parse_watts
from fabricsim.text.names import quoted
from fabricsim.text.quantities import dollars, power

# Small enough to catch the price of a node of four or eight.
_DOUBTFUL_FACTOR = 3.5


class Limits(NamedTuple):
    """The most that the network may cost and draw."""

    budget_usd: float | None
    power_w: float | None

    def broken_by(self, cost_usd: float, power_w: float) -> list[str]:
        """Return the names of the limits that a network is past."""
        broken = []
        if self.budget_usd is not None and cost_usd > self.budget_usd:
            broken.append(self.budget_name)
        if self.power_w is not None and power_w > self.power_w:
            broken.append(self.power_name)
        return broken

    @property
    def budget_name(self) -> str:
        """The budget as a sentence names it."""
        return f"the budget of {dollars(self.budget_usd)}"

    @property
    def power_name(self) -> str:
        """The power limit as a sentence names it."""
        return f"the power limit of {power(self.power_w)}"


def read_limits(budget: object, power_limit: object) -> Limits:
    """Read a budget such as $20M and a power limit such as 500 kW. Either may be None."""
    return Limits(
        None if budget is None else _amount(budget, parse_dollars, "the budget"),
        None if power_limit is None else _amount(power_limit, parse_watts, "the power limit"),
    )


def gpu_price_of(scenario: Scenario, given: object) -> float:
    """Return the price of one GPU with its share of the node: the given one, or the catalog's assumption."""
    if given is not None:
        return _amount(given, parse_dollars, "the price of a GPU")
    return float(equipment("gpu-prices")["usd_by_generation"][scenario.cluster.hardware.gpu.generation])


def gpu_price_warnings(scenario: Scenario, price_usd: float) -> list[str]:
    """Return a warning if a GPU's price looks like its rent, or like a whole node's price."""
    doubt = price_doubt(price_usd, gpu_price_of(scenario, None), _DOUBTFUL_FACTOR)
    meaning = "It is taken as the purchase price of one GPU with its share of the node, and decides the recommendation."
    return [f"The price of a GPU is {doubt}. {meaning}"] if doubt else []


def _amount(value: object, parse: Callable[[object], float], what: str) -> float:
    try:
        amount = parse(value)
    except ScenarioError as error:
        raise ScenarioError(error.message, origin=what) from None
    if amount <= 0:
        raise ScenarioError(f"expected an amount above 0, not {quoted(value)}.", origin=what)
    return amount
