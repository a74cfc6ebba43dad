"""The map as quadtree tiles, each with an owner.

A position's code interleaves the bits of its latitude and longitude, so a tile is one run of codes, and a plan is a
sorted list of where the tiles start.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dense.core.arrays import Bools, Floats, Ints
from dense.core.codec import storable
from dense.core.units import METRES_PER_DEGREE

DEPTH = 22  # the smallest tile is about 5 by 10 m
CODES = 4**DEPTH


def codes(*, lat: Floats, lon: Floats) -> Ints:
    return _spread(_step(lat, 90)) << 1 | _spread(_step(lon, 180))


def _step(degrees: Floats, limit: float) -> Ints:
    steps: Ints = np.clip(((degrees + limit) * (2**DEPTH / (2 * limit))).astype(np.int64), 0, 2**DEPTH - 1)
    return steps


def _spread(bits: Ints) -> Ints:
    """Put a zero before each bit."""
    for shift in (16, 8, 4, 2, 1):
        bits = (bits | bits << shift) & (2**64 - 1) // (2**shift + 1)
    return bits


def corners(code: Ints) -> tuple[Floats, Floats]:
    """The latitude and longitude at which each code starts."""
    bit = np.arange(DEPTH)
    north, east = (((code[:, None] >> (2 * bit + odd) & 1) << bit).sum(axis=1) / 2**DEPTH for odd in (1, 0))
    return north * 180 - 90, east * 360 - 180


def _apart(lon: Floats, other: float) -> Floats:
    apart: Floats = np.abs(lon - other)
    return np.where(apart > 180, 360 - apart, apart)


def _sideways(reach: float, lat: Floats) -> Floats:
    """How far in longitude a circle about each latitude extends. Its `reach` is in degrees too."""
    spread = math.sin(math.radians(min(reach, 90))) / np.cos(np.radians(lat))
    return np.where(spread < 1, np.degrees(np.arcsin(np.minimum(spread, 1))), 180)


@storable("regions.Plan")
@dataclass(frozen=True, eq=False)
class Plan:
    """Which region owns each tile of the map."""

    starts: Ints  # each tile's first code, rising from 0
    owners: Ints  # each tile's region

    @classmethod
    def whole(cls, owner: int = 0) -> "Plan":
        return cls(np.zeros(1, np.int64), np.full(1, owner, np.int64))

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts, append=CODES)

    @property
    def sole_owner(self) -> int | None:
        """The region that holds the whole map, if one does."""
        return int(self.owners[0]) if len(self.owners) == 1 or np.ptp(self.owners) == 0 else None

    def tile(self, *, lat: Floats, lon: Floats) -> Ints:
        if len(self.starts) == 1:
            return np.zeros(len(lat), np.int64)
        return self.tile_of(codes(lat=lat, lon=lon))

    def tile_of(self, code: Ints) -> Ints:
        return np.searchsorted(self.starts, code, side="right") - 1

    def owner(self, *, lat: Floats, lon: Floats) -> Ints:
        return self.owners[self.tile(lat=lat, lon=lon)]

    @cached_property
    def bounds(self) -> Floats:
        """West, south, east and north of each tile."""
        south, west = corners(self.starts)
        side = np.sqrt(self.sizes / CODES)
        return np.column_stack([west, south, west + 360 * side, south + 180 * side])

    def split(self, tiles: Ints) -> "Plan":
        """Cut these tiles in four. The quarters keep their owner."""
        quarters = self.starts[tiles, None] + self.sizes[tiles, None] // 4 * np.arange(1, 4)
        starts = np.union1d(self.starts, quarters)
        return Plan(starts, self.owners[self.tile_of(starts)])

    def merged(self) -> "Plan":
        """The same map in the fewest tiles: four quarters with one owner become one tile."""
        sizes, first = self.sizes, np.arange(len(self.starts) - 3)
        quarters = first[:, None] + np.arange(1, 4)
        alike = (sizes[quarters] == sizes[first, None]) & (self.owners[quarters] == self.owners[first, None])
        spare = quarters[alike.all(axis=1) & (self.starts[first] % (4 * sizes[first]) == 0)].ravel()
        return Plan(np.delete(self.starts, spare), np.delete(self.owners, spare)).merged() if len(spare) else self

    def near(self, *, lat: Floats, lon: Floats, reach_m: float, skip: int) -> dict[int, Ints]:
        """For each region but `skip`, rising rows that include all those within `reach_m` of its tiles."""
        if self.sole_owner == skip or not len(lat):
            return {}
        rise = reach_m / METRES_PER_DEGREE * (1 + 1e-9) + 1e-9
        west, south, east, north = self.bounds.T
        middle, half_width = (west + east) / 2, (east - west) / 2
        by_lat = np.argsort(lat)
        lat, lon = lat[by_lat], lon[by_lat]
        first, last = np.searchsorted(lat, [south - rise, north + rise])
        sideways = _sideways(rise, lat)  # by device: by tile, one that touches a pole would reach every longitude
        in_reach = _apart(middle, (lon.min() + lon.max()) / 2) <= half_width + np.ptp(lon) / 2 + sideways.max()
        found: dict[int, Bools] = {}
        for tile in np.flatnonzero((self.owners != skip) & (first < last) & in_reach).tolist():
            band, region = slice(first[tile], last[tile]), int(self.owners[tile])
            if region not in found:
                found[region] = np.zeros(len(lat), np.bool_)
            found[region][band] |= _apart(lon[band], middle[tile]) <= half_width[tile] + sideways[band]
        return {region: np.sort(by_lat[close]) for region, close in sorted(found.items()) if close.any()}
