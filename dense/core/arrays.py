"""Names for NumPy columns, and a table made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Columns:
    """A table of equally long arrays. Subclasses declare one array per field."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """The rows picked by indices, a mask or a slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """The rows of one or more tables, in order."""
        if len(tables) == 1:
            return tables[0]
        return cls(**{name: np.concatenate([getattr(table, name) for table in tables]) for name in vars(tables[0])})


def find(keys: Ints, wanted: Ints) -> Ints:
    """The row of each wanted key among the sorted `keys`, or -1 if it is not there."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    rows = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[rows] == wanted, rows, -1)
