"""A gathering's extreme members, which tell the tracker how far it reaches. They are among those of its parts."""

import math

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import kernel, lean_kernel
from dense.core.sphere import exact_vectors, on_tangent, tangent_axes


def _spiral(count: int) -> Floats:
    """Directions spread evenly over half the sphere, and their opposites."""
    height, angle = (np.arange(count) + 0.5) / count, np.arange(count) * math.pi * (3 - math.sqrt(5))
    half = np.column_stack([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height])
    return np.vstack([half, -half]).round(6)


# Directions are fixed in space, so they need no common origin, and serve the poles and the antimeridian too. Along the
# first, all points tie, so its extreme is the greatest (lat, lon).
_X, _Y, _Z = np.ascontiguousarray(np.vstack([np.zeros(3), _spiral(12)]).T)
EXTREMES = len(_X)


def find_extremes(lat: Floats, lon: Floats, vectors: Floats, groups: Ints, extremes: Floats) -> None:
    """Fill in each group's furthest (lat, lon) in each direction, given the unit vectors too. No group may be empty."""
    furthest, holders = np.empty(extremes.shape[:2]), np.zeros(extremes.shape[:2], np.int64)
    furthest[:] = -np.inf
    _find_extremes(lat, lon, vectors, groups, furthest, holders, extremes)


def merge_extremes(extremes: Floats, groups: Ints, count: int) -> Floats:
    """The extremes of each group of parts."""
    lat, lon, merged = extremes[..., 0].flatten(), extremes[..., 1].flatten(), np.empty((count, EXTREMES, 2))
    find_extremes(lat, lon, exact_vectors(lat, lon), groups.repeat(EXTREMES), merged)
    return merged


@lean_kernel
def _find_extremes(
    lat: Floats, lon: Floats, vectors: Floats, groups: Ints, furthest: Floats, holders: Ints, extremes: Floats
) -> None:
    """Find each group's furthest row each way. A tie goes to the greater (lat, lon), whatever the rows' order."""
    for row in range(len(lat)):
        x, y, z, ties = vectors[0, row], vectors[1, row], vectors[2, row], 0
        reach, holder = furthest[groups[row]], holders[groups[row]]
        for way in range(EXTREMES):  # with no branch this vectorises
            along = x * _X[way] + y * _Y[way] + z * _Z[way]
            ties += along == reach[way]
            holder[way], reach[way] = row if along > reach[way] else holder[way], max(along, reach[way])
        for way in range(EXTREMES if ties > 1 else 1):
            if x * _X[way] + y * _Y[way] + z * _Z[way] == reach[way]:
                held = holder[way]
                holder[way] = row if (lat[row], lon[row]) > (lat[held], lon[held]) else held
    for group in range(len(extremes)):
        for way in range(EXTREMES):
            extremes[group, way, 0], extremes[group, way, 1] = lat[holders[group, way]], lon[holders[group, way]]


@kernel
def reaches_m(extremes: Floats, lat: Floats, lon: Floats) -> tuple[Floats, Floats]:
    """How far each group's extremes reach from its centre (`lat`, `lon`), and from the furthest of them."""
    radius_m, length_m, points = np.zeros(len(lat)), np.zeros(len(lat)), np.empty((EXTREMES, 2))
    for group in range(len(lat)):
        axes, furthest = tangent_axes(lat[group], lon[group]), 0
        for point in range(EXTREMES):
            east, north = on_tangent(axes, extremes[group, point, 0], extremes[group, point, 1])
            points[point, 0], points[point, 1], reach_m = east, north, math.sqrt(east * east + north * north)
            if reach_m > radius_m[group]:
                radius_m[group], furthest = reach_m, point
        for point in range(EXTREMES):
            east, north = points[point, 0] - points[furthest, 0], points[point, 1] - points[furthest, 1]
            length_m[group] = max(length_m[group], math.sqrt(east * east + north * north))
    return radius_m, length_m
