"""A period's clusters and surges, put together from the regions' pieces.

A surge that accounts for a whole cluster is one gathering with it. A surge inside a cluster that would be there
anyway is a gathering of its own, beside that cluster's.
"""

from dataclasses import dataclass

import numpy as np

from dense.arrays import Bools, Floats, Ints
from dense.columns import Columns
from dense.events.outline import merge_extremes, outlines
from dense.events.pieces import IGNORED, ONE_DEVICE, Account, Pieces, add_up, median_ages_s
from dense.geo.sphere import directions

_SMALL_PART = 3
_SWAMPED = 4  # a surge that multiplies a cluster by this accounts for it


@dataclass(frozen=True, eq=False)
class Gatherings(Columns):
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
    outline: Floats
    greatest: Floats  # (rows, 2): the greatest (lat, lon) of a member


@dataclass(frozen=True, eq=False)
class Grouping:
    """Which gathering each cluster and piece is part of, or -1. Clusters' gatherings come before surges'."""

    of_cluster: Ints
    by_cluster: Ints  # for each piece, its cluster's gathering
    by_surge: Ints  # for each piece, its surge's gathering, unless that is its cluster's too
    surges: Ints  # the surges that are gatherings
    count: int

    @property
    def of_piece(self) -> Ints:
        return np.where(self.by_surge >= 0, self.by_surge, self.by_cluster)


def group(pieces: Pieces, surges: int, *, min_points: int, known: bool) -> Grouping:
    """Tables by cluster or surge have one row more, at -1, for the pieces that have none."""
    label, surge = pieces.label, np.maximum(pieces.surge, -1)
    heeded = pieces.surge != IGNORED
    rows = int(label.max(initial=-1)) + 2
    size, total = add_up(label, pieces.size * heeded, rows), add_up(label, pieces.size, rows)
    stands = size >= np.minimum(total, min_points)
    stands[-1] = False
    cause = np.full(rows, -1)
    if surges:
        cause, surge = _weigh_surges(pieces, surge, surges, size, min_points=min_points, known=known)
    plain = stands & (cause < 0)
    kept = np.unique(surge[surge >= 0])
    of_surge = np.full(surges + 1, -1)
    of_surge[kept] = plain.sum() + np.arange(len(kept))
    of_cluster = np.where(plain, np.cumsum(plain) - 1, np.where(stands, of_surge[cause], -1))
    by_cluster = np.where(heeded, of_cluster[label], -1)
    by_surge = np.where(of_surge[surge] == by_cluster, -1, of_surge[surge])
    return Grouping(of_cluster[:-1], by_cluster, by_surge, kept, int(plain.sum()) + len(kept))


def _weigh_surges(
    pieces: Pieces, surge: Ints, surges: int, size: Ints, *, min_points: int, known: bool
) -> tuple[Ints, Ints]:
    """The surge that accounts for each cluster, and the surge that each piece stays in.

    With no routine to go by, a surge counts only as a small part of a cluster.
    """
    label = pieces.label
    inside = np.flatnonzero((label >= 0) & (surge >= 0))
    pairs, pair = np.unique(label[inside] * surges + surge[inside], return_inverse=True)
    hosts, guests = np.divmod(pairs, surges)
    shared = add_up(pair, pieces.size[inside], len(pairs))
    cause = np.full(len(size), -1)
    if known:
        excess = add_up(label[inside], pieces.size[inside] * ONE_DEVICE - pieces.expected[inside], len(size))
        expected = add_up(label, pieces.expected * (pieces.surge != IGNORED), len(size))
        rest = np.minimum(size * ONE_DEVICE - excess, 2 * expected) // ONE_DEVICE
        swamped = rest < np.maximum(min_points, size // _SWAMPED)
        by_share = np.argsort(shared, kind="stable")
        cause[hosts[by_share]] = guests[by_share]
        cause[~swamped | (2 * add_up(hosts, shared, len(size)) < size)] = -1
        surge = np.where(cause[label] >= 0, cause[label], np.where((label < 0) & np.isin(surge, cause), -1, surge))
        surge[pieces.surge == IGNORED] = -1
    else:
        surge = np.where(np.isin(surge, guests[_SMALL_PART * shared > size[hosts]]) | (label < 0), -1, surge)
    enough = add_up(surge, pieces.size, surges + 1) >= min_points
    enough[cause] = True
    return cause, np.where(enough[surge], surge, -1)


def describe(account: Account, grouping: Grouping, surge_scores: Floats, *, known: bool) -> Gatherings:
    pieces, count = account.pieces, grouping.count
    targets = np.concatenate([grouping.by_cluster, grouping.by_surge])
    used = np.flatnonzero(targets >= 0)
    parts, targets = pieces.take(used % max(len(pieces), 1)), targets[used]
    size = add_up(targets, parts.size, count)
    expected = add_up(targets, parts.expected, count) / ONE_DEVICE
    lat, lon = directions(add_up(targets, parts.vectors, count))
    extremes = merge_extremes(parts.extremes, targets, count)
    outline, area_m2, radius_m = outlines(extremes, lat=lat, lon=lon)
    surge = np.arange(count) >= count - len(grouping.surges)
    whole = np.zeros(count + 1, np.bool_)
    whole[grouping.of_cluster] = True
    ages = account.ages.regroup(grouping.by_cluster, grouping.by_surge)
    return Gatherings(
        surge=surge,
        whole=whole[:-1],
        size=size,
        expected=expected if known else np.full(count, np.nan),
        score=_scores(pieces, grouping, surge_scores, known=known),
        lat=lat,
        lon=lon,
        area_m2=area_m2,
        radius_m=radius_m,
        median_fix_age_s=median_ages_s(ages, size),
        outline=outline,
        greatest=extremes[:, 0],
    )


def _scores(pieces: Pieces, grouping: Grouping, surge_scores: Floats, *, known: bool) -> Floats:
    """A gathering scores as its highest block. A crush adds how far it stands above its crowd, so it outranks that."""
    score = np.zeros(grouping.count + 1)
    np.maximum.at(score, grouping.of_piece, pieces.score)
    surges = slice(grouping.count - len(grouping.surges), grouping.count)
    score[surges] = surge_scores[grouping.surges] + (0 if known else score[surges])
    return score[:-1]
