"""Dates and times as programs, spreadsheets and people write them."""

import warnings
from collections.abc import Sequence

import numpy as np

from fabricsim.arrays import Floats

# The library also takes words such as `now`, and a bare number.
_IS_DATE = r"\d:\d\d|\d[-/.]\w+[-/.]\d"
_YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]"
_MONTHS = 12
_SPREADSHEET_DAYS = (30_000, 80_000)  # the years 1982 to 2119

DAY_S = 86400.0


def may_be_spreadsheet_days(numbers: Floats) -> bool:
    """Return whether all these numbers could be dates as a spreadsheet holds them, in days since 1900."""
    return bool(np.all((_SPREADSHEET_DAYS[0] < numbers) & (numbers < _SPREADSHEET_DAYS[1])))


def date_readings_s(texts: Sequence[str]) -> list[Floats]:
    """Return the seconds that the texts stand for, from the earliest, and NaN where one cannot be.

    Dates such as 03/04/2026 have two readings, month first and day first. A reading holds for all the texts alike.
    """
    import pandas as pd

    column = pd.Series(texts, dtype=str)
    readings = [pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)]
    if readings[0].isna().any():
        parts, readings = column.str.extract(_YEAR_LAST), []
        # No country puts the month first between dots.
        can_be_month = {
            False: (parts[0].astype(float) <= _MONTHS) & (parts[1] != "."),
            True: parts[2].astype(float) <= _MONTHS,
        }
        for day_first in (False, True) if parts[0].notna().any() else (False,):
            with warnings.catch_warnings(action="ignore"):  # that it swaps day and month where it must
                dates = pd.to_datetime(column, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
            readings.append(dates.where(parts[0].isna() | can_be_month[day_first]))
    readings = [dates.where(column.str.contains(_IS_DATE)) for dates in readings]
    return [np.asarray((dates - dates.min()).dt.total_seconds(), float) for dates in readings]
