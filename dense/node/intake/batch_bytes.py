"""Fixes as the bytes of a stored batch, which holds those that are due in one period.

A batch of version 1 is bare rows, with no accuracy and no leave. It is still written where it says all, and while an
old node may read it. A later one ends in its version, once or twice, so its length is no multiple of the first's rows.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Ints, run_starts, stable_order
from dense.core.errors import NewerFormat
from dense.core.fixes import LEFT, Fixes
from dense.presence.latest import period_end, sorted_greatest_rows
from dense.presence.settle import Presence
from dense.presence.stops import slot_us

ROW_1 = np.dtype(
    {
        "names": ["device", "time_us", "lat", "lon", "speed", "battery", "reach"],
        "formats": ["<i8", "<i8", "<f8", "<f8", "<f4", "<f4", "i1"],
    }
)
ROW = np.dtype([*ROW_1.descr, ("accuracy", "<f4")])


def by_period(
    rows: Presence, period_us: int, whole: bool = False, *, upgraded: bool = True, now_us: int | None = None
) -> dict[int, bytes]:
    """The fixes that matter, as one batch per period's end. Accuracy is left out until every node is `upgraded`.

    A leave that is dated after `now_us` is due in the period of `now_us`, so that a fast clock does not delay it.
    """
    fixes = rows.fixes
    kept = np.arange(len(rows)) if whole else sorted_greatest_rows(fixes, slot_us(period_us))
    plain = not upgraded or (np.isnan(fixes.accuracy).all() and not (fixes.lat == LEFT).any())
    due = period_end(fixes.time_us[kept], period_us)
    if now_us is not None and not plain:
        np.minimum(due, period_end(now_us, period_us), out=due, where=fixes.lat[kept] == LEFT)
    order, parts = cut(due)
    kept, records = kept[order], np.empty(len(kept), ROW_1 if plain else ROW)
    for name in records.dtype.names or ():
        records[name] = (rows.reach if name == "reach" else getattr(fixes, name)).take(kept)
    return {end_us: encode(records[part]) for end_us, part in parts.items()}


def cut(due: Ints) -> tuple[Ints | slice, dict[int, slice]]:
    """Return the order that groups rows by when they are due, and each group's part of it. Groups keep their order."""
    if len(due) and (due == due[0]).all():
        return slice(None), {int(due[0]): slice(None)}
    due = due[order := stable_order(due)]
    bounds = [*run_starts(due).tolist(), len(due)]
    return order, {int(due[start]): slice(start, stop) for start, stop in pairwise(bounds)}


def presence_of(records: NDArray[np.void]) -> Presence:
    fixes = Fixes(**{name: records[name].copy() for name in records.dtype.names or () if name != "reach"})
    return Presence.arriving(fixes, records["reach"])


def count(batch: bytes) -> int:
    """How many rows a batch has."""
    return len(batch) // (ROW if len(batch) % ROW_1.itemsize else ROW_1).itemsize


def encode(records: NDArray[np.void]) -> bytes:
    if records.dtype == ROW_1:
        return records.tobytes()
    return records.tobytes() + (b"\2" if (records.nbytes + 1) % ROW_1.itemsize else b"\2\2")


def decode(batches: Sequence[bytes]) -> Presence:
    first, second = [], []
    for batch in batches:
        if len(batch) % ROW_1.itemsize == 0:
            first.append(batch)
        elif batch[-1] == 2:
            second.append(memoryview(batch)[: count(batch) * ROW.itemsize])
        else:
            raise NewerFormat(f"stored batches of version {batch[-1]}")
    versions = (first, ROW_1), (second, ROW)
    return Presence.concat(presence_of(np.frombuffer(b"".join(parts), row)) for parts, row in versions if parts)


def records_of(batch: bytes) -> NDArray[np.void]:
    return np.frombuffer(batch, ROW if len(batch) % ROW_1.itemsize else ROW_1, count(batch))
