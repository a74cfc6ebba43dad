import subprocess
import sys

from dense.device.trail import Trail


def fix(time, lat=52.5, lon=13.4):
    return {"time": time, "lat": lat, "lon": lon, "speed": None, "battery": None}


def drain(trail):
    trail.acknowledge(sent := trail.oldest(100))
    return sent


def test_small_steps_are_skipped_until_they_add_up():
    trail = Trail(moved_m=10, most=100)
    assert [trail.observe(fix(step, 52.5 + step * 3.6e-5)) for step in range(7)] == [True, False, False] * 2 + [True]
    assert trail.observe(fix(8, 0, 179.99999)) and not trail.observe(fix(9, 0, -179.99999))


def test_heartbeats_give_way_to_the_position_whenever_the_node_may_have_lost_it():
    trail = Trail(moved_m=10, most=100)
    trail.beat(0)
    assert drain(trail) == []
    trail.observe(fix(0))
    sent = [one for time in range(1, 13) for one in (*drain(trail), trail.beat(time))[:-1]]
    assert [one["time"] for one in sent if "lat" in one] == [0, 10]
    drain(trail)
    trail.beat(20, after_break=True)
    assert drain(trail) == [fix(20)]
    trail.lose_position()
    trail.beat(21)
    assert drain(trail) == [] and trail.observe(fix(22))


def test_a_long_rest_offline_takes_one_place():
    trail = Trail(moved_m=10, most=3)
    trail.observe(fix(0))
    for time in range(1, 100):
        trail.beat(time)
    assert (drain(trail), trail.forgotten) == ([fix(0), fix(99)], 0)


def test_past_the_bound_the_oldest_go_and_an_acknowledgement_takes_only_what_was_sent():
    trail = Trail(moved_m=0, most=3)
    for time in range(2):
        trail.observe(fix(time))
    sent = trail.oldest(2)
    for time in range(2, 4):
        trail.observe(fix(time))
    trail.acknowledge(sent)
    assert (list(trail.waiting), trail.forgotten) == ([fix(2), fix(3)], 1)


def test_the_client_imports_nothing_numeric():
    code = "import sys, dense.device; sys.exit(len({'numpy', 'numba', 'polars', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
