"""Dates and times as programs, spreadsheets and people write them."""

import warnings
from collections.abc import Sequence

import numpy as np

from fabricsim.arrays import Floats

# The library also takes words such as `now`, and a bare number.
_IS_DATE = r"\d:\d\d|\d[-/.]\w+[-/.]\d"
_YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]"
_MONTHS = 12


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
