"""The choice of voters. Nodes have one-letter names, and "ab+c" means the voters a and b with the learner c."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dense_overlay.raft.log import Configuration
from dense_overlay.voters import next_configuration, wanted_configuration


def parse(text):
    voters, _, learners = text.partition("+")
    return Configuration(tuple(voters), tuple(learners))


@pytest.mark.parametrize(
    ("current", "eligible", "absent", "wanted"),
    [
        pytest.param("a", "a", "", "a", id="one node"),
        pytest.param("a", "ba", "", "a+b", id="the second of two only learns"),
        pytest.param("a+b", "abc", "", "abc", id="three nodes all vote"),
        pytest.param("acd", "abcd", "", "acd", id="a fourth displaces nobody"),
        pytest.param("afg", "abcdefg", "", "afgbc", id="five at most, and voters stay"),
        pytest.param("abc+e", "abde", "c", "abe", id="a learner is the first to replace a voter"),
        pytest.param("abc", "ab", "c", "abc", id="an absent voter stays while nobody can replace it"),
        pytest.param("abc", "ab", "", "a+b", id="a retired third leaves one voter"),
        pytest.param("abcde", "bcda", "", "abc", id="four nodes have three voters, the leader among them"),
        pytest.param("abcde", "abc", "de", "abcde", id="five stay five while two are away"),
        pytest.param("abc", "a", "bc", "abc", id="three stay three while two are away"),
        pytest.param("a+b", "a", "b", "a+b", id="the second of two keeps its copy while it is away"),
        pytest.param("a+b", "b", "a", "b+a", id="a leaving leader gives way"),
        pytest.param("a", "", "a", "a", id="the last node keeps its vote"),
    ],
)
def test_the_voters_that_leader_a_wants(current, eligible, absent, wanted):
    assert wanted_configuration(parse(current), "a", eligible, absent) == parse(wanted)


def steps(current, wanted, caught_up):
    taken = []
    while (step := next_configuration(current, wanted, caught_up)) != current:
        taken.append(current := step)
        assert len(taken) < 20, "the steps go round in circles"
    return taken


@pytest.mark.parametrize(
    ("current", "wanted", "caught_up", "expected"),
    [
        pytest.param("a", "abc", "abc", "a+bc ab+c abc", id="newcomers learn first"),
        pytest.param("a", "abc", "ab", "a+bc", id="nobody is promoted until all have caught up"),
        pytest.param("abc", "abd", "abd", "abc+d abcd abd", id="promotion comes before removal"),
        pytest.param("abc", "a+b", "ab", "ab a+b", id="the silent voter goes first"),
        pytest.param("abcde", "abc", "ade", "", id="no step loses the majority"),
    ],
)
def test_the_steps_toward_the_wanted_voters(current, wanted, caught_up, expected):
    assert steps(parse(current), parse(wanted), caught_up) == [*map(parse, expected.split())]


NODES = st.lists(st.sampled_from("bcdefg"), unique=True).map(lambda others: ("a", *others))


@given(NODES, NODES, NODES)
def test_each_step_changes_one_voter_and_keeps_a_majority(voters, eligible, caught_up):
    current = Configuration(voters)
    wanted = wanted_configuration(current, "a", eligible, set(voters) - set(eligible))
    assert len(wanted.voters) in (1, 3, 5) and "a" in wanted.voters
    for step in steps(current, wanted, caught_up):
        changed = set(step.voters) ^ set(current.voters)
        assert len(changed) <= 1 and not set(step.voters) & set(step.learners)
        assert not changed or 2 * len(set(step.voters) & set(caught_up)) > len(step.voters)
        current = step
    last = [current, *steps(current, wanted, "abcdefg")][-1]
    assert [*map(set, last)] == [*map(set, wanted)]
