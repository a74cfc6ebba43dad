"""Checking what callers pass, and shaping it for the kernels."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dense.core.arrays import Floats
from dense.core.errors import InputError
from dense.core.units import on_earth

MOST_POINTS = 2**25  # places are 32-bit, and a grid's keys must tell this many bands and columns apart
LONGEST = 1e150


def positions(lat: ArrayLike, lon: ArrayLike) -> tuple[Floats, Floats]:
    """Two equally long columns of degrees that lie on the globe."""
    north, east = _column(lat, "lat"), _column(lon, "lon")
    if len(north) != len(east):
        raise InputError(f"lat has {len(north):,} values and lon has {len(east):,}. Give one of each per device.")
    if len(north) and not (north.min() >= -90 and north.max() <= 90 and east.min() >= -180 and east.max() <= 180):
        raise InputError(_off_the_globe(north, east))
    return north, east


def _off_the_globe(lat: Floats, lon: Floats) -> str:
    bad = ~on_earth(lat, lon)
    row = int(bad.argmax())
    where = f"Row {row} has lat={lat[row]:g}, lon={lon[row]:g} ({bad.sum():,} of {len(bad):,} rows are off the globe)."
    if np.isnan(lat[row]) or np.isnan(lon[row]):
        return f"{where} Leave out rows that have no position."
    if np.count_nonzero(~on_earth(lon, lat)) < bad.sum():
        return f"{where} Latitude and longitude look swapped: exchange lat= and lon=."
    return f"{where} Give degrees, with lat within ±90 and lon within ±180. For plane coordinates use dense.DBSCAN."


def plane_columns(table: ArrayLike) -> tuple[Floats, Floats]:
    """The columns of an (n, 2) table of finite numbers. An (n, 1) table lies on a line."""
    values = _numbers(table, "X")
    if values.ndim != 2 or values.shape[1] not in (1, 2):
        raise InputError(f"X has the shape {values.shape}. Give one row per point and two columns: (n, 2).")
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).all(axis=1).argmin())
        raise InputError(f"Row {row} of X is {values[row].tolist()}. Leave out rows that are not finite.")
    return _column(values[:, 0], "X"), _column(values[:, 1], "X") if values.shape[1] == 2 else np.zeros(len(values))


def _numbers(values: ArrayLike, name: str) -> Floats:
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None


def _column(values: ArrayLike, name: str) -> Floats:
    column = np.atleast_1d(_numbers(values, name))
    if column.ndim != 1:
        raise InputError(f"{name} has the shape {column.shape}. Give one value per device.")
    if len(column) > MOST_POINTS:
        raise InputError(f"{name} has {len(column):,} values. One call clusters at most {MOST_POINTS:,}.")
    flags = column.flags  # a read-only or strided column would compile every kernel again
    return column if flags.c_contiguous and flags.writeable and flags.aligned else column.copy()


def whole_number(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    try:
        if not isinstance(value, bool) and least <= operator.index(value) <= most:
            return operator.index(value)
    except TypeError:
        pass
    bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
    raise InputError(f"{name} is {value!r}. Give a whole number {bounds}.")


def plane_length(value: Any, name: str) -> float:
    """A length whose square is still a positive, finite number."""
    if isinstance(value, int | float | np.integer | np.floating) and 1 / LONGEST <= float(value) <= LONGEST:
        return float(value)
    raise InputError(
        f"{name} is {value!r}. Give a positive number in the units of X. For latitude and longitude use dense.cluster."
    )
