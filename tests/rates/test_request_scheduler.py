"""The request scheduler, driven one event at a time on a clock that the test moves."""

from random import Random

import numpy as np
import pytest

from dense.node.readings.messages import Answered, Quote, ReadingCounts
from dense.node.readings.request_scheduler import RequestScheduler, SamplerTotals
from tests.rates.samplers import DEADLINE_S, PERIOD_S, STAND_IN, app_with, budget, period


class Leader:
    """A scheduler and one node that quotes `ceiling` readings a second. Each tick checks the invariants."""

    def __init__(self, budget=None, *, ceiling=1000, totals=None):
        app, self.now, self.ceiling = app_with(budget), 0.0, ceiling
        totals = totals or SamplerTotals(earlier=ReadingCounts(readings=40))  # past the bidder's slow start
        self.scheduler = RequestScheduler(app, app.graph.part("sample"), totals, "session", self.now)
        self.working, self.closed, self._asked = ["a"], [], {}

    def publish(self, result):
        self.scheduler.open(result, self.now)
        return self.scheduler.rounds.get(result.end_us)

    def quote(self, **fields):
        quote = Quote(ceiling=self.ceiling, max_rate=self.ceiling, cost_s=0.01, shares={"a": 1.0}, **fields)
        self.scheduler.take_quote("a", quote, self.now)

    def answer(self, round_, rows):
        answered = Answered(self.scheduler.key, round_.end_us, np.array(rows, int), {"mean": np.ones(len(rows))})
        return self.scheduler.take_answers(answered)

    def tick(self, *, quoting=True):
        self.now += self.scheduler.tick_s
        if quoting:
            self.quote()
        self.scheduler.step(self.working, self.now)
        while finished := self.scheduler.pop_finished(self.now):
            self.closed.append(finished[0])
        self._check()

    def wait(self, seconds, **options):
        for _ in range(round(seconds / self.scheduler.tick_s)):
            self.tick(**options)

    def _check(self):
        rounds, totals = [*self.closed, *self.scheduler.rounds.values()], self.scheduler.totals
        ends = [each.end_us for each in rounds]
        assert ends == sorted(set(ends)), "rounds close once, and in order"
        for each in rounds:
            assert each.released <= each.k and not each.stand_in_asked[each.released :].any()
            assert each.requested >= self._asked.get(each.end_us, 0), "a request is never taken back"
            self._asked[each.end_us] = each.requested
        assert totals.requested == sum(each.requested for each in self.closed)
        assert totals.withdrawn == sum(each.k - each.released for each in self.closed)
        assert all(self.now < each.closes_at for each in list(self.scheduler.rounds.values())[:1])


def test_a_fixed_k_is_asked_for_at_once_and_closes_with_its_last_answer():
    leader = Leader()
    round_ = leader.publish(period(1, [6, 4]))
    leader.tick()
    assert round_.released == 10
    leader.answer(round_, range(9))
    leader.tick()
    assert not leader.closed and not leader.scheduler.has_all_answers
    leader.answer(round_, [9])
    assert leader.scheduler.has_all_answers
    leader.tick()
    assert leader.closed == [round_] and leader.scheduler.totals.saved == 500 - 10
    assert not leader.answer(round_, [0])


@pytest.mark.parametrize("nobody", [period(1, [0]), period(1, [5], askable=0)])
def test_a_period_with_nobody_to_ask_opens_no_round(nobody):
    assert Leader().publish(nobody) is None


def test_paced_requests_follow_the_ceiling_and_those_left_over_are_withdrawn():
    leader = Leader(budget(), ceiling=5)
    round_ = leader.publish(period(1, [200]))
    while not leader.closed:
        leader.tick()
        leader.answer(round_, range(round_.released))
        assert abs(round_.released - 5 * leader.now) <= 3
    assert leader.now == pytest.approx(1.25 * PERIOD_S, abs=0.3)
    assert leader.scheduler.totals.withdrawn == 200 - round_.released > 100


def test_however_few_are_released_each_event_has_its_share():
    events = Leader().publish(period(1, [60, 30, 10])).samples.event
    for count in range(1, 101):
        assert np.abs(np.bincount(events[:count], minlength=3) - count * np.array([0.6, 0.3, 0.1])).max() < 1.5


def test_only_a_silent_device_has_its_stand_in_asked_and_either_fills_the_slot():
    leader = Leader()
    round_ = leader.publish(period(1, [3]))
    leader.tick()
    leader.answer(round_, [0, 2])
    leader.wait(DEADLINE_S + 1)
    assert not round_.stand_in_asked.any()
    leader.wait(1)
    assert round_.stand_in_asked.tolist() == [False, True, False]
    assert round_.devices[3 + 1] == round_.devices[1] + STAND_IN
    leader.answer(round_, [3 + 1])
    leader.tick()
    assert leader.closed == [round_] and leader.scheduler.totals.requested == 4


@pytest.mark.parametrize("fate", ["silent", "dead"])
def test_requests_stop_when_the_only_worker_is_lost(fate):
    leader = Leader(budget(), ceiling=5)
    round_ = leader.publish(period(1, [200]))
    leader.wait(1)
    leader.working = [] if fate == "dead" else ["a"]
    leader.wait(1.4, quoting=fate == "dead")
    released = round_.released
    leader.wait(5, quoting=fate == "dead")
    assert 0 < released == round_.released


def test_a_node_is_sent_the_devices_until_it_says_that_it_has_them():
    leader = Leader()
    round_ = leader.publish(period(1, [3]))
    assert leader.scheduler.bid("a", leader.now).rounds[0].devices is round_.devices
    leader.quote(released={round_.end_us: 0})
    assert leader.scheduler.bid("a", leader.now).rounds[0].devices is None
    assert leader.scheduler.bid("b", leader.now).rounds[0].devices is round_.devices


def test_counts_survive_a_repeated_quote_and_a_restarted_node():
    leader = Leader(totals=SamplerTotals())
    for since, readings, total in [(1, 5, 5), (1, 5, 5), (1, 8, 8), (2, 1, 9)]:
        leader.quote(counted_since=since, counts=ReadingCounts(readings=readings))
        assert leader.scheduler.counts.readings == total


def test_a_new_leader_resumes_only_what_was_left_open_and_in_the_same_order():
    stored, left_open = period(1, [20]), period(2, [20])
    leader = Leader(budget(), totals=SamplerTotals(end_us=stored.end_us))
    leader.scheduler.resume(stored, leader.now, age_s=12)
    leader.scheduler.resume(left_open, leader.now, age_s=3600)
    assert not leader.scheduler.rounds
    leader.scheduler.resume(left_open, leader.now, age_s=2)
    leader.quote(released={left_open.end_us: 7})
    (round_,) = leader.scheduler.rounds.values()
    assert round_.released == 7 and round_.devices.tolist() == Leader().publish(left_open).devices.tolist()


def test_a_fast_replay_keeps_only_its_last_three_rounds_open():
    leader, rounds = Leader(), []
    for number in range(1, 7):
        rounds.append(leader.publish(period(number, [4])))
        leader.tick()
    assert leader.closed == rounds[:3]


@pytest.mark.parametrize("seed", range(10))
def test_every_round_closes_whatever_the_order_of_events(seed):
    random, opened = Random(seed), []
    leader = Leader(random.choice([None, budget()]))
    for number in range(1, 300):
        leader.ceiling = random.choice([0, 3, 50])
        if random.random() < 0.05:
            opened.append(leader.publish(period(number, [random.randint(1, 30), random.randint(0, 5)])))
        for round_ in opened[-4:]:
            leader.answer(round_, [row for row in range(round_.released) if random.random() < 0.05])
        leader.tick(quoting=random.random() < 0.7)
    leader.wait(2 * PERIOD_S)
    assert leader.closed == opened
