"""Judging each place against its routine, and teaching the routine.

Every step treats a place by itself, so it does not matter which region holds it, or beside which others.
"""

import math

import numpy as np

from dense.core.arrays import Bools, Floats, Ints
from dense.events.grid import BLOCK, SphereGrid
from dense.events.routine.cell_counts import CellCounts, Verdicts, owned
from dense.events.routine.fleet import FADE, HOUR_US, RoutineWeights
from dense.events.routine.places import (
    ALL_DAY,
    BUSIEST,
    EXPECTED,
    LAST_ALONE,
    LAST_SCORE,
    RECENT,
    STRAYING,
    STRIKES,
    STRUCK_HOUR,
    SURGING,
    Memory,
    Places,
)
from dense.events.routine.surges import SUSTAINED, CandidateBlocks
from dense.events.settings import Tracking
from dense.events.significance import excess_score
from dense.regions.exchange import Region

_SLACK = 0.3  # of the admission level: added to what is expected, for the small counts that were never remembered
_RECENT_SHARE = 0.5  # of the last few hours' excess, which is expected to go on
_RECENT_HOURS = 4.0
_POISSON_PRIOR = 10.0  # device-hours of evidence that counts stray as Poisson's do
_REPEATED = 0.93 / math.sqrt(2)  # two periods in a row count for a little less than two independent ones
_LASTING = 3  # strikes
_STRIKE_WINDOW_HOURS = 3
_STRIKE_MEMORY_HOURS = 8 * 24
_MOST_STRAYING = 16.0  # variances that one period of a lasting change may add
_FORGOTTEN = 3  # a place is dropped when its busiest count has faded to the admission level over this


def judge(
    region: Region, places: Places, counts: CellCounts, settings: Tracking, outlook: RoutineWeights
) -> tuple[Places, Verdicts, CandidateBlocks]:
    """Verdicts on the occupied cells that this region owns, and those worth the coordinator's attention."""
    grid = settings.grid
    devices = grid.sums(counts.cell, counts.devices, at=counts.cell, steps=BLOCK)
    places = _age(places, outlook)
    if outlook.remember:
        places.admit(_busy_blocks(region, grid, counts, devices, outlook.admission))
    mine = owned(region, grid, counts.cell)
    cells, devices = counts.cell[mine], devices[mine]
    memory, seen = places.memory, np.empty(len(places), np.float32)
    seen[places.column] = grid.sums(counts.cell, counts.devices, at=places.cell, steps=BLOCK)
    follows_on = outlook.elapsed_us <= settings.period_us
    usual = _read(memory, outlook.read, slice(None))
    recent = memory[RECENT] * np.float32(_recent_kept(outlook.elapsed_us - settings.period_us))
    bar = _bar(memory, seen, usual, recent, outlook)
    alone, score = _scores(memory, seen, bar, follows_on=follows_on, least=outlook.admission)

    busy = np.flatnonzero(2 * devices >= outlook.admission)
    columns = np.full(len(cells), -1)
    columns[busy] = places.columns(cells[busy])
    tolerated = np.maximum(_at(bar * np.sqrt(_dispersion(memory, slice(None))), columns), _SLACK * outlook.admission)
    verdicts = Verdicts(cells, devices, _at(usual, columns), tolerated, _at(score, columns))
    rows = np.flatnonzero((verdicts.score >= outlook.warm) & (devices >= settings.min_points))
    warm = CandidateBlocks(cells[rows], verdicts.score[rows], _at(memory[LAST_SCORE], columns[rows]) * follows_on)

    if outlook.remember:
        memory[RECENT], memory[LAST_ALONE] = recent, alone
        memory[LAST_SCORE] = np.where(seen >= settings.min_points, score, 0)
        _learn(memory, seen, usual=usual, bar=bar, score=score, settings=settings, outlook=outlook)
    return places, verdicts, warm


def _busy_blocks(region: Region, grid: SphereGrid, counts: CellCounts, devices: Ints, least: int) -> Ints:
    """Those of this region, empty cells' too: a block may be busy every day around a building that never is."""
    beside = grid.dilate(counts.cell[devices >= least])
    beside = beside[grid.sums(counts.cell, counts.devices, at=beside, steps=BLOCK) >= least]
    return beside[owned(region, grid, beside)]


def _at(values: Floats | Memory, columns: Ints) -> Floats:
    """0 for a cell that is not a place."""
    return np.append(values, np.float32(0))[columns].astype(np.float64)


def _age(places: Places, outlook: RoutineWeights) -> Places:
    if outlook.fade:
        places.memory[: BUSIEST + 1] *= np.float32(FADE)
    if outlook.prune:
        return places.pick(places.memory[BUSIEST, places.column] * _FORGOTTEN >= outlook.admission)
    return places


def _read(memory: Memory, weights: Floats, columns: Ints | slice) -> Memory:
    total: Memory = np.zeros_like(memory[0][columns])
    for slot in np.flatnonzero(weights):
        total += memory[slot][columns] * np.float32(weights[slot])
    return total


def _bar(memory: Memory, seen: Memory, usual: Memory, recent: Memory, outlook: RoutineWeights) -> Memory:
    """The count that each place is scored against: its usual one, with allowances.

    Missing devices do not lower it, since they may all be missing from one area. Nor is a count a surprise if it is
    usual an hour earlier or later, since hourly slots blur a depot's sudden filling.
    """
    allowance = np.maximum(recent, 0) * np.float32(_RECENT_SHARE) + np.float32(_SLACK * outlook.admission)
    bar: Memory = usual * np.float32(outlook.cover) + allowance
    high = np.flatnonzero(seen > bar)
    earlier, later = (_read(memory, weights, high) for weights in outlook.nearby)
    bar[high] = np.maximum(bar[high], np.maximum(earlier, later) + allowance[high])
    return bar


def _recent_kept(elapsed_us: int) -> float:
    return round(math.exp(-max(elapsed_us, 0) / HOUR_US / _RECENT_HOURS), 9)


def _dispersion(memory: Memory, columns: Ints | slice) -> Memory:
    """How many times Poisson's variance these places stray by."""
    prior = np.float32(_POISSON_PRIOR)
    times: Memory = np.maximum((memory[STRAYING][columns] + prior) / (memory[EXPECTED][columns] + prior), 1)
    return times


def _scores(memory: Memory, seen: Memory, bar: Memory, *, follows_on: bool, least: int) -> tuple[Floats, Floats]:
    """Each place's score for this period alone, and with the support of the one before."""
    alone, score = np.zeros(len(seen)), np.zeros(len(seen))
    high = np.flatnonzero((seen > bar) & (seen >= least))
    excess = excess_score(seen[high].astype(np.float64), bar[high].astype(np.float64))
    alone[high] = now = excess / np.sqrt(_dispersion(memory, high))
    support = np.minimum(memory[LAST_ALONE, high], now) * follows_on
    score[high] = np.maximum(now, (now + support) * _REPEATED).round(3)
    return alone, score


def _learn(
    memory: Memory,
    seen: Memory,
    *,
    usual: Memory,
    bar: Memory,
    score: Floats,
    settings: Tracking,
    outlook: RoutineWeights,
) -> None:
    """A surge teaches nothing, unless it keeps coming back. Then it makes up for the days that were held back.

    On a kind of day that is still new nobody can say what is a one-off, so a surge teaches that day's slots only.
    """
    needed = np.where(memory[SURGING] > 0, SUSTAINED * outlook.threshold, outlook.threshold)
    surging = np.flatnonzero((score >= needed) & outlook.known)
    memory[SURGING] = 0
    memory[SURGING, surging] = 1
    lasts = _strike(memory, surging, outlook.end_us // HOUR_US)
    one_off, lasting = surging[~lasts], surging[lasts]
    np.maximum(memory[BUSIEST], seen, out=memory[BUSIEST])
    ordinary = seen.copy()
    ordinary[one_off] = usual[one_off] + np.maximum(memory[RECENT, one_off], 0)
    memory[RECENT] += (ordinary - usual * np.float32(outlook.cover) - memory[RECENT]) * np.float32(
        1 - _recent_kept(settings.period_us)
    )
    hours = np.float32(outlook.teach.sum())
    if not hours:
        return
    if outlook.settled:
        straying = np.square(np.maximum(ordinary - bar, 0))
        straying[lasting] = np.minimum(straying[lasting], _MOST_STRAYING * _dispersion(memory, lasting) * bar[lasting])
        memory[STRAYING] += straying * (2 * hours)
        memory[EXPECTED] += bar * hours
    ordinary[lasting] += (_LASTING - 1) * (seen[lasting] - bar[lasting])
    taught = ordinary if outlook.familiar else seen
    memory[ALL_DAY] += taught * hours
    for slot in np.flatnonzero(outlook.teach):
        memory[slot] += taught * np.float32(outlook.teach[slot])


def _strike(memory: Memory, surging: Ints, hour: int) -> Bools:
    """Count the days on which each place has surged at about this time. Returns which have done so enough."""
    since = np.abs(hour - memory[STRUCK_HOUR, surging].astype(np.int64))
    another_day = (since >= 24 - _STRIKE_WINDOW_HOURS) | (memory[STRIKES, surging] == 0)
    in_series = (np.abs((since + 12) % 24 - 12) <= _STRIKE_WINDOW_HOURS) & (since <= _STRIKE_MEMORY_HOURS)
    struck = surging[another_day]
    memory[STRIKES, struck] = memory[STRIKES, struck] * in_series[another_day] + 1
    memory[STRUCK_HOUR, struck] = hour
    lasts: Bools = memory[STRIKES, surging] >= _LASTING
    return lasts
