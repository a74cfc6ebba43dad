"""A period's clusters and surges, put together from the regions' pieces."""

from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Bools, Columns, Floats, Ints, group_sums
from dense.core.sphere import directions
from dense.events.tracking.grouping import Grouping
from dense.events.tracking.outline import merge_extremes, outlines
from dense.events.tracking.pieces import ONE_DEVICE, Pieces, RegionSummary, median_ages_s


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


def gatherings(account: RegionSummary, grouping: Grouping, *, known: bool) -> Gatherings:
    pieces, count = account.pieces, grouping.count
    targets = np.concatenate([grouping.by_cluster, grouping.by_surge])
    used = np.flatnonzero(targets >= 0)
    parts, targets = pieces.take(used % max(len(pieces), 1)), targets[used]
    size = group_sums(targets, parts.size, count)
    expected = group_sums(targets, parts.expected, count) / ONE_DEVICE
    lat, lon = directions(group_sums(targets, parts.vectors, count))
    extremes = merge_extremes(parts.extremes, targets, count)
    outline, area_m2, radius_m = outlines(extremes, lat=lat, lon=lon)
    surge = np.arange(count) >= count - len(grouping.scores)
    whole = np.zeros(count + 1, np.bool_)
    whole[grouping.of_cluster] = True
    ages = account.ages.regroup(grouping.by_cluster, grouping.by_surge)
    return Gatherings(
        surge=surge,
        whole=whole[:-1],
        size=size,
        expected=expected if known else np.full(count, np.nan),
        score=_scores(pieces, grouping, known=known),
        lat=lat,
        lon=lon,
        area_m2=area_m2,
        radius_m=radius_m,
        median_fix_age_s=median_ages_s(ages, size),
        outline=outline,
        greatest=extremes[:, 0],
    )


def _scores(pieces: Pieces, grouping: Grouping, *, known: bool) -> Floats:
    """A gathering scores as its highest block. A crush adds how far it stands above its crowd, so it outranks that."""
    score = np.zeros(grouping.count + 1)
    np.maximum.at(score, grouping.of_piece, pieces.score)
    surges = slice(grouping.count - len(grouping.scores), grouping.count)
    score[surges] = np.maximum(score[surges], grouping.scores) if known else score[surges] + grouping.scores
    return score[:-1]
