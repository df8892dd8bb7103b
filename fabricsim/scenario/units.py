"""Field types that read quantities with their units, hold them in bytes and seconds, and write them back exactly."""

import functools
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from fabricsim.errors import ScenarioError
from fabricsim.text.names import quoted
from fabricsim.text.numbers import may_be_thousands, parse_number, parse_whole, split_quantity

MAX_SIZE_BYTES = 2**50
MAX_COUNT = 2**40
MAX_TIME_S = 1e9
BANDWIDTH_LIMITS_BYTES_PER_S = (1.0, 1e18)

_PREFIXES = "kmgtp"
_PREFIX_WORDS = {"kilo": "k", "mega": "M", "giga": "G", "tera": "T", "kibi": "Ki", "mebi": "Mi", "gibi": "Gi"}
_DATA_UNIT = re.compile(r"(?:([kmgtp])(i)?)?(b|bits?|bytes?)?", re.IGNORECASE)
_PER_SECOND = re.compile(r"(.+?) ?(?:/ ?s|/ ?sec|/ ?second|ps|per second)", re.IGNORECASE)
_SECONDS = {
    spelling: Decimal(seconds)
    for seconds, spellings in {
        "1e-12": "ps picosecond",
        "1e-9": "ns nsec nanosecond",
        "1e-6": "us μs usec μsec microsecond",
        "1e-3": "ms msec millisecond",
        "1": "s sec second",
        "60": "min minute",
        "3600": "h hr hour",
        "86400": "d day",
    }.items()
    for spelling in spellings.split()
}
_WATTS = {"": 1, "w": 1, "watts": 1, "kw": 10**3, "mw": 10**6, "gw": 10**9}
_DOLLARS = {
    "": 1,
    "k": 10**3,
    "thousand": 10**3,
    "m": 10**6,
    "million": 10**6,
    "b": 10**9,
    "bn": 10**9,
    "billion": 10**9,
}


def parse_size(value: object) -> int:
    """Parse a size into bytes.

    GB is 10⁹ and GiB 2³⁰. A bare number is bytes, and a bare K, M or G is binary, as in nccl-tests.
    """
    # A job may list a million flows, mostly of a few sizes.
    return _remembered_size(value) if isinstance(value, str | int) else _size(value)


def _size(value: object) -> int:
    number, unit = split_quantity(value, "16 MiB")
    if may_be_thousands(value):
        return parse_whole(value)
    size_bytes = number * _bytes_in(unit, value, per="")
    if size_bytes < 0:
        raise ScenarioError(f"a size cannot be negative, but is {quoted(value)}.")
    if size_bytes > MAX_SIZE_BYTES:
        raise ScenarioError(f"{quoted(value)} is past the size limit of {format_size(MAX_SIZE_BYTES)}.")
    if size_bytes != int(size_bytes) and (not unit or size_bytes < 1):
        raise ScenarioError(f"{quoted(value)} is not a whole number of bytes. Add a unit, as in 1.5 GB.")
    return round(size_bytes)


_remembered_size = functools.lru_cache(maxsize=256, typed=True)(_size)


def parse_bandwidth(value: object) -> float:
    """Parse a bandwidth, such as 400 Gb/s, into bytes per second in one direction."""
    number, unit = split_quantity(value, "400 Gb/s or 50 GB/s")
    match = _PER_SECOND.fullmatch(unit)
    amount = match[1] if match else unit
    if not (amount.lower().endswith(("bit", "bits")) or (match and amount.lower().endswith(("b", "byte", "bytes")))):
        raise ScenarioError(
            f"{quoted(value)} needs a unit of bandwidth. Write {number:f} Gb/s for gigabits or {number:f} GB/s for "
            "gigabytes."
        )
    if unit.isupper() and amount.endswith("B"):
        # Where all is in capitals, the B no longer tells.
        raise _bits_or_bytes(value, amount[:-1].capitalize(), "/s")
    rate = float(number * _bytes_in(amount, value, per="/s"))
    lowest, highest = BANDWIDTH_LIMITS_BYTES_PER_S
    if not lowest <= rate <= highest:
        raise ScenarioError(f"{quoted(value)} is outside the limits of {lowest:g} B/s and {highest:g} B/s.")
    return rate


def parse_time(value: object) -> float:
    """Parse a time, such as 5 us, into seconds."""
    number, unit = split_quantity(value, "5 us or 10 ms")
    if not unit and number == 0:
        return 0.0
    scale = _SECONDS.get(unit.lower()) or (_SECONDS.get(unit.lower().removesuffix("s")) if len(unit) > 2 else None)
    if scale is None:
        raise ScenarioError(f"{quoted(value)} needs a unit of time (ns, us, ms, s, min, h, days), as in {number:f} ms.")
    if not 0 <= number * scale <= MAX_TIME_S:
        raise ScenarioError(f"{quoted(value)} is outside the limits of 0 s and {MAX_TIME_S:g} s.")
    return float(number * scale)


def parse_ratio(value: object) -> float:
    """Parse an oversubscription ratio, down to up. 4 and "4:1" are the same."""
    down_text, colon, up_text = value.partition(":") if isinstance(value, str) else (value, "", "")
    down, up = parse_number(down_text), parse_number(up_text) if colon else 1.0
    if min(down, up) < 1e-9:
        raise ScenarioError(f"expected a positive ratio such as 4 or 4:1, not {quoted(value)}.")
    if down < up:
        raise ScenarioError(
            f"{quoted(value)} would mean more bandwidth up than down. The ratio is down:up; did you mean {up / down:g}?"
        )
    return down / up


def parse_dollars(value: object) -> float:
    """Parse an amount of US dollars, such as 35000, $35k or 20M."""
    bare = re.sub(r"usd|(?:us)?\$", "", value, flags=re.IGNORECASE).strip() if isinstance(value, str) else value
    number, unit = split_quantity(bare, "35000, $35k or 20M")
    if unit.lower() not in _DOLLARS:
        advice = " Give the purchase price, not a rate." if re.search(r"/|\bper\b", unit) else ""
        raise ScenarioError(f"expected US dollars such as 35000, $35k or 20M, not {quoted(value)}.{advice}")
    return float(parse_whole(bare) if may_be_thousands(bare) else number * _DOLLARS[unit.lower()])


def parse_watts(value: object) -> float:
    """Parse a power, such as 900 W or 500 kW, into watts."""
    number, unit = split_quantity(value, "900 W or 500 kW")
    if unit.lower() not in _WATTS:
        raise ScenarioError(f"unknown unit in {quoted(value)}. Use W, kW or MW.")
    return float(number * _WATTS[unit.lower()])


def parse_tokens(value: object) -> int:
    """Parse a count of tokens, where 128K is 131,072."""
    number, unit = split_quantity(value, "8192 or 128K")
    if unit.lower() in ("k", "m"):
        return parse_whole(number * (2**10 if unit.lower() == "k" else 2**20))
    return parse_whole(value)


def format_size(size_bytes: int) -> str:
    """Write a size in the largest unit that divides it, so that it parses back exactly."""
    units = [("TiB", 2**40), ("TB", 10**12), ("GiB", 2**30), ("GB", 10**9), ("MiB", 2**20), ("MB", 10**6)]
    for unit, scale in [*units, ("KiB", 2**10)]:
        if size_bytes and size_bytes % scale == 0:
            return f"{size_bytes // scale} {unit}"
    return f"{size_bytes} B"


def format_bandwidth(bytes_per_s: float) -> str:
    """Write a bandwidth in Gb/s, or in B/s if only that parses back exactly."""
    return _exact(f"{bytes_per_s * 8 / 1e9:.12g} Gb/s", parse_bandwidth, bytes_per_s, "B/s")


def format_time(time_s: float) -> str:
    """Write a time in a unit that suits it, or in seconds if only that parses back exactly."""
    units = [("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)]
    unit, scale = next((pair for pair in units if time_s >= pair[1]), units[0])
    return _exact(f"{time_s / scale:.12g} {unit}", parse_time, time_s, "s")


def _exact(friendly: str, parse: Callable[[object], float], value: float, base_unit: str) -> str:
    return friendly if parse(friendly) == value else f"{value!r} {base_unit}"


def _bytes_in(unit: str, value: object, per: str) -> Decimal:
    short = _PREFIX_WORDS[unit[:4].lower()] + unit[4:] if unit[:4].lower() in _PREFIX_WORDS else unit
    match = _DATA_UNIT.fullmatch(short)
    if match is None:
        known = "Gb/s, Tb/s, GB/s or GiB/s" if per else "B, KiB, MiB, GiB, kB, MB or GB"
        raise ScenarioError(f"unknown unit in {quoted(value)}. Use one such as {known}.")
    prefix, binary, base = (part or "" for part in match.groups())
    # Only a rate in Gb is surely bits: people also write gb and Mb for bytes.
    if (base == "b" and not (per and prefix.isupper())) or (base == "B" and per and prefix in ("m", "g", "t")):
        raise _bits_or_bytes(value, prefix.upper() + binary.lower(), per)
    power = _PREFIXES.index(prefix.lower()) + 1 if prefix else 0
    scale = Decimal(1024 if binary or not base else 1000) ** power
    return scale / 8 if base == "b" or base.lower().startswith("bit") else scale


def _bits_or_bytes(value: object, prefix: str, per: str) -> ScenarioError:
    return ScenarioError(
        f"{quoted(value)} could be bits or bytes. Write {prefix}bit{per} for bits or {prefix}B{per} for bytes."
    )


Size = Annotated[int, Field(gt=0), BeforeValidator(parse_size), PlainSerializer(format_size)]
Bandwidth = Annotated[float, BeforeValidator(parse_bandwidth), PlainSerializer(format_bandwidth)]
Time = Annotated[float, BeforeValidator(parse_time), PlainSerializer(format_time)]
Duration = Annotated[Time, Field(gt=0)]
Ratio = Annotated[float, BeforeValidator(parse_ratio)]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT), BeforeValidator(parse_whole)]
Index = Annotated[int, Field(ge=0, le=MAX_COUNT), BeforeValidator(parse_whole)]
Tokens = Annotated[int, Field(ge=1, le=MAX_COUNT), BeforeValidator(parse_tokens)]
Number = Annotated[float, Field(ge=0), BeforeValidator(parse_number)]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(parse_dollars)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(parse_number)]
