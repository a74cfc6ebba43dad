"""How closely the devices of a snapshot stand, measured round an even sample of them."""

import numpy as np
from scipy.spatial import KDTree

from dense.core.arrays import Floats, Ints
from dense.core.fixes import Fixes
from dense.core.sphere import chord, unit_vectors
from dense.core.units import EARTH_RADIUS_M, Radius

_PROBES = 1000


def core_distances_m(crowd: Fixes, min_points: int) -> Floats:
    """The least radius at which each probe is a core. The crowd holds at least `min_points`."""
    tree, probes = _index(crowd, unit_vectors(lat=crowd.lat, lon=crowd.lon), min_points)
    chords: Floats = tree.query(probes, [min_points])[0][:, 0]
    return 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(chords / 2, 1))


def neighbour_counts(crowd: Fixes, eps: Radius) -> Ints:
    """Each probe's neighbours, itself included."""
    points = np.column_stack([crowd.lat, crowd.lon]) if eps.flat else unit_vectors(lat=crowd.lat, lon=crowd.lon)
    tree, probes = _index(crowd, points, len(points) // 20)
    counts: Ints = tree.query_ball_point(probes, eps.value if eps.flat else chord(eps.value), return_length=True)
    return counts


def _index(crowd: Fixes, points: Floats, cost: int) -> tuple[KDTree, Floats]:
    """A tree and its probes, taken from south to north: fewer of them if each is costly."""
    probes = max(_PROBES * 100 // max(cost, 100), 50)
    return KDTree(points, balanced_tree=False), points[np.lexsort((crowd.lon, crowd.lat))[:: 1 + len(points) // probes]]
