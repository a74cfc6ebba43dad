"""Discs on the sphere, and which of them touch."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dense.core.arrays import Columns, Floats, Ints
from dense.core.compiled import called_part, inlined_part, lean_kernel, variable
from dense.core.sorted_keys import first_from
from dense.core.sphere import unit_vector
from dense.core.units import EARTH_RADIUS_M


@dataclass(frozen=True, eq=False)
class Discs(Columns):
    """Rough footprints: a centre in metres from the Earth's, and a radius."""

    centre_m: Annotated[Floats, 3]
    radius_m: Floats

    @classmethod
    def of(cls, *, lat: Floats, lon: Floats, radius_m: Floats) -> "Discs":
        centre_m = np.empty((len(lat), 3))
        _place(lat, lon, centre_m)
        return cls(centre_m, radius_m)

    def touching(self, others: "Discs") -> tuple[Ints, Ints]:
        """Each pair of one of these and one of the others that overlap, as their rows."""
        both = *self._south_to_north(), *others._south_to_north()
        pairs = np.empty((2, 4 * len(self.radius_m)), np.int64)
        while (found := _find_pairs(*both, pairs)) > pairs.shape[1]:
            pairs = np.empty((2, found), np.int64)
        return pairs[0, :found], pairs[1, :found]

    def _south_to_north(self) -> tuple["Discs", Ints, Floats]:
        north_m = self.centre_m[:, 2]
        order = north_m.argsort()
        return self.arrays, order, north_m[order]


@inlined_part
def apart_m(centres_m: Floats, row: int, others_m: Floats, other: int) -> float:
    """The distance between two centres."""
    x, y = centres_m[row, 0] - others_m[other, 0], centres_m[row, 1] - others_m[other, 1]
    z = centres_m[row, 2] - others_m[other, 2]
    return math.sqrt(x * x + y * y + z * z)


@lean_kernel
def _place(lat: Floats, lon: Floats, centre_m: Floats) -> None:
    for row in range(len(lat)):
        x, y, z = unit_vector(lat[row], lon[row])
        centre_m[row, 0], centre_m[row, 1], centre_m[row, 2] = (
            x * EARTH_RADIUS_M,
            y * EARTH_RADIUS_M,
            z * EARTH_RADIUS_M,
        )


@lean_kernel
def _find_pairs(
    these: Discs, order: Ints, north_m: Floats, those: Discs, their_order: Ints, their_north_m: Floats, pairs: Ints
) -> int:
    """Count the overlapping pairs, and list as many as fit."""
    found = _sweep(these, those, their_order, their_north_m, variable(0), pairs, variable(0))
    return _sweep(those, these, order, north_m, variable(1), pairs, found)


@called_part
def _sweep(discs: Discs, others: Discs, order: Ints, north_m: Floats, side: int, pairs: Ints, found: int) -> int:
    """Add the pairs whose larger disc is one of `discs`, so that a few huge ones slow no other's search.

    `discs` go on one `side` of the pairs, and equal discs are left to side 0.
    """
    for row in range(len(discs.radius_m)):
        radius_m = discs.radius_m[row]
        for at in range(first_from(north_m, discs.centre_m[row, 2] - 2 * radius_m), len(order)):
            if north_m[at] > discs.centre_m[row, 2] + 2 * radius_m:
                break
            other_m = others.radius_m[order[at]]
            is_smaller = other_m < radius_m or (other_m == radius_m and side == 0)
            if is_smaller and apart_m(discs.centre_m, row, others.centre_m, order[at]) < radius_m + other_m:
                if found < pairs.shape[1]:
                    pairs[side, found], pairs[1 - side, found] = row, order[at]
                found += 1
    return found
