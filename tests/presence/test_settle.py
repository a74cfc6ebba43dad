from itertools import permutations

import numpy as np
import pytest

from dense.core.fixes import LEFT, Fixes
from dense.presence.settle import DeviceDirectory, Presence, Reach, nobody, settle
from dense.regions.exchange import Region, run_alone, run_together
from dense.regions.plan import Plan

PERIOD, TTL = 10, 25


def random_plan(rng, homes):
    plan = Plan.whole().split(np.array([0])).split(np.arange(4))
    return Plan(plan.starts, rng.choice(homes, len(plan.starts)))


def random_fixes(rng, end):
    count = rng.integers(0, 40)
    leaving = rng.random(count) < 0.2
    return Fixes.of(
        device=rng.integers(-12, 12, count) * 0x9E3779B97F4A7C,
        time_us=end - rng.integers(1, 3 * PERIOD, count),
        lat=np.where(leaving, LEFT, rng.choice([-60.0, -10, 10, 60], count)),
        lon=np.where(leaving, LEFT, rng.choice([-170.0, -10, 10, 170], count)),
    )


def rows(fixes):
    return list(zip(*(column.tolist() for column in (fixes.device, fixes.time_us, fixes.lat, fixes.lon)), strict=True))


@pytest.mark.parametrize("seed", range(25))
def test_regions_hold_what_a_dictionary_would_wherever_fixes_arrive(seed):
    rng = np.random.default_rng(seed)
    count = 5
    states = [(nobody(), DeviceDirectory()) for _ in range(count)]
    latest, marked, homes, plan = {}, set(), None, None
    for end in range(PERIOD, 15 * PERIOD, PERIOD):
        regrouped = homes is None or rng.random() < 0.2
        homes = range(1, rng.integers(2, count + 1)) if regrouped else homes
        replanned = regrouped or rng.random() < 0.2
        plan = random_plan(rng, homes) if replanned else plan
        regions = [Region(index, count, plan, replanned, homes=homes, regrouped=regrouped) for index in range(count)]
        arrivals = [random_fixes(rng, end) if index in homes else Fixes.of() for index in range(count)]
        states = run_together(
            [
                settle(region, *state, Presence.arriving(fixes), since_us=end - TTL)
                for region, state, fixes in zip(regions, states, arrivals, strict=True)
            ]
        )

        before = dict(latest)
        for row in rows(Fixes.concat(arrivals)):
            latest[row[0]] = max(row, latest.get(row[0], row))
        latest = {device: row for device, row in latest.items() if row[1] >= end - TTL}
        assert sorted(row for held, _ in states for row in rows(held.fixes)) == sorted(latest.values())
        for index, (held, _) in enumerate(states):
            devices = held.fixes.device.tolist()
            assert devices == sorted(devices)
            present = held.apart_from_leaves()[0].fixes
            assert (plan.owner(lat=present.lat, lon=present.lon) == index).all()
            assert held.fresh.tolist() == [before.get(device) != latest[device] for device in devices]
            assert held.state_of("step").tolist() == [device if device in marked else -1 for device in devices]
            held.device_state["step"] = held.fixes.device.copy()
        marked = set(latest)
        assert sum(len(directory) for _, directory in states) <= len(latest)


def test_a_heartbeat_renews_a_held_position_and_nothing_else():
    def close(held, since_us, **columns):
        arrived = Presence.arriving(Fixes.of(**columns), Reach.POLLED)
        return run_alone(settle(Region(), held, DeviceDirectory(), arrived, since_us=since_us))[0]

    held = close(nobody(), 0, device=[1, 2], time_us=[5, 5], lat=[52, 53], lon=[13, 14])
    held = close(held, 50, device=[1, 3], time_us=[60, 60], lat=[np.nan, np.nan], lon=[np.nan, np.nan])
    assert rows(held.fixes) == [(1, 60, 52, 13)]


@pytest.mark.parametrize(("fix_time", "present"), [(4, False), (5, False), (6, True)])
def test_only_a_later_fix_undoes_a_leave_whatever_the_order(fix_time, present):
    fix, leave = (fix_time, 52.0), (5, LEFT)
    for reports in [*permutations([fix, leave, (1, 51.0)]), (leave, (9, np.nan), fix)]:
        held = nobody()
        for time_us, lat in reports:
            held = held.merged(Presence.arriving(Fixes.of(device=[1], time_us=[time_us], lat=[lat], lon=[lat])))
        assert held.apart_from_leaves()[0].fixes.lat.tolist() == [52.0] * present
