"""Device ids, and the entry that each device has in the columns of a clustering."""

from copy import deepcopy
from itertools import count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dense.clustering.incremental.hash_table import VACANT, home_row, probe, table_of
from dense.clustering.threads import in_parts
from dense.core.arrays import Ints
from dense.core.compiled import lean_kernel
from dense.core.errors import InputError

Ids = Ints | list[str]

_BATCH = 256


def read_ids(ids: Any) -> Ids:
    """Whole numbers if all the ids are, and text otherwise. A lone id counts as a column of one."""
    if isinstance(ids, str) or not np.iterable(ids):
        ids = [ids]
    if not hasattr(ids, "__array__"):
        ids = list(ids)
        if set(map(type, ids)) == {str}:
            return ids  # type: ignore[no-any-return]
        ids = np.array(ids, object)
    column: NDArray[Any] = np.asarray(ids)
    if column.ndim != 1:
        raise InputError(f"ids has the shape {column.shape}. Give one id per device.")
    if not len(column) or column.dtype.kind == "i" or (column.dtype.kind == "u" and column.max() < 2**63):
        return np.require(column, np.int64, ["C", "A", "W"])
    values: list[Any] = column.tolist()
    kinds = set(map(type, values))
    if kinds == {str}:
        return values
    if odd := [kind.__name__ for kind in kinds if kind is bool or not issubclass(kind, str | int | np.integer)]:
        raise InputError(f"ids holds a {min(odd)}. Give every device an id that is a whole number or text.")
    if not any(issubclass(kind, str) for kind in kinds) and min(values) >= -(2**63) and max(values) < 2**63:
        return np.array(values, np.int64)
    return list(map(str, values))


def _snapshot(ids: Any) -> Any:
    """A copy to compare later columns with, or None. It keeps an array's objects alive, so their addresses hold."""
    if isinstance(ids, list | np.ndarray):
        return ids.copy()
    return deepcopy(ids) if hasattr(ids, "equals") else None  # a pandas, Polars or Arrow column


def _unchanged(ids: Any, snapshot: Any) -> bool:
    if snapshot is None or type(ids) is not type(snapshot) or getattr(ids, "shape", 0) != getattr(snapshot, "shape", 0):
        return False
    if isinstance(ids, np.ndarray):
        return ids.dtype.kind in "OU" and ids.dtype == snapshot.dtype and ids.tobytes() == snapshot.tobytes()
    return bool(ids == snapshot if isinstance(ids, list) else ids.equals(snapshot))


class DeviceIndex:
    """Gives ids the entries 0, 1, 2 and so on. Ids are text, so 7 and "7" are one device.

    While all ids are numbers they live in a compiled table, and from the first text on in a dict.
    """

    def __init__(self) -> None:
        self.size = 0
        self._numbers = np.empty(0, np.int64)  # by entry, with room to grow
        self._table = table_of(self._numbers, self._numbers, 0)
        self._names: dict[str, int] | None = None
        self._last_lookup: tuple[list[str], Ints] | None = None  # the last list of most ids, which callers often repeat
        self._last_read: tuple[Any, Ids] = None, []

    def read(self, ids: Any) -> Ids:
        """`read_ids`, without a look at each text if the column is the last long one again."""
        if _unchanged(ids, self._last_read[0]):
            return self._last_read[1]
        names = read_ids(ids)
        if isinstance(names, list) and len(names) > self.size // 2:
            self._last_read = _snapshot(ids), names
        return names

    def find(self, ids: Ids) -> Ints:
        """Each id's entry, or VACANT."""
        if self._names is None and isinstance(ids, np.ndarray):
            entries = np.empty(len(ids), np.int64)
            in_parts(_find, len(ids), self._table, self._numbers[: self.size], ids, entries)
            return entries
        if self._names is None:
            self._names = {str(number): entry for entry, number in enumerate(self._numbers[: self.size].tolist())}
        names = ids if isinstance(ids, list) else list(map(str, ids.tolist()))
        if self._last_lookup is not None and (names is self._last_lookup[0] or names == self._last_lookup[0]):
            self._last_lookup = names, self._last_lookup[1]
            return self._last_lookup[1]
        if not self._names:
            return np.full(len(ids), VACANT)
        entries = np.fromiter(map(self._names.get, names, repeat(VACANT)), np.int64, len(ids))
        if len(names) > self.size // 2 and entries.min() != VACANT:
            self._last_lookup = names, entries
        return entries

    def add(self, ids: Ids) -> Ints:
        """Each id's entry, after giving one to those that had none."""
        entries = self.find(ids)
        if not len(entries) or entries.min() != VACANT:
            return entries
        new = np.flatnonzero(entries == VACANT)
        if self._names is not None:
            names = ids if isinstance(ids, list) and len(new) == len(ids) else [str(ids[row]) for row in new.tolist()]
            entries[new] = self._add_names(self._names, names)
            if len(ids) > self.size // 2 and isinstance(ids, list):
                self._last_lookup = ids, entries
            return entries
        if self.size + len(new) > len(self._numbers):
            self._reallocate(self._numbers[: self.size], self.size + len(new))
        self.size = _add(self._table, self._numbers, self.size, np.asarray(ids), new, entries)
        return entries

    def _add_names(self, known: dict[str, int], names: list[str]) -> Ints:
        """Give entries to unknown names. Seldom does one come twice, so that is tried first."""
        first = self.size
        known.update(zip(names, count(first)))
        self.size = len(known)
        if self.size - first == len(names):
            return np.arange(first, self.size)
        known.update(zip(dict.fromkeys(names), count(first)))
        return np.array([known[name] for name in names])

    def keep(self, entries: Ints) -> None:
        """Forget all but these entries, which become 0, 1, 2 and so on."""
        self.size, self._last_lookup = len(entries), None
        if self._names is None:
            self._reallocate(self._numbers[entries], len(entries))
        else:
            names = list(self._names)
            self._names = {names[old]: new for new, old in enumerate(entries.tolist())}

    def _reallocate(self, numbers: Ints, size: int) -> None:
        self._numbers = np.pad(numbers, (0, size + size // 4 - len(numbers)))
        self._table = table_of(numbers, np.arange(len(numbers)), len(self._numbers))


@lean_kernel
def _find(table: Ints, numbers: Ints, ids: Ints, entries: Ints, start: int, stop: int) -> None:
    """Look up the entries of some ids.

    Callers mostly repeat the order in which they added their ids, which needs no hashing. Otherwise a first pass, with
    no branches, lets the cache misses of a batch overlap.
    """
    for first in range(start, stop, _BATCH):
        last = min(first + _BATCH, stop)
        asked, known, answers, missed = ids[first:last], numbers[first:last], entries[first:last], 0
        if len(known) == len(asked) and known[0] == asked[0]:
            for row in range(len(asked)):
                answers[row] = first + row if known[row] == asked[row] else VACANT
                missed += known[row] != asked[row]
        else:
            missed = 1
            for row in range(len(asked)):
                at = home_row(table, asked[row])
                answers[row] = table[at, 1] | -np.int64(table[at, 0] != asked[row])  # all ones is VACANT
        for row in range(len(asked) if missed else 0):
            if answers[row] == VACANT:
                answers[row] = table[probe(table, asked[row]), 1]


@lean_kernel
def _add(table: Ints, numbers: Ints, size: int, ids: Ints, new: Ints, entries: Ints) -> int:
    for at in range(len(new)):
        number = ids[new[at]]
        row = probe(table, number)
        if table[row, 1] == VACANT:
            table[row, 0], table[row, 1], numbers[size] = number, size, number
            size += 1
        entries[new[at]] = table[row, 1]
    return size
