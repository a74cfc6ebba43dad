"""Device ids and their keys. A key is a 64-bit hash of the id's text, so pieces of a trace can be read apart."""

import numpy as np
import polars as pl

from dense.core.arrays import Bytes, Ints, run_starts, stable_order
from dense.core.compiled import kernel

SEED = 0x243F6A8885A308D3


@kernel
def hash_byte(key: int, byte: int) -> int:
    """Mix one more byte into a key. A key starts as SEED."""
    key = (key ^ byte) * 0x2545F4914F6CDD1D
    return key ^ (key >> 32 & 0xFFFFFFFF)


def id_table(names: pl.Series) -> pl.DataFrame:
    """Hash ids, none of them null, into a table with the columns `key` and `name`."""
    data = np.frombuffer(names.str.join("").cast(pl.Binary).item(), np.uint8)
    lengths = names.str.len_bytes().cast(pl.Int64).to_numpy(writable=True)
    return pl.DataFrame({"key": _keys(data, lengths), "name": names})


@kernel
def _keys(data: Bytes, lengths: Ints) -> Ints:
    keys, at = np.empty(len(lengths), np.int64), 0
    for row in range(len(lengths)):
        key = SEED
        for _ in range(lengths[row]):
            key = hash_byte(key, data[at])
            at += 1
        keys[row] = key
    return keys


class DeviceIds:
    """Maps device keys back to their ids when it is called. Memory grows with devices, not with the tables added."""

    def __init__(self) -> None:
        self._table = pl.DataFrame(schema={"key": pl.Int64, "name": pl.String})
        self._added: list[pl.DataFrame] = []
        self._waiting = 0

    def add(self, table: pl.DataFrame) -> None:
        self._added.append(table)
        self._waiting += len(table)
        if self._waiting > max(1 << 18, 2 * len(self._table)):
            self.table()

    def table(self) -> pl.DataFrame:
        """Return every device once, sorted by key."""
        if self._added:
            every = pl.concat([self._table, *self._added], how="diagonal", rechunk=True)
            order = stable_order(keys := every["key"].to_numpy())
            self._table = every[order[run_starts(keys[order])]]
            self._added, self._waiting = [], 0
        return self._table

    @property
    def count(self) -> int:
        """How many devices there are. In a trace with several selections, one may have several keys."""
        table = self.table()
        return table["name"].n_unique() if "selected" in table else len(table)

    def __call__(self, keys: Ints, column: str = "name") -> pl.Series:
        table = self.table()
        return table[column].gather(np.searchsorted(table["key"].to_numpy(), keys))
