"""The part of the routine that is not tied to a place: how many devices are online at each time of day.

A place's routine is a share of the fleet. The coordinator keeps the fleet's sums, and each period turns them into
`RoutineWeights`, with which every region reads and updates its places' sums.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dense.core.arrays import Floats
from dense.core.calendar import is_rest_day, local_us
from dense.core.codec import storable
from dense.core.compiled import inlined_part, lean_kernel
from dense.core.units import DAY_US, HOUR_US, MINUTE_US
from dense.events.settings import Tracking

HISTORY_US = 2 * DAY_US  # one day to learn the routine, and one to learn how far days stray from it
SLOTS = 48  # each hour of a working day, then of a day of rest
FADE = 0.9  # per day of history
MOST_PLACES = 1_000_000

_READ_HOURS = 1.5
_ALL_DAY_HOURS = 0.3  # the weight of the all-day mean, which carries an hour that was never seen
_ENOUGH_DAYS = 1.9  # reached on the third day of a kind
_OTHER_DAYS = 0.02  # the weight that the other kind of day keeps after that
_OUTAGE = 0.85  # of the usual devices online
_OUTAGE_DAYS = 2 + 1e-6  # after which fewer devices are normal. Sums can be just 2, where rounding must not decide
_STRAY_US = 90 * DAY_US  # a day of history or less, and then this much silence, came from wrong dates
_ADMISSION = 0.4  # of min_points
_HOURS, _DEVICE_HOURS, _HOURS_EVER, _SHORT_HOURS = range(4)  # the rows of a fleet's `sums`, as kernels take them
_HOURS_OFF = np.array([0, -1, 1, -3, 3])  # for `read`, and for each row of `nearby`


@storable("events.Outlook", stored_as={"min_score": "warm", "learn_hours": "teach"})
@dataclass(frozen=True, eq=False)
class RoutineWeights:
    """How every region reads and updates its places' routine in one period."""

    end_us: int
    known: bool  # there is enough history to tell kinds
    settled: bool  # there is a day of history, so a deviation from it means something
    familiar: bool  # a surge is taken for a one-off, and not for the way of a new kind of day
    read: Floats  # per slot, and then for the all-day sum: the weights that give a place's expected devices
    nearby: Floats  # the same for an hour earlier and later, and three hours earlier and later, in four rows
    cover: float  # at least 1: the factor that undoes a shortfall in devices online
    elapsed_us: int  # since the places last remembered a period
    remember: bool  # update the memory of the last few hours
    learn_hours: Floats  # per slot: the hours to add; all zero if nothing is learnt from this period
    fade: bool
    prune: bool
    admission: int  # a block is remembered once it holds this many devices
    threshold: float = 0.0
    min_score: float = 0.0  # of the blocks that the coordinator must hear of
    online: int = 0
    forget: bool = False  # drop all that was learnt before this period


@storable("events.Fleet")
@dataclass(frozen=True, eq=False)
class Fleet:
    """How many devices have been online in each slot, and how much history there is."""

    hours: Floats = field(default_factory=lambda: np.zeros(SLOTS))  # learnt, per slot
    device_hours: Floats = field(default_factory=lambda: np.zeros(SLOTS))
    hours_ever: Floats = field(default_factory=lambda: np.zeros(SLOTS))  # these do not fade
    short_hours: Floats = field(default_factory=lambda: np.zeros(SLOTS))  # in a row with too few devices online
    history_us: int = 0  # the time observed
    last_us: int = 0  # the last period remembered
    crowding: int = 1  # multiplies the admission level, to keep within MOST_PLACES

    @property
    def history_needed_us(self) -> int:
        return max(HISTORY_US - self.history_us, 0)


def advance_fleet(
    fleet: Fleet,
    settings: Tracking,
    levels: tuple[float, float],
    *,
    end_us: int,
    online: int,
    places: int,
    partial: bool,
) -> tuple[Fleet, RoutineWeights]:
    """The fleet after this period, and the period's weights, which rest on earlier periods only.

    A period that is partial, or too empty to hold a cluster, changes nothing. Any other adds its own length to the
    history. The silence before it adds nothing, unless it is the fleet's daily rest. `levels` are the weights'
    `threshold` and `min_score`.
    """
    remember = not partial and online >= settings.min_points
    forget = remember and 0 < fleet.history_us <= DAY_US and end_us - fleet.last_us > _STRAY_US
    if forget:
        fleet = Fleet()
    elapsed_us = end_us - fleet.last_us if fleet.history_us else settings.period_us
    if elapsed_us <= 0:  # a saved routine, on an earlier trace
        elapsed_us = DAY_US
    rested = remember and settings.period_us < elapsed_us < DAY_US and _is_daily_rest(fleet, end_us, settings.tz)
    history_us = fleet.history_us + min(elapsed_us, DAY_US if rested else settings.period_us, DAY_US) * remember
    fade = history_us // DAY_US > fleet.history_us // DAY_US
    crowded = remember and places > MOST_PLACES
    crowding = fleet.crowding * 2 if crowded else max(fleet.crowding >> (fade and places < MOST_PLACES // 4), 1)
    if fade:
        fleet = replace(fleet, hours=fleet.hours * FADE, device_hours=fleet.device_hours * FADE)
    sums = np.array([fleet.hours, fleet.device_hours, fleet.hours_ever, fleet.short_hours])
    reads, learn_hours = np.empty((len(_HOURS_OFF), SLOTS + 1)), np.empty(SLOTS)
    hour, rests = _clock(end_us - settings.period_us // 2, settings.tz)
    familiar, usual = _weigh_slots(sums, hour, rests, online, reads)
    _learn(sums, hour, rests, online, min(settings.period_us / HOUR_US, 2.0) * remember, learn_hours)
    weights = RoutineWeights(
        end_us=end_us,
        known=history_us >= HISTORY_US,
        settled=history_us > DAY_US,
        familiar=familiar,
        read=reads[0],
        nearby=reads[1:],
        cover=max(usual / max(online, 1), 1.0),
        elapsed_us=elapsed_us,
        remember=remember,
        learn_hours=learn_hours,
        fade=fade,
        prune=fade or crowded,
        admission=max(math.ceil(_ADMISSION * settings.min_points), 2) * crowding,
        threshold=levels[0],
        min_score=levels[1] if history_us > DAY_US else np.inf,
        online=online,
        forget=forget,
    )
    last_us = end_us if remember else fleet.last_us
    return Fleet(sums[0], sums[1], sums[2], sums[3], history_us, last_us, crowding), weights


def _is_daily_rest(fleet: Fleet, end_us: int, tz: str) -> bool:
    """Whether a silence fell at an hour when the fleet has never been seen, and ends at one when it has."""
    times_us = (fleet.last_us + end_us) // 2, end_us
    during, after = (_hours_apart(np.arange(SLOTS), _clock(time_us, tz)[0]) for time_us in times_us)
    return not fleet.hours_ever[during <= 0.5].any() and bool(fleet.hours_ever[after <= _READ_HOURS].sum() >= 0.5)


def _clock(time_us: int, tz: str) -> tuple[float, bool]:
    """The local time in hours, and whether it is a day of rest."""
    day, minute = divmod(local_us(time_us, tz) // MINUTE_US, 24 * 60)
    return minute // 60 + minute % 60 / 60, is_rest_day(day, tz)


@inlined_part
def _hours_apart(slot: Any, hour: float) -> Any:
    """How far a slot, or each of an array of them, is from a time of day."""
    apart = np.abs(slot % 24 - hour)
    return np.minimum(apart, 24 - apart)


@inlined_part
def _weigh(hour: float, within: float, rests: bool, other_days: float, weights: Floats) -> None:
    """Weigh the slots `within` so many hours of a time. Those of the other kind of day count for `other_days`."""
    for slot in range(SLOTS):
        weights[slot] = max(1 - _hours_apart(slot, hour) / within, 0.0) * (1 if (slot >= 24) == rests else other_days)


@inlined_part
def _weighted(sums: Floats, row: int, weights: Floats) -> float:
    total = 0.0
    for slot in range(SLOTS):
        total += weights[slot] * sums[row, slot]
    return total


@inlined_part
def _usual(sums: Floats, weights: Floats, online: int) -> float:
    """How many devices are usually online in some slots. With no history, it is as many as now."""
    hours = _weighted(sums, _HOURS, weights)
    return _weighted(sums, _DEVICE_HOURS, weights) / hours if hours > 0 else float(online)


@lean_kernel
def _weigh_slots(sums: Floats, hour: float, rests: bool, online: int, reads: Floats) -> tuple[bool, float]:
    """Find the weights that give a place's expected devices, now and at each of `_HOURS_OFF`.

    Returns whether a surge is a one-off, and how many devices are usually online. It is one if this kind of day is
    familiar at this hour. It is also one if today would outweigh all of this hour's history, as when a crowd gathers
    while the fleet rests, since the crowd would otherwise be its own routine a period later.
    """
    _weigh(hour, _READ_HOURS, rests, 0.0, reads[0])
    familiar, all_day, usual_now = _weighted(sums, _HOURS_EVER, reads[0]) >= _ENOUGH_DAYS * _READ_HOURS, 0.0, 0.0
    _weigh(hour, _READ_HOURS, rests, 1.0, reads[0])
    outweighs = online * _READ_HOURS > _weighted(sums, _DEVICE_HOURS, reads[0])
    for slot in range(SLOTS):
        all_day += sums[_DEVICE_HOURS, slot]
    for row in range(len(reads)):
        weights = reads[row]
        _weigh((hour - _HOURS_OFF[row]) % 24, _READ_HOURS, rests, _OTHER_DAYS if familiar else 1.0, weights)
        usual = _usual(sums, weights, online)
        usual_now = usual_now if row else usual
        prior = _ALL_DAY_HOURS * max(usual, 1.0)
        devices = usual * max(online / max(usual_now, 1.0), 1.0) if row else float(online)
        weights[SLOTS], total = prior / all_day if all_day else 0.0, _weighted(sums, _DEVICE_HOURS, weights) + prior
        for slot in range(SLOTS + 1):
            weights[slot] = weights[slot] / total * devices
    return familiar or outweighs, usual_now


@lean_kernel
def _learn(sums: Floats, hour: float, rests: bool, online: int, period_hours: float, hours: Floats) -> None:
    """Find the `hours` to learn in each slot, and add them. Too few devices teach nothing, until that is normal."""
    _weigh(hour, _READ_HOURS, rests, 0.0, hours)
    usual, nearest = _usual(sums, hours, online), 0
    is_short = online < _OUTAGE * usual - math.sqrt(usual)
    _weigh(hour, 1.0, rests, 0.0, hours)
    for slot in range(SLOTS):
        hours[slot] *= period_hours
        nearest = slot if hours[slot] > hours[nearest] else nearest
        if hours[slot]:
            sums[_SHORT_HOURS, slot] = sums[_SHORT_HOURS, slot] + hours[slot] if is_short else 0.0
    teaches = not is_short or sums[_SHORT_HOURS, nearest] > _OUTAGE_DAYS
    for slot in range(SLOTS):
        hours[slot] *= teaches
        sums[_HOURS, slot] += hours[slot]
        sums[_DEVICE_HOURS, slot] += hours[slot] * online
        sums[_HOURS_EVER, slot] += hours[slot]
