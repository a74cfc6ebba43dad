"""Devices counted by cell, across regions. A cell belongs to the region that owns its centre."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from dense.core.arrays import Bools, Columns, Floats, Ints, find, group_sums
from dense.core.codec import storable
from dense.core.compiled import lean_kernel
from dense.events.grid import SphereGrid
from dense.regions.exchange import COORDINATOR, Region, Stage


@storable("events.Counts", stored_as={"noise": "strays"})
@dataclass(frozen=True, eq=False)
class CellCounts(Columns):
    """How many devices each occupied cell holds, in order of cell."""

    cell: Ints
    devices: Ints
    noise: Ints  # those in no cluster


@storable("events.Verdicts")
@dataclass(frozen=True, eq=False)
class BlockScores(Columns):
    """How the block around each cell compares with what was expected, in order of cell."""

    cell: Ints
    devices: Ints
    expected: Floats
    tolerated: Floats  # what is expected, with every allowance
    score: Floats


class _ByCell(Protocol):
    """A table with a row for each of some cells."""

    @property
    def cell(self) -> Ints: ...

    def take(self, rows: Ints) -> Self: ...

    @classmethod
    def concat(cls, tables: list[Self]) -> Self: ...


Table = TypeVar("Table", bound=_ByCell)
Counts = TypeVar("Counts", bound=Columns)


@dataclass(frozen=True, eq=False)
class RegionDevices(Columns):
    """A region's own devices, with their clusters and whether they are in an ignored zone."""

    lat: Floats
    lon: Floats
    label: Ints
    ignored: Bools


def count(grid: SphereGrid, devices: RegionDevices) -> tuple[CellCounts, Ints]:
    """The counts, which leave out the ignored devices, and each device's row in them."""
    cells, order = grid.sorted_cells(lat=devices.lat, lon=devices.lon)
    counts, rows = CellCounts.zeros(len(cells)), np.empty(len(cells), np.int64)
    found = _count_runs(cells, order, devices.label < 0, devices.ignored, rows, counts.arrays)
    return counts.take(slice(found)), rows


@lean_kernel
def _count_runs(cells: Ints, order: Ints, noise: Bools, ignored: Bools, rows: Ints, counts: CellCounts) -> int:
    row, last = -1, -1
    for at, device in enumerate(order):
        row += cells[at] != last
        counts.cell[row] = last = cells[at]
        counts.devices[row] += not ignored[device]
        counts.noise[row] += noise[device] & (not ignored[device])
        rows[device] = row
    return row + 1


def halos(region: Region, grid: SphereGrid, counts: Table, steps: int) -> dict[int, Table]:
    """For each region, this one included, the counts that windows about its cells may hold."""
    if region.plan.sole_owner == region.index:
        return {region.index: counts}
    lat, lon = grid.centres(counts.cell)
    near = region.border(lat=lat, lon=lon, reach_m=grid.reach_m(steps))
    return {region.index: counts, **{other: counts.take(rows) for other, rows in near.items()}}


def exchange_and_gather(
    region: Region, parcels: Mapping[int, Any], report: object
) -> Stage[tuple[dict[int, Any], list[Any]]]:
    """`Region.exchange` and `Region.gather` in one round."""
    if region.count == 1:
        return dict(parcels), [report]
    both = {to: (parcels.get(to), report if to == COORDINATOR else None) for to in {*parcels, COORDINATOR}}
    received = yield from region.exchange(both)
    exchanged = {sender: parcel for sender, (parcel, _) in received.items() if parcel is not None}
    return exchanged, [gathered for _, gathered in received.values() if gathered is not None]


def total(parts: list[Counts]) -> Counts:
    """Add up several tables, whose columns are the cell and then counts."""
    if len(parts) == 1:
        return parts[0]
    cell, *columns = vars(parts[0].concat(parts)).values()
    cells, rows = np.unique(cell, return_inverse=True)
    totals = [cells, *(group_sums(rows, counts, len(cells)) for counts in columns)]
    return type(parts[0])(*totals)


def owned(region: Region, grid: SphereGrid, cells: Ints) -> Bools | slice:
    """Pick the cells that belong to this region."""
    if region.plan.sole_owner == region.index:
        return slice(None)
    lat, lon = grid.centres(cells)
    mine: Bools = region.plan.owner(lat=lat, lon=lon) == region.index
    return mine


def replies(blocks: BlockScores, asked: dict[int, CellCounts]) -> dict[int, BlockScores]:
    """For each region that sent counts, the scores of those cells."""
    if len(asked) == 1:
        return dict.fromkeys(asked, blocks)
    rows = {other: find(blocks.cell, counts.cell) for other, counts in asked.items()}
    return {other: blocks.take(found[found >= 0]) for other, found in rows.items()}


def merge_by_cell(parts: Iterable[Table]) -> Table:
    """Tables by cell from several owners, as one in order."""
    tables = list(parts)
    table = type(tables[0]).concat(tables)
    return table if len(tables) == 1 else table.take(np.argsort(table.cell))


def align(blocks: BlockScores, cells: Ints) -> BlockScores:
    """A row of scores for each of some sorted cells. Where none came, nothing is expected and nothing scores."""
    if len(blocks.cell) == len(cells) and not np.count_nonzero(blocks.cell != cells):
        return blocks
    rows = find(cells, blocks.cell)
    devices, numbers = np.ones(len(cells) + 1, np.int64), np.zeros((3, len(cells) + 1))
    devices[rows], numbers[:, rows] = blocks.devices, (blocks.expected, blocks.tolerated, blocks.score)
    return BlockScores(cells, devices[:-1], *numbers[:, :-1])
