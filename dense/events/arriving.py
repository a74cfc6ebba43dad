"""Surges of arrivals as gatherings. Their members are the present devices that arrived there, wherever they are now."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dense.core.arrays import Bools, Ints, distinct, find, run_starts
from dense.core.fixes import Arrivals
from dense.events.published import Pattern
from dense.events.routine.arrivals import ArrivalSurges
from dense.events.settings import Tracking
from dense.events.tracking.discs import Discs
from dense.events.tracking.gatherings import Gatherings, gatherings
from dense.events.tracking.grouping import Grouping
from dense.events.tracking.histograms import Histograms
from dense.events.tracking.links import Matching
from dense.events.tracking.pieces import ONE_DEVICE, Members, RegionSummary


def members(
    settings: Tracking, found: ArrivalSurges, arrivals: Arrivals, free: Bools, labels: Ints, tags: Ints
) -> tuple[Arrivals, Members]:
    """Find the latest arrival in any surge of each device that is `free`. That, `labels` and `tags` are by device."""
    surges = found.surges
    cell = find(surges.cell, settings.arrival_grid.cells(lat=arrivals.lat, lon=arrivals.lon))
    (rows,) = (cell >= 0).nonzero()
    rows = rows[free[arrivals.row[rows]]]
    rows = rows[np.lexsort((-arrivals.time_us[rows], arrivals.row[rows]))]
    rows = rows[run_starts(arrivals.row[rows])]
    arrived, surge = arrivals.take(rows), surges.surge[cell[rows]]
    expected = (found.usual_share[surge] * ONE_DEVICE).astype(np.int64)
    device = arrived.row
    return arrived, Members(device, labels[device], surge, tags[device], expected, expected, surges.score[surge])


def add(
    now: Gatherings,
    votes: Histograms,
    summary: RegionSummary,
    found: ArrivalSurges,
    settings: Tracking,
    match: Callable[[Gatherings, Histograms], Matching],
) -> tuple[Gatherings, Histograms, Ints]:
    """Add the surges of arrivals to a period's gatherings and votes. Also returns each piece's gathering, or -1.

    A crowd that both arrives and stays is one gathering: the standing one, with the higher of the two scores. A surge
    under the threshold is left out unless a trial `match` shows that it continues an event.
    """
    surges = distinct(summary.pieces.surge)
    by_surge, no_cluster = find(surges, summary.pieces.surge), np.full(len(summary.pieces), -1)
    grouping = Grouping(no_cluster[:0], no_cluster, by_surge, found.surges.score[surges], len(surges))
    coming = gatherings(summary, grouping, known=True)
    coming.pattern[:], coming.mean_speed[:] = Pattern.ARRIVALS, np.nan
    standing, score = np.flatnonzero(now.surge), now.score.copy()
    centres = Discs.of(lat=coming.lat, lon=coming.lon, radius_m=np.full(len(coming), settings.arrival_grid.reach_m(0)))
    stays, crowd = centres.touching(
        Discs.of(lat=now.lat[standing], lon=now.lon[standing], radius_m=now.radius_m[standing])
    )
    np.maximum.at(score, standing[crowd], coming.score[stays])
    kept = coming.size >= settings.min_points
    kept[stays] = False

    def joined(kept: Bools) -> tuple[Gatherings, Histograms, Ints]:
        of_piece = np.where(kept, len(now) + np.cumsum(kept) - 1, -1)[by_surge]
        both = Gatherings.concat([replace(now, score=score), coming.take(kept)])
        return both, Histograms.concat([votes, summary.votes.regroup(of_piece)]), of_piece

    if (weak := kept & (coming.score < found.threshold)).any():
        born = np.zeros(len(coming), np.bool_)
        born[kept] = match(*joined(kept)[:2]).taken[len(now) :] < 0
        kept &= ~(weak & born)
    return joined(kept)
