"""A period's gatherings, as what their pieces add up to."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Bools, Columns, Floats, Ints
from dense.core.compiled import inlined_part, lean_kernel
from dense.core.sphere import directions
from dense.events.outline import CORNERS, FINE
from dense.events.published import Pattern
from dense.events.tracking.extremes import merge_extremes, reaches_m
from dense.events.tracking.grouping import Grouping, overlaps
from dense.events.tracking.pieces import BRISK, ONE_DEVICE, Pieces, RegionSummary, find_median_ages

_SLENDER = 4  # a jam is this many times as long as it is wide
_CROWD, _JAM, _PASSING = int(Pattern.CROWD), int(Pattern.JAM), int(Pattern.PASSING)


@dataclass(frozen=True, eq=False)
class Gatherings(Columns):
    """A period's clusters and surges, before they are matched with events."""

    surge: Bools
    whole: Bools  # it is one or more whole clusters
    size: Ints
    expected: Floats
    score: Floats
    lat: Floats
    lon: Floats
    area_m2: Floats
    radius_m: Floats
    median_fix_age_s: Floats
    outline: Annotated[Floats, CORNERS, 2]
    greatest: Annotated[Floats, 2]  # the greatest (lat, lon) of a member
    pattern: NDArray[np.int8]
    mean_speed: Floats
    stands: Bools  # two in three of its members stand still
    holder: Ints  # for a surge inside a cluster, that cluster; else -1


def gatherings(summary: RegionSummary, grouping: Grouping, *, known: bool) -> Gatherings:
    """Describe each gathering. Unless the routine is `known`, nothing is expected of it."""
    pieces, count, maps = summary.pieces, grouping.count, grouping.maps
    now, vectors, speeds = Gatherings.zeros(count), np.zeros((count, 3), np.int64), np.zeros((count, 4), np.int64)
    columns, extremes = now.arrays, pieces.extremes
    _add_up(pieces.arrays, grouping.by_cluster, grouping.by_surge, columns, vectors, speeds)
    if maps:
        targets = np.concatenate(maps)
        (used,) = (targets >= 0).nonzero()
        extremes = merge_extremes(extremes.take(used, axis=0, mode="wrap"), targets[used], count)
    now.lat[:], now.lon[:] = directions(vectors)
    now.outline[:], now.area_m2[:] = FINE.outlines(summary.spans.regroup(*maps), count)
    now.radius_m[:], length_m = reaches_m(extremes, now.lat, now.lon)
    now.greatest[:] = extremes[:, 0]
    find_median_ages(summary.ages.regroup(*maps).arrays, now.size, now.median_fix_age_s)
    _describe(grouping.of_cluster, grouping.scores, speeds, length_m, known, columns)
    if len(maps) > 1:
        clusters, surges, shared = overlaps(pieces, grouping.by_surge)
        most = 2 * shared > now.size[surges]
        now.holder[surges[most]] = clusters[most]
    return now


@lean_kernel
def _add_up(pieces: Pieces, by_cluster: Ints, by_surge: Ints, now: Gatherings, vectors: Ints, speeds: Ints) -> None:
    """Add each piece to its gatherings. Its score counts for its surge alone, if it has one."""
    for piece in range(len(by_cluster)):
        for to in (by_cluster[piece], by_surge[piece]):
            if to < 0:
                continue
            now.size[to] += pieces.size[piece]
            now.expected[to] += pieces.expected[piece] / ONE_DEVICE  # exact, so the order does not matter
            for axis in range(3):
                vectors[to, axis] += pieces.vectors[piece, axis]
            for kind in range(4):
                speeds[to, kind] += pieces.speeds[piece, kind]
            if by_surge[piece] < 0 or to == by_surge[piece]:
                now.score[to] = max(now.score[to], pieces.score[piece])


@lean_kernel
def _describe(of_cluster: Ints, scores: Floats, speeds: Ints, length_m: Floats, known: bool, now: Gatherings) -> None:
    """Fill in what follows from the sums. A crush adds its own score to its crowd's, so that it outranks that."""
    for row in of_cluster:
        if row >= 0:
            now.whole[row] = True
    plains = len(now.size) - len(scores)
    for row in range(len(now.size)):
        now.surge[row], now.holder[row] = row >= plains, -1
        if now.surge[row]:
            own = scores[row - plains]
            now.score[row] = max(now.score[row], own) if known else now.score[row] + own
        if not known:
            now.expected[row] = np.nan
        _describe_movement(now, row, speeds, length_m[row])


@inlined_part
def _describe_movement(now: Gatherings, row: int, speeds: Ints, length_m: float) -> None:
    total, timed, creeping, brisk = speeds[row, 0], speeds[row, 1], speeds[row, 2], speeds[row, 3]
    now.mean_speed[row], now.stands[row] = total / timed / 1000 if timed else np.nan, 3 * creeping < timed
    crawls = not now.stands[row] and now.mean_speed[row] < BRISK
    is_jam = crawls and length_m * length_m >= _SLENDER * now.area_m2[row]
    now.pattern[row] = _PASSING if 2 * brisk > timed else _JAM if is_jam else _CROWD
