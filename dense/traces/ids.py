"""Device ids are text, and fixes carry a 64-bit hash of it, so pieces of a trace can be read apart."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from dense.core.arrays import Ints
from dense.core.compiled import kernel
from dense.traces.formats.bytewise import Bytes

SEED = 0x243F6A8885A308D3


@kernel
def absorb(key: int, byte: int) -> int:
    """One step of the hash, which starts from SEED."""
    key = (key ^ byte) * 0x2545F4914F6CDD1D
    return key ^ (key >> 32 & 0xFFFFFFFF)


def id_table(names: pl.Series) -> pl.DataFrame:
    """The columns `key` and `name`, for names without nulls."""
    data = np.frombuffer(names.str.join("").cast(pl.Binary).item(), np.uint8)
    return pl.DataFrame(
        {"key": _keys(data, names.str.len_bytes().cast(pl.Int64).to_numpy(writable=True)), "name": names}
    )


@kernel
def _keys(data: Bytes, lengths: Ints) -> Ints:
    keys, at = np.empty(len(lengths), np.int64), 0
    for row in range(len(lengths)):
        key = SEED
        for _ in range(lengths[row]):
            key = absorb(key, data[at])
            at += 1
        keys[row] = key
    return keys


class Names:
    """The id behind each key. Memory grows with devices, not with the tables added."""

    def __init__(self, tables: Sequence[pl.DataFrame] = ()) -> None:
        self._table = pl.DataFrame(schema={"key": pl.Int64, "name": pl.String})
        self._added = list(tables)
        self._waiting = sum(map(len, tables))

    def add(self, table: pl.DataFrame) -> None:
        self._added.append(table)
        self._waiting += len(table)
        if self._waiting > max(1 << 18, 2 * len(self._table)):
            self.table()

    def table(self) -> pl.DataFrame:
        """Every device once, by key."""
        if self._added:
            self._table = pl.concat([self._table, *self._added]).unique("key").sort("key").rechunk()
            self._added, self._waiting = [], 0
        return self._table

    def __call__(self, keys: Ints) -> pl.Series:
        table = self.table()
        return table["name"].gather(np.searchsorted(table["key"].to_numpy(), keys))
