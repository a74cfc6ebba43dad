"""A fixed grid over the whole sphere, sums over windows of its cells, and the score of a sum that is too high.

Rows are `cell_m` high. Each is cut into as many cells as keep them at most that wide, and the rows within one degree
of latitude are cut alike, so cells are nearly square except within a few degrees of a pole. A cell's key is its row
and then its column, so sorted keys run along rows.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dense.core.arrays import Floats, Ints, distinct
from dense.core.compiled import inlined_part, lean_kernel
from dense.core.sorted_keys import first_from
from dense.core.units import METRES_PER_DEGREE

BLOCK = 1  # a block is a cell and those up to this many steps from it
SURROUNDINGS = 4

_ROW = 32  # bits
_COLUMN_MASK = (1 << _ROW) - 1
_STRETCH = 256  # columns whose windows are summed together
_WIDEST = np.array([math.cos(math.radians(degree)) for degree in range(91)]).round(6)


@dataclass(frozen=True)
class SphereGrid:
    """The grid whose cells are `cell_m` high."""

    cell_m: float

    @cached_property
    def _step(self) -> float:
        return min(self.cell_m / METRES_PER_DEGREE, 90.0)

    def cells(self, *, lat: Floats, lon: Floats) -> Ints:
        cells = np.empty(len(lat), np.int64)
        _locate(lat, lon, self._step, _ROW, 0, cells)
        return cells

    def sorted_cells(self, *, lat: Floats, lon: Floats) -> tuple[Ints, Ints]:
        """The positions' cells in order, and each one's row among the positions.

        A plain sort is several times faster than finding an order, so the keys carry their rows if there is room.
        """
        column_bits, index_bits = int(360 / self._step + 1).bit_length(), len(lat).bit_length()
        if 2 * column_bits + index_bits > 63:
            order = (cells := self.cells(lat=lat, lon=lon)).argsort()
            return cells[order], order
        cells, order = np.empty(len(lat), np.int64), np.empty(len(lat), np.int64)
        _locate(lat, lon, self._step, column_bits, index_bits, cells)
        cells.sort()
        _unpack(cells, column_bits, index_bits, order)
        return cells, order

    def centres(self, cells: Ints) -> tuple[Floats, Floats]:
        lat, lon = np.empty(len(cells)), np.empty(len(cells))
        _centre(cells, self._step, lat, lon)
        return lat, lon

    def reach_m(self, steps: int) -> float:
        """The greatest distance between the centres of two cells in one window."""
        return (2 * steps + 2) * self.cell_m

    def sums(self, cells: Ints, counts: Ints, *, at: Ints, steps: int) -> Ints:
        """For each cell of `at`, the sum of the counts within `steps` of it. Both lists of cells must be sorted."""
        sums, scratch = np.empty(len(at), np.int64), np.empty(_STRETCH + 4 * steps + 1, np.int64)
        _sum_windows(cells, counts, at, steps, self._step, scratch, sums)
        return sums

    def around(self, cells: Ints, steps: int) -> Ints:
        """For each cell, a row of the cells within `steps` of it. Near a pole some repeat."""
        found = np.empty((len(cells), 2 * steps + 1, 2 * steps + 1), np.int64)
        _list_around(cells, steps, self._step, found)
        return found.reshape(len(cells), (2 * steps + 1) ** 2)

    def dilate(self, cells: Ints) -> Ints:
        """The cells of the blocks around these, in order."""
        cells = distinct(self.around(cells, BLOCK).ravel())
        return cells[slice(*cells.searchsorted((0, math.ceil(180 / self._step) << _ROW)))]


@inlined_part
def excess_score(observed: Any, expected: Any) -> Any:
    """The root of the Poisson deviance, which reads as standard deviations; 0 at or below the expected count.

    Its square is twice the log-likelihood ratio of the expectation-based Poisson scan statistic. It is rounded to
    a thousandth, so that a machine's last bit of the logarithm all but never shows.
    """
    seen = np.maximum(observed, expected)  # of arrays or, in a kernel, of single numbers
    deviance = 2 * (seen * np.log(seen / expected) - (seen - expected))
    return np.rint(np.sqrt(np.maximum(deviance, 0.0)) * 1000) / 1000


@inlined_part
def _columns(row: int, step: float) -> int:
    nearest_equator = max(abs((row + 0.5) * step - 90) - step / 2, 0.0)
    return int(_WIDEST[min(int(nearest_equator), 90)] * 360 / step) + 1


@inlined_part
def _facing(column: int, columns: int, others: int) -> int:
    """The column that holds this one's centre, in a row of `others` columns."""
    return column if columns == others else (2 * column + 1) * others // (2 * columns)


@lean_kernel
def _locate(lat: Floats, lon: Floats, step: float, column_bits: int, index_bits: int, cells: Ints) -> None:
    top = math.ceil(180 / step) - 1
    for index in range(len(lat)):
        row = min(int((lat[index] + 90) / step), top)
        columns = _columns(row, step)
        column = int((lon[index] + 180) * (1 / 360) * columns)
        cell = row << column_bits | (column if column < columns else 0)
        cells[index] = cell << index_bits | index & (1 << index_bits) - 1


@lean_kernel
def _unpack(cells: Ints, column_bits: int, index_bits: int, order: Ints) -> None:
    for at in range(len(cells)):
        order[at], cell = cells[at] & (1 << index_bits) - 1, cells[at] >> index_bits
        cells[at] = cell >> column_bits << _ROW | cell & (1 << column_bits) - 1


@lean_kernel
def _centre(cells: Ints, step: float, lat: Floats, lon: Floats) -> None:
    for index in range(len(cells)):
        row, column = cells[index] >> _ROW, cells[index] & _COLUMN_MASK
        lat[index] = min((row + 0.5) * step - 90, 90.0)
        lon[index] = (column + 0.5) / _columns(row, step) * 360 - 180


@inlined_part
def _first_facing(column: int, columns: int, others: int) -> int:
    """The first of `columns` that faces this one of `others`, or a later one."""
    return column if columns == others else (2 * columns * column + others - 1) // (2 * others)


@lean_kernel
def _sum_windows(cells: Ints, counts: Ints, at: Ints, steps: int, step: float, scratch: Ints, sums: Ints) -> None:
    """Take `at` a stretch of a row at a time. Add the rows around it up into one line, and read each window off that.

    Stretches move on with the cells, so a cursor for each row finds them in one pass. Only a line's part across the
    antimeridian is searched for.
    """
    cursors, line, first = scratch[: 2 * steps + 1], scratch[2 * steps + 1 :], 0
    for rise in range(len(cursors)):
        cursors[rise] = 0
    while first < len(at):
        last, row = first + 1, at[first] >> _ROW
        while last < len(at) and at[last] - at[first] < _STRETCH:
            last += 1
        others = _columns(row, step)
        window = min(2 * steps + 1, others)  # near a pole, it is the whole row
        west, width = (at[first] & _COLUMN_MASK) - window // 2, at[last - 1] - at[first] + window
        for column in range(width):
            line[column] = 0
        for rise in range(len(cursors)):
            base, columns = (row + rise - steps) << _ROW, _columns(row + rise - steps, step)
            for turn in range(-1 if west < 0 else 0, 2 if west + width > others else 1):
                shift = turn * others - west  # from a column to its place in the line
                start = base + _first_facing(max(-shift, 0), columns, others)
                stop = base + _first_facing(min(width - shift, others), columns, others)
                index = first_from(cells, start) if turn else cursors[rise]
                while index < len(cells) and cells[np.uint64(index)] < start:
                    index += 1
                cursors[rise] = cursors[rise] if turn else index
                while index < len(cells) and cells[np.uint64(index)] < stop:
                    column = _facing(cells[np.uint64(index)] - base, columns, others)
                    line[np.uint64(column + shift)] += counts[np.uint64(index)]
                    index += 1
        for index in range(first, last):
            total, column = 0, at[index] - at[first]
            for within in range(column, column + window):
                total += line[np.uint64(within)]
            sums[index] = total
        first = last


@lean_kernel
def _list_around(cells: Ints, steps: int, step: float, found: Ints) -> None:
    for index in range(len(cells)):
        row, column = cells[index] >> _ROW, cells[index] & _COLUMN_MASK
        for rise in range(-steps, steps + 1):
            others = _columns(row + rise, step)
            middle = _facing(column, _columns(row, step), others)
            for shift in range(-steps, steps + 1):
                found[index, rise + steps, shift + steps] = ((row + rise) << _ROW) + (middle + shift) % others
