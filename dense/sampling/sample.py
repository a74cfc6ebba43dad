"""`dense.sample`: the few devices whose readings stand for everyone's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dense.core.arrays import Columns, Floats, Ints
from dense.core.errors import InputError
from dense.core.units import Budget, Radius, on_earth
from dense.sampling.design import Method, parse_method, quotas
from dense.sampling.groups import Candidates, choose


@dataclass(frozen=True, eq=False)
class Sample(Columns):
    """The chosen devices and their weights."""

    indices: Ints  # rising rows of the input
    weights: Floats  # how many devices each stands for


def sample(
    *,
    lat: ArrayLike,
    lon: ArrayLike,
    k: int | str,
    labels: ArrayLike | None = None,
    method: Method = "balanced",
    speed: ArrayLike | None = None,
    preference: ArrayLike | None = None,
    eps: str | None = None,
) -> Sample:
    """Choose at most `k` representatives among the clusters, in proportion to their sizes.

    Args:
        k: A count, or a share of the clustered devices such as "10%".
        labels: Each device's cluster; negative for noise, which is never chosen. One cluster if left out.
        method: `balanced` matches each cluster's centre, spread and mean speed, `uniform` draws at random, and `kde`
            is the DENSE paper's Algorithm 2. Except with `kde`, a cluster's weights add up to its size.
        speed: In m/s, NaN where unknown. Used by `balanced`.
        preference: 0 for a device that cannot be asked; it still counts in the weights. Among similar devices,
            `balanced` keeps to those with at least two thirds of the best preference.
        eps: The clustering radius, from which `kde` derives how far a device represents others. If left out, the
            cluster's root mean square radius.

    The same rows give the same choice in any order, except among rows that are identical.
    """
    method, budget = parse_method(method), Budget.parse(k)
    eps_m = None if eps is None else Radius.parse(eps).reach_m
    lat = _column("lat", lat, None, 0)
    lon, labels = _column("lon", lon, len(lat), 0), _labels(labels, len(lat))
    speed, preference = _column("speed", speed, len(lat), np.nan), _column("preference", preference, len(lat), 1)
    rows = np.flatnonzero(labels >= 0)
    members = Candidates(labels, np.arange(len(lat)), lat, lon, speed, preference)
    members = members if len(rows) == len(lat) else members.take(rows)
    _check(members)

    group = _number_by_place(members)
    sizes, askable = np.bincount(group), np.bincount(group, members.preference > 0).astype(np.int64)
    quota = quotas(budget.k(len(rows)), sizes=sizes, askable=askable)
    picks = choose(replace(members, group=group), quota, method, eps_m=eps_m)
    return Sample(rows[picks.row], picks.weight).take(np.argsort(picks.row))


def _column(name: str, values: ArrayLike | None, length: int | None, default: float) -> Floats:
    if values is None and length is not None:
        return np.full(length, default, np.float64)
    try:
        column = np.require(values, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers.") from None
    _check_shape(name, column, length)
    return column


def _check_shape(name: str, column: NDArray[Any], length: int | None) -> None:
    if column.ndim != 1 or length not in (None, len(column)):
        wanted = "one value per device" if length is None else f"{length} values, like lat"
        raise InputError(f"{name} has the shape {column.shape}. Give {wanted}.")


def _labels(values: ArrayLike | None, length: int) -> Ints:
    labels = np.zeros(length, np.int64) if values is None else np.asarray(values)
    _check_shape("labels", labels, length)
    if labels.dtype.kind not in "iu" and not (labels.dtype.kind == "f" and np.all(np.modf(labels)[0] == 0)):
        raise InputError("labels must be whole numbers, with -1 for noise, as dense.cluster returns them.")
    return labels.astype(np.int64, copy=False)


def _check(members: Candidates) -> None:
    placed = on_earth(members.lat, members.lon)
    if not placed.all():
        bad = members.take(~placed)
        hint = "Are lat and lon swapped?" if abs(bad.lat[0]) > 90 >= abs(bad.lon[0]) else "Give it the label -1."
        raise InputError(f"Row {bad.device[0]} is at lat {bad.lat[0]}, lon {bad.lon[0]}, which is no position. {hint}")
    if not np.all((members.preference >= 0) & np.isfinite(members.preference)):
        raise InputError("preference must be a finite number for every device: 0 if it cannot be asked, else positive.")


def _number_by_place(members: Candidates) -> Ints:
    """Number the clusters by where they are, so that a tie for the budget does not depend on their labels."""
    labels = members.group
    if labels.max(initial=0) > len(labels):
        labels = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(labels)
    north, east = np.full((2, len(sizes)), -np.inf)
    np.maximum.at(north, labels, members.lat)
    np.maximum.at(east, labels, members.lon)
    return np.argsort(np.lexsort((east, north, sizes == 0)))[labels]
