"""Points on the sphere: unit vectors, distances, centres and local maps.

Functions of one point serve kernels, and the others take columns. Angles are in degrees.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from dense.core.arrays import Floats, Ints
from dense.core.compiled import inline, kernel, lean_kernel, vectorisable
from dense.core.units import EARTH_RADIUS_M

RADIANS = math.pi / 180
FIXED_ONE = 2.0**36  # steps of 0.1 mm, which leaves room to add 134 million vectors

# Taylor's series in the square of the angle, highest term first. Within 90° it is exact to the last bit or two.
_SINE = np.array([(-1) ** term / math.factorial(2 * term + 1) for term in range(10, -1, -1)])


@vectorisable
def _sine(degrees: float) -> float:
    """The sine within ±90°. Unlike the system's, it vectorises and gives the same bits on every machine."""
    angle = degrees * RADIANS
    square, total = angle * angle, 0.0
    for term in range(len(_SINE)):
        total = total * square + _SINE[term]
    return total * angle


@vectorisable
def unit_vector(lat: float, lon: float) -> tuple[float, float, float]:
    """The (x, y, z) of a position, whose latitude must be within ±90° and longitude within ±180°."""
    across, abs_lon = _sine(90.0 - abs(lat)), abs(lon)
    return across * _sine(90.0 - abs_lon), across * _sine(math.copysign(min(abs_lon, 180.0 - abs_lon), lon)), _sine(lat)


@inline
def arc_m(chord: float) -> float:
    """The great-circle distance between unit vectors that lie `chord` apart."""
    return 2 * EARTH_RADIUS_M * math.asin(min(chord / 2, 1.0))


@inline
def fixed_point(component: float) -> int:
    """A unit vector's component as an integer, so that sums do not depend on their order."""
    return math.floor(component * FIXED_ONE + 0.5)


def chord(distance_m: float) -> float:
    """The straight distance between the unit vectors of points that lie `distance_m` apart."""
    return 2 * math.sin(min(distance_m / EARTH_RADIUS_M, math.pi) / 2)


def unit_vectors(*, lat: ArrayLike, lon: ArrayLike) -> Floats:
    """The coordinates' shape, with a last axis of (x, y, z)."""
    north, east = np.radians(np.asarray(lat, np.float64)), np.radians(np.asarray(lon, np.float64))
    across = np.cos(north)
    return np.stack(np.broadcast_arrays(across * np.cos(east), across * np.sin(east), np.sin(north)), axis=-1)


def directions(vectors: Floats | Ints) -> tuple[Floats, Floats]:
    """The latitude and longitude at which vectors of any length point. Given `vector_sums`, these are the centres."""
    lat, lon = np.empty(vectors.shape[:-1]), np.empty(vectors.shape[:-1])
    _point(vectors.astype(np.float64, "C").reshape(-1, 3), lat.reshape(-1), lon.reshape(-1))
    return lat[()], lon[()]


@lean_kernel
def _point(vectors: Floats, lat: Floats, lon: Floats) -> None:
    for row in range(len(vectors)):
        x, y, z = vectors[row, 0], vectors[row, 1], vectors[row, 2]
        lat[row], lon[row] = math.degrees(math.atan2(z, math.hypot(x, y))), math.degrees(math.atan2(y, x))


def distance_m(*, lat: ArrayLike, lon: ArrayLike, to_lat: ArrayLike, to_lon: ArrayLike) -> Floats:
    """Great-circle distances. The arguments broadcast."""
    here, there = unit_vectors(lat=lat, lon=lon), unit_vectors(lat=to_lat, lon=to_lon)
    half: Floats = np.arctan2(np.linalg.norm(here - there, axis=-1), np.linalg.norm(here + there, axis=-1))
    return 2 * EARTH_RADIUS_M * half


def vector_sums(*, lat: Floats, lon: Floats, labels: Ints, count: int) -> Ints:
    """(count, 3) fixed-point sums of each label's unit vectors, skipping negative labels.

    They do not depend on the order of the rows, and the sums of several regions may be added.
    """
    if not len(lat) == len(lon) == len(labels) or (len(labels) and labels.max() >= count):
        raise ValueError("Every position needs one label, below `count`")
    sums = np.zeros((count, 3), np.int64)
    _add_vectors(exact_vectors(lat, lon), labels, sums)
    return sums


@kernel
def exact_vectors(lat: Floats, lon: Floats) -> Floats:
    """`unit_vector` for columns, with a row per axis. A loop of its own vectorises."""
    vectors = np.empty((3, len(lat)))
    xs, ys, zs = vectors[0], vectors[1], vectors[2]
    for row in range(len(lat)):
        xs[row], ys[row], zs[row] = unit_vector(lat[row], lon[row])
    return vectors


@kernel
def _add_vectors(vectors: Floats, labels: Ints, sums: Ints) -> None:
    for row in range(len(labels)):
        for axis in range(3 if labels[row] >= 0 else 0):
            sums[labels[row], axis] += fixed_point(vectors[axis, row])


@kernel
def tangent_axes(lat: float, lon: float) -> tuple[float, float, float, float, float]:
    """The unit vectors that point east (x and y; its z is 0) and north (x, y and z) at a place."""
    cos_lon, sin_lon, _ = unit_vector(0.0, lon)
    cos_lat, _, sin_lat = unit_vector(lat, 0.0)
    return -sin_lon, cos_lon, -sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat


@inline
def on_tangent(axes: tuple[float, float, float, float, float], lat: float, lon: float) -> tuple[float, float]:
    """`project` for one point, given its origin's `tangent_axes`."""
    x, y, z = unit_vector(lat, lon)
    return (x * axes[0] + y * axes[1]) * EARTH_RADIUS_M, (x * axes[2] + y * axes[3] + z * axes[4]) * EARTH_RADIUS_M


@lean_kernel
def project_about_first(lat: Floats, lon: Floats, places_m: Floats) -> None:
    """`project` columns about their first position, into rows of (east, north)."""
    axes = tangent_axes(lat[0], lon[0])
    for row in range(len(lat)):
        places_m[row, 0], places_m[row, 1] = on_tangent(axes, lat[row], lon[row])


def project(*, lat: ArrayLike, lon: ArrayLike, origin_lat: ArrayLike, origin_lon: ArrayLike) -> tuple[Floats, Floats]:
    """Metres east and north on the plane that touches the sphere at the origin. The arguments broadcast.

    Points drop straight onto the plane, so lengths are right to 0.01% within 90 km, at the poles and the antimeridian
    too. The far half of the sphere folds onto the near one.
    """
    vectors = unit_vectors(lat=lat, lon=lon) * EARTH_RADIUS_M
    east, north, _ = _frame(origin_lat, origin_lon)
    return np.vecdot(vectors, east), np.vecdot(vectors, north)


def unproject(
    *, east_m: ArrayLike, north_m: ArrayLike, origin_lat: ArrayLike, origin_lon: ArrayLike
) -> tuple[Floats, Floats]:
    """The latitude and longitude that `project` puts at these places."""
    x, y = (np.asarray(metres, np.float64)[..., None] / EARTH_RADIUS_M for metres in (east_m, north_m))
    east, north, up = _frame(origin_lat, origin_lon)
    return directions(x * east + y * north + np.sqrt(np.maximum(1 - x * x - y * y, 0)) * up)


def _frame(lat: ArrayLike, lon: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """The unit vectors that point east, north and up."""
    return (
        unit_vectors(lat=0, lon=np.add(lon, 90)),
        unit_vectors(lat=np.add(lat, 90), lon=lon),
        unit_vectors(lat=lat, lon=lon),
    )
