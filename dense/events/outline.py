"""Outlines, drawn around the cells of a fixed grid that members occupy.

An outline depends on nothing but those cells, so it tells no more of a position than its cell. It is convex in
longitude and latitude, as GeoJSON draws it, so it holds every member. Its corners lie on a lattice of whole units, and
its hull is found in integers, so it does not depend on the order of the members or on how regions share them.
"""

from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Bools, Columns, Floats, Ints
from dense.core.codec import storable
from dense.core.compiled import called_part, inlined_part, lean_kernel
from dense.core.sphere import unit_vector
from dense.core.units import EARTH_RADIUS_M, METRES_PER_DEGREE

CORNERS = 16

_TURN = 1 << 24  # units in 360°, each 2.4 m
_HALF, _POLE = _TURN // 2, _TURN // 4
_UNIT = 360 / _TURN  # degrees
_WIDEST_BITS = 21  # 45°
_DOUBLING = (np.degrees(np.arccos(0.75 / 2.0 ** np.arange(_WIDEST_BITS))) / _UNIT).astype(np.int64)  # latitudes


@storable("events.Spans")
@dataclass(frozen=True, eq=False)
class Spans(Columns):
    """Stretches of a row of cells, each from a member's cell to a member's cell in the same hemisphere, in units."""

    group: Ints
    south: Ints
    west: Ints
    east: Ints

    def regroup(self, *maps: Ints) -> "Spans":
        """Give each span to the group that each map names for its own. With no map, it stays."""
        return Spans.concat([Spans(to[self.group], self.south, self.west, self.east) for to in maps]) if maps else self


@dataclass(frozen=True)
class OutlineGrid:
    """Cells `2**bits` units high. Towards the poles they double in longitude, to stay 0.75 to 1.5 times as wide."""

    bits: int
    margin_bits: int  # an outline keeps `2**margin_bits` units clear of its cells, so no corner is at a member

    def spans(self, *, lat: Floats, lon: Floats, groups: Ints) -> Spans:
        """What an outline needs of each group's positions: about one span for each row that the group occupies."""
        table, slots = np.empty((len(lat), 4), np.int64), np.full(2 << min(len(lat).bit_length(), 17), -1)
        found = table[: _find_spans(lat, lon, groups, self.bits, slots, table)].T.copy()
        return Spans(found[0], found[1], found[2], found[3])

    def outlines(self, spans: Spans, count: int) -> tuple[Floats, Floats]:
        """Each group's anticlockwise ring of (lat, lon) and area in m². None may be empty. Group -1 is skipped."""
        spans = spans.take((spans.group * _TURN + spans.south).argsort())
        starts = spans.group.searchsorted(np.arange(count + 1))
        rings, area_m2 = np.empty((count, CORNERS, 2)), np.empty(count)
        points, hull = np.empty((4 * len(spans), 2), np.int64), np.empty((4 * len(spans) + CORNERS, 2))
        _draw(starts, spans.south, spans.west, spans.east, self.bits, self.margin_bits, points, hull, rings, area_m2)
        return rings, area_m2

    def around(self, places: Floats) -> tuple[Floats, Floats]:
        """The `outlines` of groups that are given as an array of (groups, places, 2)."""
        count, each, _ = places.shape
        lat, lon = places[..., 0].flatten(), places[..., 1].flatten()
        return self.outlines(self.spans(lat=lat, lon=lon, groups=np.arange(count).repeat(each)), count)

    def middles(self, *, lat: Floats, lon: Floats) -> tuple[Floats, Floats]:
        """The middle of each position's cell."""
        cells = self.spans(lat=lat, lon=lon, groups=np.arange(len(lat)))
        return (cells.south + 2**self.bits / 2) * _UNIT, (cells.west + cells.east) / 2 * _UNIT


FINE = OutlineGrid(bits=3, margin_bits=0)  # cells of 19 m
COARSE = OutlineGrid(bits=9, margin_bits=8)  # cells of 1.2 km


def from_cells(rings: Floats) -> Bools:
    """Which rings were drawn around cells. Those that version 0.1.0 stored run through members' own positions."""
    drawn: Bools = (rings % _UNIT == 0).all(axis=(1, 2)) & (np.ptp(rings, axis=1) > 0).all(axis=1)
    return drawn


@inlined_part
def _doublings(south: int, bits: int) -> int:
    """How many times the cells of a row have doubled in longitude."""
    middle, times = abs(south + (1 << bits - 1)), 0
    while bits + times < _WIDEST_BITS and middle > _DOUBLING[times]:
        times += 1
    return times


@lean_kernel
def _find_spans(lat: Floats, lon: Floats, groups: Ints, bits: int, slots: Ints, table: Ints) -> int:
    """Widen the span that each position's hash points to, or start another. A collision only repeats a row."""
    found = 0
    for index in range(len(lat)):
        south = min(int(np.floor(lat[index] * (1 / _UNIT))), _POLE - 1) >> bits << bits
        wide = bits + _doublings(south, bits)
        west = (((int(np.floor(lon[index] * (1 / _UNIT))) + _HALF) & (_TURN - 1)) - _HALF) >> wide << wide
        group, east = groups[index], west + (1 << wide)
        slot = (group * 40_503 + 2 * (south >> bits) + (west < 0)) & (len(slots) - 1)
        row = slots[slot]
        if row >= 0 and table[row, 0] == group and table[row, 1] == south:
            table[row, 2], table[row, 3] = min(table[row, 2], west), max(table[row, 3], east)
        else:
            table[found, 0], table[found, 1], table[found, 2], table[found, 3] = group, south, west, east
            slots[slot] = found
            found += 1
    return found


@lean_kernel
def _draw(
    starts: Ints,
    south: Ints,
    west: Ints,
    east: Ints,
    bits: int,
    margin_bits: int,
    points: Ints,
    hull: Floats,
    rings: Floats,
    area_m2: Floats,
) -> None:
    """Draw each group's ring. One that touches a pole, or spans half of all longitudes, is a band around the Earth."""
    for group in range(len(rings)):
        rows = slice(starts[group], starts[group + 1])
        count, width = _list_corners(south[rows], west[rows], east[rows], bits, margin_bits, points)
        low, high = max(points[0, 0], -_POLE), min(points[count - 1, 0], _POLE)
        if width >= _HALF or low == -_POLE or high == _POLE:
            count = 10
            for step in range(5):
                hull[step, 0], hull[step, 1] = low, step * _POLE - _HALF
                hull[5 + step, 0], hull[5 + step, 1] = high, _HALF - step * _POLE
        else:
            count = _drop_edges(hull, _convex_hull(points, count, hull))
        area_m2[group] = _area_m2(hull, count)
        for corner in range(CORNERS):
            y, x = hull[min(corner, count - 1), 0], hull[min(corner, count - 1), 1]
            rings[group, corner, 0] = y * _UNIT
            rings[group, corner, 1] = (x - _TURN if x > _HALF else x + _TURN if x < -_HALF else x) * _UNIT


@called_part
def _list_corners(south: Ints, west: Ints, east: Ints, bits: int, margin_bits: int, points: Ints) -> tuple[int, int]:
    """List the (y, x) corners of each row with its margin, in order. Returns their number and their width.

    The western hemisphere is moved a turn east if that makes the group narrower, as it does at the antimeridian.
    """
    least, most, least_moved, most_moved = 2 * _TURN, -_TURN, 2 * _TURN, -_TURN
    for span in range(len(south)):
        moved = _TURN * (west[span] < 0)
        least, most = min(least, west[span]), max(most, east[span])
        least_moved, most_moved = min(least_moved, west[span] + moved), max(most_moved, east[span] + moved)
    turn = _TURN * (most_moved - least_moved < most - least)
    count, left, right, leftmost, rightmost = 0, 2 * _TURN, -_TURN, 2 * _TURN, -_TURN
    for span in range(len(south)):
        moved, margin = turn * (west[span] < 0), 1 << margin_bits + _doublings(south[span], bits)
        left, right = min(left, west[span] + moved - margin), max(right, east[span] + moved + margin)
        if span + 1 < len(south) and south[span + 1] == south[span]:
            continue
        for corner in range(4):
            y = south[span] + (-(1 << margin_bits) if corner < 2 else (1 << bits) + (1 << margin_bits))
            x, at = right if corner & 1 else left, count
            while at and (points[at - 1, 0] > y or (points[at - 1, 0] == y and points[at - 1, 1] > x)):
                points[at, 0], points[at, 1] = points[at - 1, 0], points[at - 1, 1]
                at -= 1
            points[at, 0], points[at, 1] = y, x
            count += 1
        leftmost, rightmost, left, right = min(leftmost, left), max(rightmost, right), 2 * _TURN, -_TURN
    return count, rightmost - leftmost


@called_part
def _convex_hull(points: Ints, count: int, hull: Floats) -> int:
    """Andrew's monotone chain, up the east side and down the west. The products are whole and small, so exact."""
    size, floor = 0, 1
    for step in range(2 * count - 1):
        index = step if step < count else 2 * count - 2 - step
        floor = size if step == count else floor
        y, x = points[index, 0], points[index, 1]
        while size > floor:
            from_y, from_x = hull[size - 2, 0], hull[size - 2, 1]
            if (hull[size - 1, 1] - from_x) * (y - from_y) > (hull[size - 1, 0] - from_y) * (x - from_x):
                break
            size -= 1
        hull[size, 0], hull[size, 1] = y, x
        size += 1
    return size - 1


@called_part
def _drop_edges(hull: Floats, count: int) -> int:
    """Bring a hull down to CORNERS, each time extending the two neighbours of the edge where that adds least area.

    The corners are then rounded to the lattice, which takes at most half of the margin.
    """
    while count > CORNERS:
        best, least, best_y, best_x = 0, np.inf, 0.0, 0.0
        for edge in range(count):
            before, end, after = (edge - 1) % count, (edge + 1) % count, (edge + 2) % count
            in_y, in_x = hull[edge, 0] - hull[before, 0], hull[edge, 1] - hull[before, 1]
            along_y, along_x = hull[end, 0] - hull[edge, 0], hull[end, 1] - hull[edge, 1]
            out_y, out_x = hull[after, 0] - hull[end, 0], hull[after, 1] - hull[end, 1]
            turn = in_x * out_y - in_y * out_x
            if turn > 0:
                reach = (along_x * out_y - along_y * out_x) / turn
                added = reach * (in_x * along_y - in_y * along_x)
                if added < least:
                    best, least = edge, added
                    best_y, best_x = hull[edge, 0] + reach * in_y, hull[edge, 1] + reach * in_x
        hull[(best + 1) % count, 0], hull[(best + 1) % count, 1] = best_y, best_x
        count -= 1
        for corner in range(best, count):
            hull[corner, 0], hull[corner, 1] = hull[corner + 1, 0], hull[corner + 1, 1]
    for corner in range(count):
        hull[corner, 0], hull[corner, 1] = np.floor(hull[corner, 0] + 0.5), np.floor(hull[corner, 1] + 0.5)
    return count


@called_part
def _area_m2(hull: Floats, count: int) -> float:
    """The area on the sphere: the integral of the sine of the latitude around the ring, by Simpson's rule."""
    total = 0.0
    for corner in range(count):
        end, sines = (corner + 1) % count, 0.0
        for step in range(3):
            lat = (hull[corner, 0] + (hull[end, 0] - hull[corner, 0]) * step / 2) * _UNIT
            sines += unit_vector(min(max(lat, -90.0), 90.0), 0.0)[2] * (4 if step == 1 else 1)
        total += sines / 6 * (hull[corner, 1] - hull[end, 1])
    return total * _UNIT * METRES_PER_DEGREE * EARTH_RADIUS_M
