"""When a device arrives, and that neither the order of fixes nor the period changes it."""

import numpy as np
import pytest

from dense.core import codec
from dense.core.fixes import LEFT, Fixes
from dense.core.sphere import project, unproject
from dense.presence.settle import Presence, nobody
from dense.presence.stops import StopSearch, arrivals_of, slot_us, step_us, with_recent_speeds

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
START = 480_000 * HOUR


def trail(metres, *, every_s=60, device=1, home=(45.0, 22.5), **more):
    """A device that reports from these distances east."""
    lat, lon = unproject(east_m=np.array(metres, float), north_m=0, origin_lat=home[0], origin_lon=home[1])
    time_us = START + np.arange(len(metres)) * every_s * SECOND
    return Fixes.of(device=[device] * len(metres), time_us=time_us, lat=lat, lon=lon, **more)


def follow(fixes, period_us=HOUR, until_us=START + HOUR):
    held = nobody()
    for end_us in range(START + period_us, until_us + 1, period_us):
        due = fixes.take((fixes.time_us < end_us) & (fixes.time_us >= end_us - period_us))
        held = held.merged(Presence.arriving(due), search=StopSearch(end_us, step_us(period_us), HOUR))
    return arrivals_of(held.device_state, until_us)


def arrives_at(fixes, home=(45.0, 22.5), **more):
    found = follow(fixes, **more)
    east_m, _ = project(lat=found.lat, lon=found.lon, origin_lat=home[0], origin_lon=home[1])
    return sorted(east_m.round(-1).tolist())


@pytest.mark.parametrize(
    ("metres", "arrivals"),
    [
        ([0, 500, 1000, 1500], []),
        ([0, 0, 0, 0], []),  # it was never seen to travel
        ([0, 500, 1000, 1000, 1500, 2000, 2000], [1000, 2000]),
        ([0, 500, 1000, *[1000] * 30], [1000]),
        ([0, 500, 1000, 1000, 1150, 1150, 1300, 1300, 1450, 1450, 1520, 1590], [1000]),  # a queue
        ([0, 500, 500, 1000, 500, 500], [500, 500]),
        ([0, 500, 1000, *range(1030, 1900, 30), 1870], [1030]),  # creeping at 2 km/h
        ([*range(0, 801, 80), 800, 810, 790], [800]),  # on foot
        ([0, 80, 160, 160, 80, 0, 0], []),  # strolling about
    ],
)
@pytest.mark.parametrize("home", [(45.0, 22.5), (-70.0, 179.98)])
def test_a_device_arrives_once_for_each_stop_after_travelling(metres, arrivals, home):
    assert arrives_at(trail(metres, home=home), home) == arrivals


@pytest.mark.parametrize("period_s", [2, 10, 90, 600, 3600])
def test_a_stop_is_found_whatever_the_period(period_s):
    metres = np.interp(np.arange(600), [0, 200, 400, 600], [0, 2000, 2000, 4000])
    assert arrives_at(trail(metres, every_s=1), period_us=period_s * SECOND) == [2000]


@pytest.mark.parametrize("period_s", [90, 600])
def test_order_repeats_and_shedding_change_nothing(period_s):
    rng, period_us = np.random.default_rng(0), period_s * SECOND
    steps = rng.choice([0, 300], (20, 30)).repeat(6, axis=1)
    fixes = Fixes.concat([trail(row.cumsum(), every_s=20, device=device) for device, row in enumerate(steps)])
    shuffled = fixes.take(rng.permutation(np.tile(np.arange(len(fixes)), 2)))
    shed = Presence.arriving(shuffled).greatest(slot_us(period_us)).fixes
    found = [[column.tolist() for column in vars(follow(each, period_us)).values()] for each in (fixes, shuffled, shed)]
    assert found[0] == found[1] == found[2]
    assert len(found[0][0]) > 40


@pytest.mark.parametrize("period_s", [60, 600])
def test_a_large_fleet_is_followed_a_few_at_a_time_with_the_same_result(monkeypatch, period_s):
    rng = np.random.default_rng(0)
    steps = rng.choice([0, 300], (20, 90)) * (np.arange(90) < rng.integers(90, size=(20, 1)))
    fixes = Fixes.concat([trail(row.cumsum(), device=device) for device, row in enumerate(steps)])
    fixes = fixes.take(rng.permutation(len(fixes))[:1500])
    whole = follow(fixes, period_s * SECOND, START + 90 * MINUTE)
    monkeypatch.setattr("dense.presence.stops._DEVICES_AT_ONCE", 3)
    in_parts = follow(fixes, period_s * SECOND, START + 90 * MINUTE)
    assert len(whole) > 30 and all(map(np.array_equal, whole.arrays, in_parts.arrays))


def test_fixes_that_are_brought_again_in_later_periods_change_nothing():
    fixes = trail(np.random.default_rng(0).choice([0, 200], 12).repeat(3).cumsum(), every_s=25)
    fixes.lat[[7, 8, 20]] = np.nan
    once, again = nobody(), nobody()
    for end_us in range(START + 10 * SECOND, START + 15 * MINUTE, 10 * SECOND):
        search, all_due = StopSearch(end_us, MINUTE, HOUR), fixes.take(fixes.time_us < end_us)
        once = once.merged(Presence.arriving(all_due.take(all_due.time_us >= end_us - 10 * SECOND)), search=search)
        again = again.merged(Presence.arriving(all_due), search=search)
        assert codec.pack(once.device_state) == codec.pack(again.device_state)


def test_an_arrival_is_forgotten_after_an_hour_or_a_leave():
    fixes = trail([0, 500, 1000, 1000, 1000])
    assert len(follow(fixes, 10 * MINUTE)) == 1
    assert len(follow(fixes, 10 * MINUTE, START + 70 * MINUTE)) == 0
    fixes.lat[-1] = fixes.lon[-1] = LEFT
    assert len(follow(fixes, 10 * MINUTE)) == 0


@pytest.mark.parametrize("period_s", [10, 60, 600])
def test_a_heartbeat_is_a_fix_where_the_device_last_was(period_s):
    fixes = trail([0, 500, 1000, 1250, 0, 0, 1800, 2400, 0, 0], speed=[9] * 10)
    fixes.time_us[2:4] += np.array([55, 15]) * SECOND  # the second is too soon for a step of its own
    fixes.lat[[4, 5, 8, 9]] = np.nan
    assert arrives_at(fixes, period_us=period_s * SECOND) == [1250, 2400]
    held = nobody().merged(Presence.arriving(fixes), search=StopSearch(START + HOUR, MINUTE, HOUR))
    assert with_recent_speeds(held.fixes, held.device_state).speed == [0]


def test_an_inaccurate_fix_is_no_journey():
    metres = [0, 0, 900, 0, 0]
    assert arrives_at(trail(metres)) == [0]
    assert arrives_at(trail(metres, accuracy=[5, 5, 1000, 5, 5])) == []


def test_a_speed_is_that_of_the_last_step_unless_the_fix_states_one():
    metres, search = [0, 900, 1800, 1860], StopSearch(START + HOUR, MINUTE, HOUR)
    fixes = Fixes.concat([trail(metres), trail(metres, device=2, speed=[15, 15, 2, 3])])
    held = nobody().merged(Presence.arriving(fixes), search=search)
    assert with_recent_speeds(held.fixes, held.device_state).speed == pytest.approx([1, 3], abs=0.1)
