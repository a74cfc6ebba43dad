"""Which of this period's gatherings may continue which open events: those that share members or a place."""

import math
from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Columns, Floats, Ints
from dense.core.compiled import kernel
from dense.core.sphere import exact_vectors
from dense.core.units import EARTH_RADIUS_M


@dataclass(frozen=True, eq=False)
class Discs:
    """Rough footprints: a centre in metres from the Earth's, and a radius."""

    centre_m: Floats
    radius_m: Floats

    @classmethod
    def of(cls, *, lat: Floats, lon: Floats, radius_m: Floats) -> "Discs":
        return cls(np.multiply(exact_vectors(lat, lon).T, EARTH_RADIUS_M, order="C"), radius_m)

    def touching(self, others: "Discs") -> tuple[Ints, Ints]:
        """Pairs of one of these and one of the others that overlap. A pair may come twice."""
        mine, theirs = self._reach(others)
        theirs_too, mine_too = others._reach(self)
        return np.concatenate([mine, mine_too]), np.concatenate([theirs, theirs_too])

    def apart_m(self, rows: Ints, others: "Discs", other_rows: Ints) -> Floats:
        x, y, z = (self.centre_m[rows] - others.centre_m[other_rows]).T
        apart: Floats = np.sqrt(x * x + y * y + z * z)
        return apart

    def _reach(self, others: "Discs") -> tuple[Ints, Ints]:
        """The overlapping pairs whose larger disc is one of these, so that a few huge discs slow no other's search."""
        order = np.argsort(others.centre_m[:, 2])
        centres, radii = others.centre_m[order], others.radius_m[order]
        firsts = np.searchsorted(centres[:, 2], self.centre_m[:, 2] - 2 * self.radius_m)
        pairs = np.empty((2, 4 * len(firsts)), np.int64)
        while (found := _sweep(self.centre_m, self.radius_m, centres, radii, firsts, pairs)) > pairs.shape[1]:
            pairs = np.empty((2, found), np.int64)
        return pairs[0, :found], order[pairs[1, :found]]


@dataclass(frozen=True, eq=False)
class Links(Columns):
    """Pairs of a gathering and an open event that it may continue."""

    new: Ints  # a gathering
    old: Ints  # an open event
    shared: Ints  # members
    apart_m: Floats


@kernel
def match_greedily(new: Ints, old: Ints, news: int, olds: int) -> Ints:
    """Take each pair in turn whose halves are both still free. Returns each new one's partner, or -1."""
    partner, taken = np.full(news, -1), np.zeros(olds, np.int64)
    for link in range(len(new)):
        if partner[new[link]] < 0 and not taken[old[link]]:
            partner[new[link]], taken[old[link]] = old[link], 1
    return partner


@kernel
def _sweep(centres: Floats, radii: Floats, others: Floats, other_radii: Floats, firsts: Ints, pairs: Ints) -> int:
    """Count the overlapping pairs of discs, and list as many as fit. `others` must run from south to north."""
    found = 0
    for row in range(len(radii)):
        for other in range(firsts[row], len(other_radii)):
            z = others[other, 2] - centres[row, 2]
            if z > 2 * radii[row]:
                break
            x, y = others[other, 0] - centres[row, 0], others[other, 1] - centres[row, 1]
            if other_radii[other] <= radii[row] and math.sqrt(x * x + y * y + z * z) < radii[row] + other_radii[other]:
                if found < pairs.shape[1]:
                    pairs[0, found], pairs[1, found] = row, other
                found += 1
    return found
