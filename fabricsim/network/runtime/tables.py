"""Record arrays that Python grows and kernels fill."""

from typing import Any

import numpy as np

# Numba reads a record's fields as attributes, which static types cannot follow.
Records = Any
Record = Any

CACHE_LINE_BYTES = 64


def record_type(**fields: str) -> np.dtype[Any]:
    """Return the type of a record with these fields, each given as a NumPy type code."""
    return np.dtype((np.record, list(fields.items())), align=True)


def in_whole_lines(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return a record type padded to whole cache lines, so that its first fields always share one."""
    padding_bytes = -dtype.itemsize % CACHE_LINE_BYTES
    return np.dtype((np.record, [*dtype.descr, ("_spare", "u1", (padding_bytes,))])) if padding_bytes else dtype


def _zeros(count: int, dtype: np.dtype[Any]) -> Records:
    """Return zeroed rows that begin at the start of a cache line."""
    raw = np.zeros(count * dtype.itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(count, dtype, raw, offset=-raw.ctypes.data % CACHE_LINE_BYTES)


def new_records(dtype: np.dtype[Any], count: int, /, **columns: Any) -> Records:
    """Return zeroed records with the given columns set, as a recarray so that kernels also run uncompiled."""
    records = _zeros(count, dtype)
    for name, values in columns.items():
        records[name] = values
    return records.view(np.recarray)


class Table:
    """A record array that keeps room to spare. `rows` is a new array after each growth."""

    def __init__(self, dtype: np.dtype[Any], capacity: int = 64) -> None:
        self._plain = _zeros(capacity, dtype)
        self.rows: Records = self._plain.view(np.recarray)
        self.used = 0

    def reserve(self, capacity: int) -> None:
        """Make room for at least so many rows."""
        if capacity > len(self._plain):
            grown = _zeros(max(capacity, len(self._plain) * 3 // 2), self._plain.dtype)
            # Copying records field by field is many times slower than copying their bytes.
            grown.view(np.uint8)[: self._plain.nbytes] = self._plain.view(np.uint8)
            self._plain, self.rows = grown, grown.view(np.recarray)

    def append(self, count: int, /, **columns: Any) -> int:
        """Add rows, zero but for the given columns, and return the index of the first."""
        first = self.used
        self.used += count
        self.reserve(self.used)
        added = self._plain[first : self.used]
        for name, values in columns.items():
            added[name] = values
        return first

    def column(self, name: str, count: int | None = None) -> Any:
        """Return a view of one field in the rows that are used, or in the first `count`."""
        return self._plain[name][: self.used if count is None else count]
