import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dense.core.arrays import stable_order
from dense.core.fixes import Fixes
from dense.presence.latest import greatest_rows, period_end, sorted_greatest_rows
from dense.presence.settle import Presence, nobody

DEVICES = st.sampled_from([0, 1, 2, -(2**63), 2**63 - 1, 2**40])
SMALL = st.sampled_from([1.0, 2.0])
ROWS = st.lists(st.tuples(DEVICES, st.integers(-25, 25), SMALL, SMALL, st.sampled_from([math.nan, 0.0, 3.0])))


def fixes_of(rows):
    names = ["device", "time_us", "lat", "lon", "speed"]
    return Fixes.of(**dict(zip(names, zip(*rows, strict=True), strict=False)))


def advance(present, arrived, *, end_us, ttl_us):
    return Presence.arriving(present).merged(Presence.arriving(arrived), since_us=end_us - ttl_us).fixes


def ranked(row):
    return (*row[:4], -1 if math.isnan(row[4]) else row[4])


@given(ROWS, st.sampled_from([0, 1, 10]))
def test_greatest_rows_match_a_dictionary(rows, period):
    best = {}
    for row in map(ranked, rows):
        group = row[0], period and row[1] // period
        best[group] = max(best.get(group, row), row)
    assert [ranked(rows[row]) for row in greatest_rows(fixes_of(rows), period)] == list(best.values())


@given(ROWS, st.sampled_from([0, 1, 10]), st.integers(0, 2**32))
def test_sorted_rows_are_the_greatest_fixes_and_heartbeats(rows, period, seed):
    fixes = fixes_of(rows)
    fixes.lat[beats := np.random.default_rng(seed).random(len(fixes)) < 0.3] = np.nan
    kinds = np.flatnonzero(beats), np.flatnonzero(~beats)
    found = sorted_greatest_rows(fixes, period)
    assert sorted(found) == sorted(row for kind in kinds for row in kind[greatest_rows(fixes.take(kind), period)])
    groups = [(rows[row][0], period and rows[row][1] // period) for row in found]
    assert groups == sorted(groups)


@pytest.mark.parametrize("highest", [1, 50, 2**13, 2**63])
def test_the_quick_stable_order_is_numpys(highest):
    rng = np.random.default_rng(highest)
    keys = rng.choice(rng.integers(-highest, highest, 700), 3000)
    assert (stable_order(keys) == np.argsort(keys, kind="stable")).all()


REPORTS = st.lists(st.tuples(DEVICES, st.integers(0, 3), st.sampled_from([1.0, 2.0, math.nan]), st.integers(0, 2)))


@given(st.lists(REPORTS, max_size=3), st.integers(0, 3))
def test_merging_matches_a_dictionary(batches, since_us):
    held, expected = nobody(), {}  # by device: time, lat and reach
    for batch in batches:
        fixes, reach = fixes_of([(*row[:3], 1.0) for row in batch]), np.array([row[3] for row in batch], np.int8)
        held = held.merged(Presence.arriving(fixes, reach), since_us=since_us)
        beats = {}
        for device, time_us, lat, reach in batch:
            if math.isnan(lat):
                beats[device] = max(beats.get(device, (-1,)), (time_us, reach), key=lambda beat: beat[0])
            elif (time_us, lat) > expected.get(device, (-1,))[:2]:
                expected[device] = time_us, lat, reach
        for device in beats.keys() & expected.keys():
            (time_us, lat, reach), beat = expected[device], beats[device]
            expected[device] = max(time_us, beat[0]), lat, max(reach, beat[1])
        expected = {device: row for device, row in expected.items() if row[0] >= since_us}
        found = zip(held.fixes.device, held.fixes.time_us, held.fixes.lat, held.reach, strict=True)
        assert list(found) == [(device, *row) for device, row in sorted(expected.items())]


def test_a_period_holds_its_start_but_not_its_end():
    assert period_end(np.array([-1, 0, 9, 10]), 10).tolist() == [0, 10, 10, 20]


def test_a_stale_or_repeated_fix_changes_nothing():
    present = Fixes.of()
    for row in [(7, 100, 2.0, 2.0), (7, 40, 1.0, 1.0), (7, 100, 2.0, 2.0)]:
        present = advance(present, fixes_of([row]), end_us=120, ttl_us=120)
        assert (present.time_us.tolist(), present.lat.tolist()) == ([100], [2.0])


def test_presence_lapses_after_ttl():
    present = fixes_of([(1, 9, 1.0, 1.0), (2, 10, 1.0, 1.0)])
    assert advance(present, Fixes.of(), end_us=40, ttl_us=30).device.tolist() == [2]


def test_speed_is_reported_or_else_measured_from_the_fix_replaced():
    present = fixes_of([(1, 0, 60.0, 10.0), (2, 0, 60.0, 10.0)])
    nan, later = math.nan, 10_000_000
    arrived = fixes_of([(1, 5, 0.0, 5.0, nan), (1, later, 60.0, 10.001, nan), (2, later, 61, 10, 3), (3, 5, 1, 1, nan)])
    speeds = advance(present, arrived, end_us=2 * later, ttl_us=2 * later).speed
    assert speeds.tolist() == pytest.approx([5.56, 3, nan], abs=0.01, nan_ok=True)
