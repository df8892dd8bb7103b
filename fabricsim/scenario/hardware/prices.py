"""The prices of the network's parts, and doubts about any price that was given."""

from pydantic import Field

from fabricsim.scenario.base import Section
from fabricsim.scenario.hardware.switch import RATE_400G_BYTES_PER_S, SwitchModel, equipment
from fabricsim.scenario.units import Dollars
from fabricsim.text.quantities import dollars

# Quotes differ widely, but a price this many times off is more likely a slip of its unit.
_DOUBTFUL_FACTOR = 10


class Prices(Section):
    """The prices of the network's parts, where a scenario gives its own."""

    switch_usd: Dollars | None = Field(None, alias="switch")
    """US dollars per switch."""
    transceiver_usd: Dollars | None = Field(None, alias="transceiver")
    """US dollars per transceiver."""
    coherent_usd: Dollars | None = Field(None, alias="coherent")
    """US dollars per transceiver of a link between distant sites."""
    cpo_usd: Dollars | None = Field(None, alias="cpo")
    """US dollars per co-packaged port, on top of the switch."""
    cable_usd: Dollars | None = Field(None, alias="cable")
    """US dollars per cable."""
    nic_usd: Dollars | None = Field(None, alias="nic")
    """US dollars per HCA."""

    def warnings(self, hca_bytes_per_s: float, switch: SwitchModel) -> list[str]:
        """Return a warning for each price far from the one assumed for such a part. A part may be free."""
        assumed, scale = equipment("prices"), hca_bytes_per_s / RATE_400G_BYTES_PER_S
        usual_usd = {part: scale * usd for part, usd in assumed["usd_per_400g"].items()}
        usual_usd |= {"switch": usual_usd["switch"] * switch.radix(hca_bytes_per_s), "cable": assumed["cable_usd"]}
        return [
            f"fabric.prices.{part} is {doubt}. It is taken as the purchase price of one part."
            for part, given_usd in self.model_dump(by_alias=True).items()
            if given_usd and (doubt := price_doubt(given_usd, usual_usd[part], _DOUBTFUL_FACTOR))
        ]


def price_doubt(given_usd: float, usual_usd: float, factor: float) -> str | None:
    """Return a phrase that sets a price beside the usual one, if either is over `factor` times the other."""
    if usual_usd / factor <= given_usd <= usual_usd * factor:
        return None
    return f"{dollars(given_usd)}, far {'below' if given_usd < usual_usd else 'above'} the usual {dollars(usual_usd)}"
