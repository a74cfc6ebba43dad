"""Finding the nearest of many fixed points on the sphere."""

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import kernel
from dense.core.sorted_keys import first_from
from dense.core.sphere import arc_m, unit_vectors


class NearestPoints:
    """One or more points, sorted from south to north so that a search reads only a band of latitude."""

    def __init__(self, *, lat: Floats, lon: Floats) -> None:
        self._rows = np.argsort(lat)
        self._vectors = unit_vectors(lat=lat[self._rows], lon=lon[self._rows])

    def to(self, *, lat: Floats, lon: Floats) -> tuple[Ints, Floats]:
        """The row of the point nearest to each position, and its distance in metres. The first row wins a tie."""
        return _search(self._vectors, self._rows, unit_vectors(lat=lat, lon=lon))


@kernel
def _search(vectors: Floats, rows: Ints, wanted: Floats) -> tuple[Ints, Floats]:
    """Walk north and south from each position, until the difference in height alone exceeds the best chord."""
    found, metres = np.zeros(len(wanted), np.int64), np.empty(len(wanted))
    for index in range(len(wanted)):
        x, y, z = wanted[index, 0], wanted[index, 1], wanted[index, 2]
        north = first_from(vectors[:, 2], z)
        south, best = north - 1, np.inf
        while south >= 0 or north < len(rows):
            if south < 0 or (north < len(rows) and vectors[north, 2] - z < z - vectors[south, 2]):
                at, north = north, north + 1
            else:
                at, south = south, south - 1
            rise = (vectors[at, 2] - z) ** 2
            if rise > best:
                break
            square = (vectors[at, 0] - x) ** 2 + (vectors[at, 1] - y) ** 2 + rise
            if square < best or (square == best and rows[at] < found[index]):
                found[index], best = rows[at], square
        metres[index] = arc_m(np.sqrt(best))
    return found, metres
