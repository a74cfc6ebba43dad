import itertools

from hypothesis import given
from hypothesis import strategies as st

from dense.node.apps.compose import compose, without
from dense.period import SOURCE
from tests.graph.graphs import BASE, FULL, checked

IDS = map(str, itertools.count())


def submit(flows, name, text=BASE, too_slow=(), **changes):
    for old, new in changes.values():
        text = text.replace(old, new)
    return compose(
        flows, checked(text.replace("watch", name)), new_id=IDS.__next__, now_us=0, shareable=set(flows) - set(too_slow)
    )


def keys(flows, name):
    return next(flow.users[name] for flow in flows.values() if name in flow.users)


def test_equal_steps_are_shared_but_an_allocated_sampler_is_not():
    flows = submit(submit({}, "a", FULL), "b", FULL, tz=("period: 1m", "tz: Asia/Tokyo"))
    flows = submit(flows, "c", FULL)
    a, b, c = (keys(flows, name) for name in "abc")
    assert len(flows) == 1
    assert a["clusters"] == b["clusters"] == c["clusters"]
    assert a["events"] == c["events"] != b["events"]
    assert a["sample"] != c["sample"]


def test_a_resubmitted_step_keeps_its_key_unless_it_is_shared():
    alone = submit({}, "a")
    changed = submit(alone, "a", eps=("100m", "200m"), period=("period: 1m", "period: 5m"))
    assert changed.keys() == alone.keys() and keys(changed, "a") == keys(alone, "a")
    assert [flow.period_us for flow in changed.values()] == [300_000_000]

    parted = submit(submit(alone, "b"), "a", eps=("100m", "200m"))
    assert keys(parted, "b") == keys(alone, "a")
    assert not set(keys(parted, "a").values()) & set(keys(parted, "b").values())


def test_a_renamed_step_keeps_its_key():
    flows = submit({}, "a")
    assert keys(submit(flows, "a", name_=("events:", "found:")), "a")["found"] == keys(flows, "a")["events"]


def test_other_timing_or_a_slow_flow_gives_a_flow_apart():
    flows = submit({}, "a")
    assert len(submit(flows, "b", ttl=("30m", "10m"))) == len(submit(flows, "b", too_slow=set(flows))) == 2
    assert without(without(submit(flows, "b"), "b"), "nobody") == flows
    assert without(flows, "a") == {}


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, 1, 2]), st.booleans(), st.booleans()), max_size=9)
)
def test_each_application_always_gets_the_steps_it_asked_for_and_no_other_is_disturbed(changes):
    flows, wanted = {}, {}
    for name, eps, routine, slow in changes:
        before = {other: keys(flows, other) for other in wanted if other != name}
        if eps is None:
            flows, _ = without(flows, name), wanted.pop(name, None)
        else:
            wanted[name] = f"{eps}m", routine, (60 + 60 * slow) * 10**6
            text = BASE.replace("input: clusters", f"input: clusters, routine: {routine}")
            flows = submit(flows, name, text, eps=("100m", f"{eps}m"), period=("period: 1m", f"period: {1 + slow}m"))
        assert before == {other: keys(flows, other) for other in before}
        assert sorted(user for flow in flows.values() for user in flow.users) == sorted(wanted)
        for flow in flows.values():
            steps = {}
            for step in flow.steps:
                assert set(step.inputs) <= {SOURCE, *steps}
                steps[step.key] = step
            assert steps.keys() == {key for theirs in flow.users.values() for key in theirs.values()}
            for user, theirs in flow.users.items():
                tracking = steps[theirs["events"]]
                got = steps[tracking.inputs[0]].settings["eps"], tracking.settings["routine"], flow.period_us
                assert got == wanted[user]
