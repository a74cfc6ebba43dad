"""One period's step from clusters to events, as a stage that every region runs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dense.arrays import Ints
from dense.events import census, gatherings
from dense.events.contrast import against_surroundings
from dense.events.grid import SURROUNDINGS
from dense.events.period import NO_EVENT, Clusters, Period, Sightings
from dense.events.pieces import ONE_DEVICE, Account, Members, add_up, summarise
from dense.events.settings import Tracking
from dense.events.state import Local, Shared
from dense.events.tracker import tags, track
from dense.fixes import Fixes
from dense.geo.sphere import directions
from dense.regions.exchange import Region, Stage

NO_MARK = -1


@dataclass(frozen=True, eq=False)
class Followed:
    local: Local
    shared: Shared
    marks: Ints
    events: Ints
    kinds: NDArray[np.int8]
    period: Period | None


def follow(
    region: Region,
    settings: Tracking,
    local: Local,
    shared: Shared,
    *,
    end_us: int,
    present: Fixes,
    labels: Ints,
    marks: Ints,
) -> Stage[Followed]:
    grid = settings.grid
    counts, rows = census.count(grid.cells(lat=present.lat, lon=present.lon), labels)
    asked = yield from region.exchange(census.halos(region, grid, counts, SURROUNDINGS))
    near = census.total(list(asked.values()))
    verdicts = against_surroundings(
        grid, near, census.owned(region, grid, near.cell), min_points=settings.min_points, crushes=False
    )
    verdicts = census.collate(list((yield from region.exchange(census.replies(verdicts, asked))).values()))
    row = np.flatnonzero(labels >= 0)
    share = (verdicts.expected / verdicts.devices * ONE_DEVICE).astype(np.int64)
    members = Members(
        row, labels[row], np.full(len(row), -1), marks[row] >> 1, share[rows[row]], verdicts.score[rows[row]]
    )
    mine, piece = summarise(present, members, end_us)
    accounts = yield from region.gather(mine)
    period, answers = None, {}
    if region.coordinates:
        account = Account.join(accounts)
        grouping = gatherings.group(account.pieces, 0, min_points=settings.min_points, known=False)
        now = gatherings.describe(account, grouping, np.zeros(0), known=False)
        tracked = track(
            shared.open, now, gatherings.votes(account, grouping), settings, end_us=end_us, partial=region.partial
        )
        shared, seen, pieces = Shared(tracked.still_open), tracked.seen, account.pieces
        count = len(grouping.of_cluster)
        clusters = Clusters(
            seen.event[grouping.of_cluster],
            add_up(pieces.label, pieces.size, count),
            *directions(add_up(pieces.label, pieces.vectors, count)),
        )
        sightings = Sightings(
            seen.event,
            np.zeros(len(now), np.int8),
            seen.start_us,
            now.size,
            now.expected,
            now.score,
            now.lat,
            now.lon,
            now.area_m2,
            now.median_fix_age_s,
            now.outline,
        )
        period = Period(
            end_us,
            account.online,
            region.partial,
            clusters,
            sightings.take(np.argsort(seen.event)),
            tracked.ended,
            tracked.merges,
            tracked.splits,
        )
        answers = dict(
            enumerate(
                np.split(
                    seen.event[grouping.of_piece], np.cumsum([len(a.pieces) for a in accounts[:-1]], dtype=np.int64)
                )
            )
        )
    events = np.full(len(present), NO_EVENT)
    events[row] = (yield from region.exchange(answers))[0][piece]
    marks = np.where(events >= 0, tags(events) << 1, np.where(marks & 1, NO_MARK, marks | 1))
    return Followed(local, shared, marks, events, np.zeros(len(present), np.int8), period)
