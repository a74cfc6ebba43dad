"""Points and times as users pass them. Every check runs before a model changes."""

import math
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from dense.core.arrays import Floats
from dense.core.compiled import kernel
from dense.core.errors import InputError
from dense.online.rows import MAX_WIDTH

LARGEST = 1e150  # so that squared distances are finite

_MAPPINGS = (dict, Mapping)  # the first is much quicker to test

Names = tuple[Hashable, ...]


def table(given: Any, width: int | None, names: Names | None) -> tuple[Floats, Names | None]:
    """The points of an array or frame, and the names of their columns. A frame's columns are matched by name."""
    if np.iscomplexobj(given) if isinstance(given, np.ndarray) else hasattr(given, "toarray"):
        raise InputError("X must be a dense table of real numbers.")
    try:
        points = np.require(given, np.float64, ("C", "W", "E"))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"X must be a table of numbers, with one row per point: {error}") from None
    if points.shape == (0,):
        return points.reshape(0, width or 1), names
    if points.ndim != 2:
        raise InputError(f"X must have one row per point, but its shape is {points.shape}. For one point, pass [x].")
    if hasattr(given, "columns") and (columns := tuple(given.columns)) != names:
        if names is not None:
            _check_names(columns, names)
            points = np.ascontiguousarray(points[:, [columns.index(name) for name in names]])
        elif len(set(columns)) == len(columns):
            names = columns
    _check_width(points.shape[1], width)
    if _count_unusable(points.ravel()):
        row, column = np.argwhere(~(np.abs(points) < LARGEST))[0]
        raise _unusable(f"Row {row}, column {column} of X", float(points[row, column]))
    return points, names


def point(given: Any, width: int | None, names: Names | None) -> tuple[list[float], Names | None]:
    """The values of a dict or sequence, and their names."""
    try:
        if isinstance(given, _MAPPINGS):
            if names is None:
                names = tuple(given)
            if tuple(given) == names:
                values = list(given.values())
            else:
                _check_names(tuple(given), names)
                values = [given[name] for name in names]
        else:
            values = list(given)
        usable = math.hypot(*values) < LARGEST
    except (TypeError, OverflowError) as error:
        raise InputError(f"x must be a dict or sequence of numbers: {error}") from None
    if len(values) != width:
        _check_width(len(values), width)
    if not usable:
        for name, value in zip(names or range(len(values)), values, strict=True):
            if not abs(value) < LARGEST:
                raise _unusable(f"x[{name!r}]", value)
    return values, names


def times(given: Any, count: int) -> Floats:
    """One time for each of `count` points. Dates become seconds since 1970, in UTC if they have no zone."""
    try:
        stamps = np.asarray(given)
        if stamps.dtype.kind == "M":
            stamps = (stamps - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        elif stamps.dtype.kind == "m":
            stamps = stamps / np.timedelta64(1, "s")
        elif stamps.dtype.kind == "O":
            stamps = np.array([_seconds(stamp) for stamp in stamps.flat]).reshape(stamps.shape)
        seconds = stamps.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"t must hold numbers or datetimes: {error}") from None
    if seconds.shape not in ((), (count,)):
        raise InputError(f"t must be one time, or one for each of the {count} points, not of shape {seconds.shape}.")
    if not (usable := np.abs(seconds) < LARGEST).all():
        raise _unusable(f"Row {usable.argmin()} of t", float(seconds.flat[usable.argmin()]))
    return np.broadcast_to(seconds, count)


def time(given: Any) -> float:
    if isinstance(given, float | int | datetime) and abs(seconds := _seconds(given)) < LARGEST:
        return seconds
    return float(times(given, 1)[0])


@kernel
def _count_unusable(values: Floats) -> int:
    count = 0
    for at in range(len(values)):
        count += not abs(values[at]) < LARGEST
    return count


def _seconds(stamp: Any) -> float:
    if not isinstance(stamp, datetime):
        return float(stamp)
    if stamp != stamp:  # pandas' NaT
        return math.nan
    return (stamp if stamp.tzinfo else stamp.replace(tzinfo=UTC)).timestamp()


def _check_width(found: int, width: int | None) -> None:
    if width is not None and found != width:
        raise InputError(f"The model has learnt points of {width} columns, but these have {found}.")
    if not 1 <= found <= MAX_WIDTH:
        raise InputError(f"Points must have from 1 to {MAX_WIDTH} columns, but these have {found}.")


def _check_names(found: Names, names: Names) -> None:
    if len(found) != len(names) or set(found) != set(names):
        raise InputError(f"The model has learnt the columns {list(names)}, but these are {list(found)}.")


def _unusable(where: str, value: float) -> InputError:
    spelt = "NaN" if math.isnan(value) else f"{value:g}"
    return InputError(f"{where} is {spelt}. Values must be finite, and below {LARGEST:g}: drop or fill it first.")
