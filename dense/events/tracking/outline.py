"""Outlines from extreme points, which merge: a crowd's extremes are among those of its parts."""

import math

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import kernel
from dense.core.sphere import exact_vectors, on_tangent, tangent_axes

CORNERS = 16


def _spiral(count: int) -> Floats:
    """Directions spread evenly over half the sphere, and their opposites."""
    height, angle = (np.arange(count) + 0.5) / count, np.arange(count) * math.pi * (3 - math.sqrt(5))
    half = np.column_stack([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height])
    return np.vstack([half, -half]).round(6)


# Directions are fixed in space, so they need no common origin, and serve the poles and the antimeridian too. Along the
# first, all points tie, so its extreme is the greatest (lat, lon).
_X, _Y, _Z = np.ascontiguousarray(np.vstack([np.zeros(3), _spiral(12)]).T)
_ANGLES = (np.arange(CORNERS) + 0.3) * 2 * math.pi / CORNERS
_EAST, _NORTH = np.cos(_ANGLES).round(6), np.sin(_ANGLES).round(6)
EXTREMES = len(_X)


def extreme_points(*, lat: Floats, lon: Floats, groups: Ints, count: int) -> Floats:
    """(count, EXTREMES, 2): each group's furthest (lat, lon) in each direction. No group may be empty."""
    holders = np.zeros((count, EXTREMES), np.int64)
    _find_extremes(lat, lon, exact_vectors(lat, lon), groups, np.full((count, EXTREMES), -np.inf), holders)
    return np.stack([lat[holders], lon[holders]], axis=-1)


def merge_extremes(extremes: Floats, groups: Ints, count: int) -> Floats:
    lat, lon = extremes[..., 0].flatten(), extremes[..., 1].flatten()
    return extreme_points(lat=lat, lon=lon, groups=np.repeat(groups, EXTREMES), count=count)


def outlines(extremes: Floats, *, lat: Floats, lon: Floats) -> tuple[Floats, Floats, Floats]:
    """Each group's convex ring, its area in m², and how far it reaches from the centre (`lat`, `lon`) in metres."""
    rings, area_m2, radius_m = np.empty((len(lat), CORNERS, 2)), np.empty(len(lat)), np.empty(len(lat))
    _convex_rings(extremes, lat, lon, np.empty((EXTREMES, 2)), rings, area_m2, radius_m)
    return rings, area_m2, radius_m


@kernel
def _find_extremes(lat: Floats, lon: Floats, vectors: Floats, groups: Ints, furthest: Floats, holders: Ints) -> None:
    """Find each group's furthest row each way. A tie goes to the greater (lat, lon), whatever the rows' order."""
    xs, ys, zs = vectors[0], vectors[1], vectors[2]
    for row in range(len(lat)):
        x, y, z, group = xs[row], ys[row], zs[row], groups[row]
        for way in range(EXTREMES):
            along = x * _X[way] + y * _Y[way] + z * _Z[way]
            if along >= furthest[group, way]:
                held = holders[group, way]
                greater = lat[row] > lat[held] or (lat[row] == lat[held] and lon[row] > lon[held])
                if along > furthest[group, way] or greater:
                    furthest[group, way], holders[group, way] = along, row


@kernel
def _convex_rings(
    extremes: Floats, lat: Floats, lon: Floats, flat: Floats, rings: Floats, area_m2: Floats, radius_m: Floats
) -> None:
    """Build each ring anticlockwise from the furthest point each way, and add up its area in triangles."""
    for group in range(len(lat)):
        axes = tangent_axes(lat[group], lon[group])
        for point in range(EXTREMES):
            flat[point, 0], flat[point, 1] = on_tangent(axes, extremes[group, point, 0], extremes[group, point, 1])
        first = 0
        doubled = square = last_east = last_north = 0.0
        for corner in range(CORNERS):
            best, furthest = 0, -np.inf
            for point in range(EXTREMES):
                along = flat[point, 0] * _EAST[corner] + flat[point, 1] * _NORTH[corner]
                if along > furthest:
                    best, furthest = point, along
            first = best if corner == 0 else first
            rings[group, corner, 0], rings[group, corner, 1] = extremes[group, best, 0], extremes[group, best, 1]
            east, north = flat[best, 0] - flat[first, 0], flat[best, 1] - flat[first, 1]
            doubled += last_east * north - last_north * east
            last_east, last_north = east, north
            square = max(square, flat[best, 0] * flat[best, 0] + flat[best, 1] * flat[best, 1])
        area_m2[group], radius_m[group] = max(doubled / 2, 0.0), math.sqrt(square)
