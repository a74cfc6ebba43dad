import subprocess
import sys

from dense.device.fix_queue import FixQueue


def fix(time, lat=52.5, lon=13.4):
    return {"time": time, "lat": lat, "lon": lon, "speed": None, "battery": None}


def drain(queue):
    queue.acknowledge(sent := queue.oldest(100))
    return sent


def test_small_steps_are_skipped_until_they_add_up():
    queue = FixQueue(moved_m=10, most=100)
    assert [queue.observe(fix(step, 52.5 + step * 3.6e-5)) for step in range(7)] == [True, False, False] * 2 + [True]
    assert queue.observe(fix(8, 0, 179.99999)) and not queue.observe(fix(9, 0, -179.99999))


def test_heartbeats_give_way_to_the_position_whenever_the_node_may_have_lost_it():
    queue = FixQueue(moved_m=10, most=100)
    queue.beat(0)
    assert drain(queue) == []
    queue.observe(fix(0))
    sent = [one for time in range(1, 13) for one in (*drain(queue), queue.beat(time))[:-1]]
    assert [one["time"] for one in sent if "lat" in one] == [0, 10]
    drain(queue)
    queue.beat(20, after_break=True)
    assert drain(queue) == [fix(20)]
    queue.lose_position()
    queue.beat(21)
    assert drain(queue) == [] and queue.observe(fix(22))


def test_a_long_rest_offline_takes_one_place():
    queue = FixQueue(moved_m=10, most=3)
    queue.observe(fix(0))
    for time in range(1, 100):
        queue.beat(time)
    assert (drain(queue), queue.forgotten) == ([fix(0), fix(99)], 0)


def test_past_the_bound_the_oldest_go_and_an_acknowledgement_takes_only_what_was_sent():
    queue = FixQueue(moved_m=0, most=3)
    for time in range(2):
        queue.observe(fix(time))
    sent = queue.oldest(2)
    for time in range(2, 4):
        queue.observe(fix(time))
    queue.acknowledge(sent)
    assert (list(queue.waiting), queue.forgotten) == ([fix(2), fix(3)], 1)


def test_the_client_imports_nothing_numeric():
    code = "import sys, dense.device; sys.exit(len({'numpy', 'numba', 'polars', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_better_accuracy_is_news_even_at_rest():
    queue = FixQueue(moved_m=10, most=9)
    here = {"time": 0, "lat": 52.5, "lon": 13.4}
    assert [queue.observe(here | {"accuracy": metres}) for metres in (3000, 2900, 15, 5)] == [True, False, True, False]
