"""Names for NumPy columns, a table made of them, and lookups and sums over columns of keys."""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self, get_args

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

_FEW_KEYS = 1000


@dataclass(frozen=True, eq=False)
class Columns:
    """A table of equally long arrays. Subclasses declare one array per field.

    A column with several values in each row has their shape in its type, such as `Annotated[Floats, 3]`.
    """

    _Arrays: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls._Arrays = namedtuple(cls.__name__, cls.__annotations__, module=cls.__module__)  # type: ignore[misc]
        cls._Arrays.__qualname__ = f"{cls.__qualname__}._Arrays"  # by which a cached kernel finds it again

    @property
    def arrays(self) -> Self:
        """The columns as a named tuple, for a kernel. It has none of the methods, and its length is not the table's."""
        arrays: Self = tuple.__new__(self._Arrays, vars(self).values())
        return arrays

    @classmethod
    def zeros(cls, rows: int | np.integer[Any]) -> Self:
        """A table of zeros, for a kernel to fill in."""
        return cls(*[np.zeros((rows, *shape) if shape else rows, dtype) for shape, dtype in _layout(cls)])  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(getattr(self, self._Arrays._fields[0]))

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """The rows picked by indices, a mask or a slice."""
        if not isinstance(rows, np.ndarray):
            return type(self)(*[column[rows] for column in vars(self).values()])
        indices = rows.nonzero()[0] if rows.dtype == np.bool_ else rows
        return type(self)(*[column.take(indices, axis=0) for column in vars(self).values()])

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """The rows of one or more tables, in order."""
        if len(tables) == 1:
            return tables[0]
        return cls(*map(np.concatenate, zip(*[vars(table).values() for table in tables], strict=True)))


@cache
def _layout(table: type) -> list[tuple[list[int], np.dtype[Any]]]:
    """The shape of a row and the type of number in each of a table's columns."""
    hints = [get_args(hint) if hasattr(hint, "__metadata__") else (hint,) for hint in table.__annotations__.values()]
    return [(shape, np.dtype(_scalar(array))) for array, *shape in hints]


def _scalar(hint: Any) -> Any:
    """The type of number in the type of an array."""
    return _scalar(inner[-1]) if (inner := get_args(hint)) else hint


def find(keys: Ints, wanted: Ints) -> Ints:
    """The row of each wanted key among the sorted `keys`, or -1 if it is not there."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    if min(len(keys) >> 4, wanted.size) > _FEW_KEYS and wanted.ndim == 1 and (wanted[1:] < wanted[:-1]).any():
        order, rows = stable_order(wanted), np.empty_like(wanted)  # searches in order stay in the cache
        rows[order] = find(keys, wanted[order])
        return rows
    rows = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[rows] == wanted, rows, -1)


def spread(values: NDArray[Any], rows: Bools, fill: int) -> NDArray[Any]:
    """Put the values of the chosen rows back among all rows, with `fill` in the others."""
    whole = np.full(len(rows), fill, values.dtype)
    whole[rows] = values
    return whole


def run_starts(keys: Ints) -> Ints:
    """The rows at which each run of equal keys starts."""
    first = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return first.nonzero()[0]


def distinct(keys: Ints) -> Ints:
    """The keys in order, without repeats. Sorting is several times faster than `np.unique`'s hashing."""
    keys = np.sort(keys)
    return keys[run_starts(keys)]


def stable_order(keys: Ints) -> Ints:
    """What a stable `np.argsort` gives, but several times sooner if the keys are many hashes.

    NumPy sorts plain numbers far faster, so each row's number takes the place of its key's last bits. The stable sort
    then has next to nothing left to do.
    """
    if len(keys) < _FEW_KEYS or (keys[1:] >= keys[:-1]).all():
        return keys.argsort(kind="stable")
    mask = (1 << len(keys).bit_length()) - 1
    order = keys & ~mask
    order |= np.arange(len(keys))
    order.sort()
    order &= mask
    nearly = keys.take(order)
    return order if (nearly[1:] >= nearly[:-1]).all() else order.take(nearly.argsort(kind="stable"))


def group_sums(groups: Ints, values: Ints, count: int) -> Ints:
    """The sum of the rows of `values` in each of `count` groups."""
    sums = np.zeros((count, *values.shape[1:]), np.int64)
    np.add.at(sums, groups, values)
    return sums
