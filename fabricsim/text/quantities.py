"""Values in units that suit a reader. None, which an engine gives for what it does not model, shows as a dash."""

from collections.abc import Iterable, Sequence

ABSENT = "-"
_LONGEST_NAME = 200


def duration(time_s: float | None) -> str:
    """Format a time in s, ms, us or ns."""
    return _scaled(time_s, [("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)])


def size(size_bytes: float | None) -> str:
    """Format a size in decimal units, from B to PB."""
    return _scaled(size_bytes, [("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)])


def rate(bytes_per_s: float | None) -> str:
    """Format a rate in decimal units, from B/s to TB/s."""
    return _scaled(bytes_per_s, [("TB/s", 1e12), ("GB/s", 1e9), ("MB/s", 1e6), ("kB/s", 1e3), ("B/s", 1)])


def power(power_w: float | None) -> str:
    """Format a power in W, kW or MW."""
    return _scaled(power_w, [("MW", 1e6), ("kW", 1e3), ("W", 1)])


def energy(energy_j: float | None) -> str:
    """Format an energy in units from Wh to GWh."""
    return _scaled(energy_j, [("GWh", 3.6e12), ("MWh", 3.6e9), ("kWh", 3.6e6), ("Wh", 3.6e3)])


def large_count(number: float | None) -> str:
    """Format a number in thousands, millions, billions or trillions."""
    return _scaled(number, [("trillion", 1e12), ("billion", 1e9), ("million", 1e6), ("thousand", 1e3)])


def dollars(usd: float | None) -> str:
    """Format a price in whole dollars, with any cents below ten, or in millions from one million up."""
    if usd is None:
        return ABSENT
    if usd < 10 and usd % 1:
        return f"${usd:.2f}"
    return f"${usd / 1e6:,.2f}M" if usd >= 1e6 else f"${usd:,.0f}"


def percent(fraction: float | None) -> str:
    """Format a fraction as a percentage with one decimal."""
    return ABSENT if fraction is None else f"{fraction:.1%}"


def share_of_peak(mfu: float | None, precision: str | None) -> str:
    """Format an MFU with the precision whose peak it is a share of, if that is known."""
    return f"{percent(mfu)} of {precision} peak" if mfu is not None and precision else percent(mfu)


def count(number: float | None) -> str:
    """Format a number as a whole one, with its thousands grouped."""
    return ABSENT if number is None else f"{number:,.0f}"


def difference(value: float | None, reference: float | None) -> str:
    """Format how far a value is above or below a reference, as a signed percentage."""
    return f"{value / reference - 1:+z.1%}" if value is not None and reference else ABSENT


def listed(names: Iterable[object], most: int | None = 8, conjunction: str = "") -> str:
    """Join names with commas, and put any `conjunction` before the last, as in "a, b and c".

    Unless `most` is None, long names are cut short and those past the first `most` are only counted.
    """
    words = [str(name) for name in names]
    if most is not None:
        words = [word[:_LONGEST_NAME] for word in words]
        if len(words) > most:
            return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    if conjunction and len(words) > 1:
        return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"
    return ", ".join(words)


def capitalized(text: str) -> str:
    """Put the first letter in upper case, and unlike `str.capitalize` leave the rest as it is."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 node" or "2 switches"."""
    plural = f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def _scaled(value: float | None, units: Sequence[tuple[str, float]]) -> str:
    if value is None:
        return ABSENT
    if value == 0:
        return "0"
    unit, scale = next((pair for pair in units if abs(value) >= pair[1]), units[-1])
    scaled = value / scale
    return f"{scaled:,.0f} {unit}" if abs(scaled) >= 1000 else f"{scaled:.4g} {unit}"
