"""Choosing representatives in many groups at once, whatever the order of the rows."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Columns, Floats, Ints
from dense.core.codec import storable
from dense.core.compiled import inline, kernel
from dense.core.sphere import on_tangent, tangent_axes
from dense.sampling.balanced import balance
from dense.sampling.design import Method
from dense.sampling.kde import densest_first
from dense.sampling.strata import find_stand_ins, stratify

_SPEED_NOISE = 1.0  # m/s: speeds that differ by much less than this say nothing about the devices
_SPEED_SCALE = 0.35  # the spread of speeds, beside a spread of positions of one


@storable("sampling.Candidates")
@dataclass(frozen=True, eq=False)
class Candidates(Columns):
    """The members of the groups to be sampled."""

    group: Ints  # from 0
    device: Ints  # decides only among rows that are otherwise identical
    lat: Floats
    lon: Floats
    speed: Floats  # m/s; NaN if unknown
    preference: Floats  # 0 if the device cannot be asked


@dataclass(frozen=True, eq=False)
class Picks(Columns):
    """Rows of the candidates, by group."""

    row: Ints
    weight: Floats
    stand_in: Ints


def choose(members: Candidates, quota: Ints, method: Method, *, eps_m: float | None, stand_ins: bool = False) -> Picks:
    """Pick `quota[g]` members of each group g, which must have that many who can be asked."""
    shuffled, seeds = _shuffle(members)
    order, starts = np.empty(len(members), np.int64), np.zeros(len(quota) + 1, np.int64)
    np.cumsum(np.bincount(members.group, minlength=len(quota)), out=starts[1:])
    _sort_by_group(shuffled, members.group, starts[:-1].copy(), order)
    points, scale_m = np.empty((len(order), 3)), np.empty(len(quota))
    _project_groups(members.lat[order], members.lon[order], members.speed[order], starts, points, scale_m)
    preference = members.preference[order]

    firsts = np.concatenate([[0], np.cumsum(quota)])
    picks, weights = np.empty(firsts[-1], np.int64), np.empty(firsts[-1])
    if method != "balanced":
        for g in np.flatnonzero(quota):
            own, out = slice(starts[g], starts[g + 1]), slice(firsts[g], firsts[g + 1])
            if method == "kde":
                radius = (1 if eps_m is None else eps_m / scale_m[g]) / (2 * quota[g])
                picks[out], weights[out] = densest_first(points[own, :2], preference[own] > 0, quota[g], radius)
            else:
                random = np.random.default_rng(seeds[order[starts[g]]])
                picks[out] = random.choice(np.flatnonzero(preference[own]), quota[g], replace=False)
                weights[out] = (starts[g + 1] - starts[g]) / quota[g]
    backups = np.empty_like(picks) if stand_ins else picks
    if method == "balanced" or stand_ins:
        _use_strata(points, preference, starts, firsts, method == "balanced", stand_ins, picks, weights, backups)
    offset = np.repeat(starts[:-1], quota)
    return Picks(order[picks + offset], weights, order[backups + offset])


def _shuffle(members: Candidates) -> tuple[Ints, NDArray[np.uint64]]:
    """A random-looking order that depends only on what the rows hold, and the hashes that it sorts."""
    hashes = np.zeros(len(members), np.uint64)
    for column in (members.lat, members.lon, np.fmax(members.speed, -1), members.preference):
        _mix_into(hashes, (column + 0.0).view(np.uint64))  # adding zero turns -0.0 into 0.0
    order = np.argsort(hashes)
    in_order = hashes[order]
    repeats = np.flatnonzero(in_order[1:] == in_order[:-1])
    if len(repeats):
        tied = np.zeros(len(order), np.bool_)
        tied[repeats] = tied[repeats + 1] = True
        order[tied] = order[tied][np.lexsort((members.device[order[tied]], in_order[tied]))]
    return order, hashes


@kernel
def _mix_into(hashes: NDArray[np.uint64], bits: NDArray[np.uint64]) -> None:
    for row in range(len(hashes)):
        mixed = (hashes[row] ^ bits[row]) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        hashes[row] = mixed ^ mixed >> np.uint64(32)


@kernel
def _sort_by_group(rows: Ints, group: Ints, next_free: Ints, order: Ints) -> None:
    for at in range(len(rows)):
        order[next_free[group[rows[at]]]] = rows[at]
        next_free[group[rows[at]]] += 1


@kernel
def _project_groups(lat: Floats, lon: Floats, speed: Floats, starts: Ints, points: Floats, scale_m: Floats) -> None:
    """Give each group columns east, north and speed, centred on zero and scaled by its own spread."""
    for g in range(len(scale_m)):
        start, stop = starts[g], starts[g + 1]
        if start == stop:
            continue
        scale_m[g] = _project(lat[start:stop], lon[start:stop], points[start:stop])
        _standardise(speed[start:stop], points[start:stop])


@inline
def _project(lat: Floats, lon: Floats, points: Floats) -> float:
    """Project onto the plane that touches the sphere at the first member. Return the root mean square radius."""
    axes = tangent_axes(lat[0], lon[0])
    east, north = np.empty(len(lat)), np.empty(len(lat))
    for row in range(len(lat)):  # no sums here, so that the loop vectorises
        east[row], north[row] = on_tangent(axes, lat[row], lon[row])
    x = y = squares = 0.0
    for row in range(len(lat)):
        x, y, squares = x + east[row], y + north[row], squares + east[row] ** 2 + north[row] ** 2
    x, y = x / len(lat), y / len(lat)
    radius = math.sqrt(max(squares / len(lat) - x * x - y * y, 1e-6))
    for row in range(len(lat)):
        points[row, 0], points[row, 1] = (east[row] - x) / radius, (north[row] - y) / radius
    return radius


@inline
def _standardise(speed: Floats, points: Floats) -> None:
    """Write each speed, centred and scaled, to the third column. An unknown speed counts as the mean."""
    known = total = squares = 0.0
    for row in range(len(speed)):
        if math.isfinite(speed[row]):
            known, total, squares = known + 1, total + speed[row], squares + speed[row] ** 2
    mean = total / max(known, 1)
    scale = _SPEED_SCALE / math.sqrt(max(squares / max(known, 1) - mean**2, 0) + _SPEED_NOISE**2)
    for row in range(len(speed)):
        points[row, 2] = (speed[row] - mean) * scale if math.isfinite(speed[row]) else 0


@kernel
def _use_strata(
    points: Floats,
    preference: Floats,
    starts: Ints,
    firsts: Ints,
    pick: bool,
    back_up: bool,
    picks: Ints,
    weights: Floats,
    stand_ins: Ints,
) -> None:
    """Stratify each group, to pick its representatives, to find their stand-ins, or both."""
    for g in range(len(starts) - 1):
        first, last = firsts[g], firsts[g + 1]
        if first == last:
            continue
        own, preferred = points[starts[g] : starts[g + 1]], preference[starts[g] : starts[g + 1]]
        rows, bounds = np.empty(len(own), np.int64), np.empty(last - first + 1, np.int64)
        stratify(own, preferred, last - first, rows, bounds)
        if pick:
            balance(own, preferred, rows, bounds, picks[first:last])
            for s in range(last - first):
                weights[first + s] = bounds[s + 1] - bounds[s]
        if back_up:
            find_stand_ins(own, preferred, rows, bounds, picks[first:last], stand_ins[first:last])
