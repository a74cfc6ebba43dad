"""Adding a period's counts to each place's routine.

A surge is left out, unless it keeps coming back: then it is added with extra weight, for the days that were left out.
On a kind of day that is still new, a one-off cannot be told apart, so a surge is added to that day's slots.
"""

import math

import numpy as np

from dense.core.arrays import Floats
from dense.core.compiled import inlined_part, lean_kernel
from dense.core.units import HOUR_US
from dense.events.routine.fleet import RoutineWeights
from dense.events.routine.places import (
    ALL_DAY,
    BUSIEST,
    DEVIATION,
    EXPECTED,
    LAST_ALONE,
    LAST_SCORE,
    RECENT,
    SURGE_DAYS,
    SURGE_HOUR,
    SURGING,
    Memory,
)
from dense.events.routine.surges import SUSTAINED
from dense.events.settings import Tracking

# The rows of `now`, which holds this period's figures for each place.
SEEN, USUAL, BASELINE, ALONE, SCORE, _ORDINARY, _LASTING, FIGURES = range(8)

_RECENT_HOURS = 4.0
_POISSON_PRIOR = 10.0  # device-hours of evidence that counts vary as Poisson's do
_LASTING_DAYS = 3  # of surges at one time of day, after which the change is taken to last
_RECURRENCE_HOURS = 3
_MAX_DEVIATION = 16.0  # variances that one period of a lasting change may add


def recent_kept(elapsed_us: int) -> float:
    """The share of the last few hours' excess that is still remembered after some time."""
    return round(math.exp(-max(elapsed_us, 0) / HOUR_US / _RECENT_HOURS), 9)


@inlined_part
def dispersion(table: Memory, place: int) -> float:
    """The variance of a place's counts, as a multiple of Poisson's."""
    times: float = (table[DEVIATION, place] + _POISSON_PRIOR) / (table[EXPECTED, place] + _POISSON_PRIOR)
    return max(times, 1.0)


def learn(table: Memory, now: Memory, kept: float, settings: Tracking, weights: RoutineWeights) -> None:
    """Update the table of places. `kept` is `recent_kept` over any periods that were skipped."""
    threshold = weights.threshold if weights.known else np.inf
    _set_aside_one_offs(table, now, kept, threshold, weights.end_us // HOUR_US, settings.min_points)
    _remember(table, now, weights.cover, 1 - recent_kept(settings.period_us), weights.admission)
    _add_hours(table, now, weights.learn_hours, weights.settled, weights.familiar)


@inlined_part
def _keeps_coming_back(table: Memory, place: int, hour: int) -> bool:
    """Count the days on which a place has surged at about this time, and return whether they make a lasting change.

    That comes every day, every weekend or every week. Any other gap is a venue's dark evening.
    """
    since, days = abs(hour - int(table[SURGE_HOUR, place])), table[SURGE_DAYS, place]
    if since >= 24 - _RECURRENCE_HOURS or not days:
        gap, hours_off = divmod(since + 12, 24)
        in_series = gap <= 7 and (gap == 1 or gap >= 6 or days >= _LASTING_DAYS)
        table[SURGE_DAYS, place] = days + 1 if in_series and abs(hours_off - 12) <= _RECURRENCE_HOURS else 1
        table[SURGE_HOUR, place] = hour
    return bool(table[SURGE_DAYS, place] >= _LASTING_DAYS)


@lean_kernel
def _set_aside_one_offs(table: Memory, now: Memory, kept: float, threshold: float, hour: int, min_points: int) -> None:
    """Note which places surge, which of those changes last, and each place's count without any one-off."""
    for place in range(now.shape[1]):  # loops of few rows vectorise
        table[RECENT, place] *= kept
        table[LAST_ALONE, place], now[_ORDINARY, place] = now[ALONE, place], now[SEEN, place]
    for place in range(now.shape[1]):
        score, is_enough = now[SCORE, place], now[SEEN, place] >= min_points
        table[LAST_SCORE, place] = score if is_enough else 0
        table[SURGING, place] = score >= (threshold * SUSTAINED if table[SURGING, place] else threshold)
    for place in range(now.shape[1]):
        if table[SURGING, place]:
            now[_LASTING, place] = _keeps_coming_back(table, place, hour)
            if not now[_LASTING, place]:
                now[_ORDINARY, place] = now[USUAL, place] + max(table[RECENT, place], 0)


@lean_kernel
def _remember(table: Memory, now: Memory, cover: float, rate: float, least: int) -> None:
    for place in range(now.shape[1]):
        table[BUSIEST, place] = max(table[BUSIEST, place], now[_ORDINARY, place], min(now[SEEN, place], least))
        table[RECENT, place] += (now[_ORDINARY, place] - now[USUAL, place] * cover - table[RECENT, place]) * rate


@lean_kernel
def _add_hours(table: Memory, now: Memory, slot_hours: Floats, settled: bool, familiar: bool) -> None:
    """Add the counts to their slots and, once the routine has `settled`, how far they strayed from it."""
    total = 0.0
    for hours in slot_hours:
        total += hours
    for place in range(now.shape[1] if settled and total else 0):
        deviation = max(now[_ORDINARY, place] - now[BASELINE, place], 0.0) ** 2
        if now[_LASTING, place]:
            deviation = min(deviation, _MAX_DEVIATION * dispersion(table, place) * now[BASELINE, place])
        table[DEVIATION, place] += 2 * deviation * total
        table[EXPECTED, place] += now[BASELINE, place] * total
    for slot in range(len(slot_hours)):
        for place in range(now.shape[1] if slot_hours[slot] else 0):
            left_out = now[_LASTING, place] * np.float32(_LASTING_DAYS - 1) * (now[SEEN, place] - now[BASELINE, place])
            added = (now[_ORDINARY, place] + left_out if familiar else now[SEEN, place]) * np.float32(slot_hours[slot])
            table[slot, place] += added
            table[ALL_DAY, place] += added
