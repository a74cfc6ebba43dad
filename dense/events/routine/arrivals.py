"""Scoring each block's arrivals against its routine, and finding their surges, as a stage of four rounds.

A snapshot sees who stands still, while people come by vehicles that stop for a minute and leave. So the arrivals of
the last 20 minutes, and of the last hour, are each compared with those of the same time on other days.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from dense.core.arrays import Columns, Floats, Ints
from dense.core.calendar import local_us
from dense.core.codec import storable
from dense.core.compiled import inlined_part, lean_kernel
from dense.core.fixes import Arrivals
from dense.core.units import DAY_US, HOUR_US
from dense.events.grid import BLOCK, excess_score
from dense.events.routine import cell_counts
from dense.events.routine.diary import Diary
from dense.events.routine.fleet import RoutineWeights
from dense.events.routine.surges import SUSTAINED, Calibration, CandidateBlocks, Surges, find_surges, highest_neighbours
from dense.events.routine.tallies import HALF_HOUR_US, HALF_HOURS, MOST_IN_HALF_HOUR, MOST_TALLIES, Calendar, Tallies
from dense.events.settings import Tracking
from dense.events.tracking.discs import Discs
from dense.regions.exchange import Region, Stage

_BURST_US = 20 * 60 * 10**6
_STEP = 2.3  # from a common score to the threshold. Arrivals come in bunches, so it is longer than a crowd's
_LEEWAY = 1.25  # times the usual count: one day is busier than another, however many are counted
_SLACK = 0.8  # of the fewest arrivals that are tallied: added to what is expected in an hour, for those that were not
_FEWEST = 2  # arrivals that are tallied in a block's half hour. Any more would make a busy place look empty
_BURST, _HOUR, _FIRST_HALF_HOUR = range(3)  # the columns of counts


@storable("events.ArrivalState")
@dataclass(frozen=True, eq=False)
class ArrivalState:
    """What the coordinator keeps of the routine of arrivals: up to 7 KB."""

    calendar: Calendar = field(default_factory=Calendar)
    calibration: Calibration = field(default_factory=Calibration)
    open_days: list[int] = field(default_factory=list)  # the local days that the last period's arrivals came from
    crowding: int = 1  # multiplies the fewest arrivals that are tallied, and judged, to keep the diary within its limit


@storable("events.ArrivalCounts")
@dataclass(frozen=True, eq=False)
class ArrivalCounts(Columns):
    """The arrivals in each cell that had any, in order of cell."""

    cell: Ints
    counts: Ints  # in a burst's length, in the hour, and in each half hour that has just ended


@storable("events.ArrivalBlocks")
@dataclass(frozen=True, eq=False)
class ArrivalBlocks(Columns):
    """Blocks whose arrivals score high enough to matter, in order."""

    cell: Ints
    score: Floats
    seen: Ints  # in the hour
    expected: Floats


@storable("events.ArrivalOrders")
@dataclass(frozen=True, eq=False)
class ArrivalOrders:
    """How every region reads and updates its diary in one period."""

    others: Calendar  # the days to judge against, rising; none if nothing is to be judged
    keep: Ints | None  # if the new tallies are to be filed, the days to keep
    min_score: float
    crowding: int


@storable("events.ArrivalSurges")
@dataclass(frozen=True, eq=False)
class ArrivalSurges:
    """A period's surges of arrivals, scored on the scale of standing crowds."""

    surges: Surges = field(default_factory=Surges.none)
    usual_share: Floats = field(default_factory=lambda: np.zeros(0))  # of each one's arrivals
    threshold: float = 0.0  # one that scores less may only continue an event


_NO_SURGES = ArrivalSurges()


def move_diary(region: Region, settings: Tracking, diary: Diary) -> Stage[Diary]:
    """Send each tally to the region that now owns its block."""
    parts = diary.filed, Tallies.concat([Tallies(), *diary.new])
    owners = []
    for part in parts:
        cells, rows = np.unique(part.cell, return_inverse=True)
        lat, lon = settings.arrival_grid.centres(cells)
        owners.append(region.plan.owner(lat=lat, lon=lon)[rows])
    shares = {
        other: [part.take(owner == other) for part, owner in zip(parts, owners, strict=True)]
        for other in {region.index, *np.unique(np.concatenate(owners)).tolist()}
    }
    own = shares.pop(region.index)
    filed, new = zip(own, *(yield from region.exchange(shares)).values(), strict=True)
    return Diary(Tallies.by_cell(list(filed)), [part for part in new if len(part)])


def score_arrivals(
    region: Region,
    settings: Tracking,
    diary: Diary,
    state: ArrivalState,
    arrivals: Arrivals,
    weights: RoutineWeights,
    *,
    ongoing: Callable[[], Discs] | None,
) -> Stage[tuple[Diary, ArrivalState, ArrivalSurges]]:
    """Judge and learn from the arrivals of the last `settings.arrivals_us`. Every region gets all the surges.

    `state`, and the footprints of the `ongoing` surges, are read on the coordinator only. With no `ongoing`, it only
    learns, and finds none.
    """
    grid, end_us = settings.arrival_grid, weights.end_us
    if weights.forget:
        diary, state = Diary(), ArrivalState()
    ended_us = _ended_half_hours(settings, weights)
    half_hours = [local_us(start_us, settings.tz) // HALF_HOUR_US for start_us in ended_us]
    if ongoing is None and not half_hours:
        if region.count == 1 and state.open_days == _open_days(settings, end_us):
            return diary, state, _NO_SURGES
        arrivals = Arrivals.none()
    halos = cell_counts.halos(region, grid, _count(settings, arrivals, end_us, ended_us), BLOCK)
    size = len(diary), diary.tallies_in(half_hours[0] - 1) if half_hours else 0
    asked, sizes = yield from cell_counts.exchange_and_gather(region, halos, size)
    proposed = None
    if region.coordinates:
        state, proposed = _next_orders(settings, state, weights, half_hours, *map(sum, zip(*sizes, strict=True)))
    orders: ArrivalOrders = yield from region.broadcast(proposed)

    near = cell_counts.total(list(asked.values()))
    for column, half_hour in enumerate(half_hours):
        diary.add(_tally(region, settings, near, orders, column, half_hour))
    if orders.keep is not None:
        diary = diary.filing(orders.keep)
    blocks = _judge(region, settings, diary, near, weights, orders)
    reports = yield from region.gather(blocks)
    found = None
    if region.coordinates:
        looks = len(half_hours) if len(orders.others) else 0
        state, found = _surges(settings, state, cell_counts.merge_by_cell(reports), weights, ongoing, looks=looks)
    return diary, state, (yield from region.broadcast(found))


def _ended_half_hours(settings: Tracking, weights: RoutineWeights) -> range:
    """The starts of the half hours that ended in this period, and whose arrivals are all still remembered."""
    since_us = weights.end_us - min(settings.period_us + HALF_HOUR_US - 1, settings.arrivals_us, DAY_US)
    first_us = -(-since_us // HALF_HOUR_US) * HALF_HOUR_US
    return range(first_us, weights.end_us - HALF_HOUR_US + 1 if weights.remember else first_us, HALF_HOUR_US)


def _burst_us(settings: Tracking) -> int:
    return max(_BURST_US, settings.period_us)


def _count(settings: Tracking, arrivals: Arrivals, end_us: int, ended_us: range) -> ArrivalCounts:
    cells, order = settings.arrival_grid.sorted_cells(lat=arrivals.lat, lon=arrivals.lon)
    counts = np.zeros((len(cells), _FIRST_HALF_HOUR + len(ended_us)), np.int64)
    found = _count_runs(cells, order, arrivals.time_us, end_us - _burst_us(settings), end_us, ended_us.start, counts)
    return ArrivalCounts(cells[:found], counts[:found])


@lean_kernel
def _count_runs(
    cells: Ints, order: Ints, time_us: Ints, burst_us: int, end_us: int, ended_us: int, counts: Ints
) -> int:
    """Move the distinct cells to the front, count their arrivals, and return their number."""
    row, last = -1, -1
    for at, arrival in enumerate(order):
        row += cells[at] != last
        cells[row] = last = cells[at]
        counts[row, _BURST] += time_us[arrival] >= burst_us
        counts[row, _HOUR] += time_us[arrival] < end_us
        column = _FIRST_HALF_HOUR + (time_us[arrival] - ended_us) // HALF_HOUR_US
        if _FIRST_HALF_HOUR <= column < counts.shape[1]:
            counts[row, column] += 1
    return row + 1


def _next_orders(
    settings: Tracking,
    state: ArrivalState,
    weights: RoutineWeights,
    half_hours: list[int],
    tallies: int,
    latest: int,
) -> tuple[ArrivalState, ArrivalOrders]:
    """A day is open, and so judged against no other, while any of its arrivals still count.

    The diary holds so many `tallies`, of which the half hour before these added the `latest`.
    """
    threshold, min_score = state.calibration.levels(settings.sensitivity, _STEP)
    min_score = min_score if half_hours else SUSTAINED * threshold  # lower scores matter only to the calibration
    if not weights.remember:
        return state, ArrivalOrders(Calendar(), None, min_score, state.crowding)
    first, last = _open_days(settings, weights.end_us)
    calendar = state.calendar.noting(half_hours, weights.online, settings.tz) if half_hours else state.calendar
    keep, crowding = None, state.crowding
    if state.open_days != [first, last]:
        calendar = calendar.pruned(tallies)
        keep, crowding = calendar.day, max(crowding >> (tallies < MOST_TALLIES // 4), 1)
    if latest > MOST_IN_HALF_HOUR:
        crowding = state.crowding * 2
    rows = sorted((day, row) for row, day in enumerate(calendar.day.tolist()) if not first <= day <= last)
    others = calendar.take(np.array([row for _, row in rows if weights.settled], np.int64))
    state = ArrivalState(calendar, state.calibration, [first, last], crowding)
    return state, ArrivalOrders(others, keep, min_score, crowding)


def _open_days(settings: Tracking, end_us: int) -> list[int]:
    return [local_us(end_us - ago_us, settings.tz) // DAY_US for ago_us in (settings.arrivals_us, 1)]


def _tally(
    region: Region, settings: Tracking, near: ArrivalCounts, orders: ArrivalOrders, number: int, half_hour: int
) -> Tallies:
    """The tallies of this region's blocks, for one of the half hours that have just ended."""
    grid, rows = settings.arrival_grid, np.flatnonzero(near.counts[:, _FIRST_HALF_HOUR + number])
    cells, counts = near.cell[rows], near.counts[rows, _FIRST_HALF_HOUR + number]
    blocks = grid.dilate(cells)
    sums = grid.sums(cells, counts, at=blocks, steps=BLOCK)
    enough = sums >= _FEWEST * orders.crowding
    blocks, sums = blocks[enough], sums[enough]
    tallies = Tallies(blocks, np.full(len(blocks), half_hour, np.int32), sums.astype(np.int32))
    return tallies.take(cell_counts.owned(region, grid, blocks))


def _judge(
    region: Region,
    settings: Tracking,
    diary: Diary,
    near: ArrivalCounts,
    weights: RoutineWeights,
    orders: ArrivalOrders,
) -> ArrivalBlocks:
    """Score this region's blocks that have had `min_points` arrivals in the hour."""
    grid, calendar = settings.arrival_grid, orders.others
    if not (len(near.cell) and len(calendar.day)):
        return ArrivalBlocks.zeros(0)
    cells = near.cell[cell_counts.owned(region, grid, near.cell)]
    in_hour = grid.sums(near.cell, near.counts[:, _HOUR].copy(), at=cells, steps=BLOCK)
    (rows,) = (in_hour >= settings.min_points * orders.crowding).nonzero()
    blocks = ArrivalBlocks(cells[rows], np.empty(len(rows)), in_hour[rows], np.empty(len(rows)))
    in_burst = grid.sums(near.cell, near.counts[:, _BURST].copy(), at=blocks.cell, steps=BLOCK)

    now_us, burst_us = local_us(weights.end_us - 1, settings.tz) + 1, _burst_us(settings)
    slack = _SLACK * _FEWEST * orders.crowding
    others = diary.other_days(calendar, (now_us - burst_us // 2) // DAY_US, settings.tz, slack)
    first, last = (now_us - settings.arrivals_us) // HALF_HOUR_US, (now_us - 1) // HALF_HOUR_US
    usual = others.usual(blocks.cell, range(first - 2, last + 3))
    busy = weights.online / max(others.typical[last % HALF_HOURS], 1)
    _score(usual, in_burst, first * HALF_HOUR_US - now_us, burst_us, settings.arrivals_us, busy, slack, blocks.arrays)
    if len(blocks := blocks.take(blocks.score >= orders.min_score)):
        blocks.score[:] = (blocks.score / others.spread(blocks.cell)).round(3)
        blocks = blocks.take(blocks.score >= orders.min_score)
    return blocks


@lean_kernel
def _score(
    usual: Floats,
    in_burst: Ints,
    first_us: int,
    burst_us: int,
    hour_us: int,
    busy: float,
    slack: float,
    blocks: ArrivalBlocks,
) -> None:
    """Score each block, given what is `usual` in the hour's half hours and in two more on each side.

    A count is no surprise if it is usual half an hour earlier or later, and a daily peak may all come in one burst.
    `busy` is the ratio of the devices online to the usual number, and tolerates more only if it is above 1. The hour's
    evidence counts only while the arrivals go on. Times are counted from now, so the first half hour's is negative.
    """
    burst_h, hour_h, scale = burst_us / HOUR_US, hour_us / HOUR_US, max(busy, 1.0)
    for block in range(len(usual)):
        burst = hour = expected = peak = 0.0
        for at in range(2, usual.shape[1] - 2):
            highest = max(usual[block, at - 1], usual[block, at], usual[block, at + 1])
            start_us = first_us + (at - 2) * HALF_HOUR_US
            burst += highest * _hours_since(start_us, burst_us)
            hour += highest * _hours_since(start_us, hour_us)
            expected += usual[block, at] * _hours_since(start_us, hour_us)
            peak = max(peak, highest) if start_us + HALF_HOUR_US > -burst_us else peak
        least = peak
        for each in usual[block]:
            least = min(least, each)
        tolerated = (burst + (peak - least) * max(1 - burst_h, 0.0)) * scale * _LEEWAY + slack * math.sqrt(burst_h)
        score = excess_score(float(in_burst[block]), tolerated) if in_burst[block] > tolerated else 0.0
        if in_burst[block] > burst * scale + slack:
            tolerated = hour * scale * _LEEWAY + slack * math.sqrt(hour_h)
            score = max(score, excess_score(float(blocks.seen[block]), tolerated))
        blocks.score[block], blocks.expected[block] = score, expected * busy


@inlined_part
def _hours_since(start_us: int, ago_us: int) -> float:
    """How much of a half hour lies between some time ago and now."""
    return max(min(start_us + HALF_HOUR_US, 0) - max(start_us, -ago_us), 0) * (1 / HOUR_US)


def _surges(
    settings: Tracking,
    state: ArrivalState,
    blocks: ArrivalBlocks,
    weights: RoutineWeights,
    ongoing: Callable[[], Discs] | None,
    *,
    looks: int,
) -> tuple[ArrivalState, ArrivalSurges]:
    """Find the surges, and count the peaks towards the threshold if the period ends any half hours: its `looks`."""
    grid, threshold = settings.arrival_grid, state.calibration.levels(settings.sensitivity, _STEP)[0]
    candidates = CandidateBlocks(blocks.cell, blocks.score, np.zeros(len(blocks)))
    if looks:
        peak = highest_neighbours(grid, candidates)
        state = replace(state, calibration=state.calibration.after(candidates, peak, looks / HALF_HOURS))
    if ongoing is None or not (weights.known and np.count_nonzero(high := blocks.score >= SUSTAINED * threshold)):
        return state, _NO_SURGES
    candidates = candidates.take(high)
    discs = ongoing()  # only their middles count, or a wide event would never end, and would swallow its neighbours
    near, about = (Discs(discs.centre_m, np.minimum(discs.radius_m, n * grid.reach_m(BLOCK))) for n in (1, 2))
    surges = find_surges(grid, candidates, highest_neighbours(grid, candidates), threshold, lambda: near)
    if not len(surges.score):
        return state, _NO_SURGES
    surges = surges.joined_within(grid, about)
    of_block, count = surges.of(blocks.cell) + 1, len(surges.score) + 1
    expected, seen = (np.bincount(of_block, column, count)[1:] for column in (blocks.expected, blocks.seen))
    scores = (surges.score * (weights.threshold / threshold)).round(3)
    return state, ArrivalSurges(replace(surges, score=scores), expected / np.maximum(seen, 1), weights.threshold)
