"""The rate bidder, given the nodes' quotes one round at a time."""

import math

import pytest

from dense.node.readings.bidder import ASKING_SHARE, Bidder
from dense.node.readings.messages import Quote
from dense.rates.prices import Claim, Price, ceilings
from tests.rates.samplers import DEADLINE_S, PERIOD_S, budget

SPAN_S = PERIOD_S * ASKING_SHARE


def bidder_for(*, cost_s=0.01, seen=10_000, **limits):
    return Bidder(PERIOD_S, budget(**limits), DEADLINE_S, cost_s, seen)


def quote(node="a", **fields):
    """A worker with room to spare, unless told otherwise."""
    room = {"ceiling": 1000, "max_rate": 1000, "bottleneck": f"the link of {node}", "costliest": f"the CPU of {node}"}
    return {node: Quote(**room | {"shares": {node: 1.0}} | fields)}


def revise(bidder, quotes, askable=10_000):
    """One round, after which the bidder's invariants must hold."""
    bidder.revise(quotes, askable=askable, k=bidder.next_k or 0)
    most = bidder.budget.settings["max"]
    assert bidder.demand.least <= bidder.rate <= bidder.demand.most <= min(most, askable) / SPAN_S
    assert 0 <= bidder.pace <= min([bidder.rate, *(each.ceiling for each in quotes.values())])
    assert bidder.next_k is None or 1 <= bidder.next_k <= most
    assert bidder.burst >= 1
    assert not quotes or sum(bidder.arriving.values()) == pytest.approx(1)
    return bidder


def test_with_room_to_spare_it_asks_for_its_max():
    bidder = revise(bidder_for(most=200), quote())
    assert (bidder.pace, bidder.next_k, bidder.limit) == (200 / SPAN_S, 200, "its max")


def test_its_rate_is_its_priority_over_the_price_of_the_whole_path():
    bidder = revise(bidder_for(priority=2), quote("a", price=0.02) | quote("b", price=0.08))
    assert (bidder.pace, bidder.next_k, bidder.limit) == (pytest.approx(20), 200, "the CPU of b")


def test_no_price_pushes_it_below_its_min():
    bidder = revise(bidder_for(least=50), quote(price=1e9))
    assert bidder.pace == 50 / SPAN_S and bidder.next_k >= 50


def test_the_lowest_ceiling_holds_it_below_its_min_and_is_named():
    bidder = revise(bidder_for(least=50), quote("a") | quote("b", ceiling=2))
    assert (bidder.pace, bidder.next_k, bidder.limit) == (2, 20, "the link of b, which holds it below its min")


def test_it_asks_for_nothing_until_a_worker_has_quoted_a_ceiling():
    bidder = revise(bidder_for(), {})
    assert (bidder.pace, bidder.next_k) == (0, None) and bidder.limit.startswith("no node can run its components")
    assert revise(bidder, quote(ceiling=math.inf)).pace == 0
    assert revise(bidder, quote()).pace > 0


def test_it_keeps_to_its_min_until_a_worker_has_measured_a_reading():
    bidder = revise(bidder_for(cost_s=None, least=20), quote())
    assert (bidder.next_k, bidder.limit) == (20, "its min, until the cost of a reading is known")
    assert revise(bidder, quote(cost_s=0.003)).pace == 1000 / SPAN_S
    assert bidder.cost_s == pytest.approx(0.003)


def test_it_starts_slowly_and_speeds_up_as_readings_arrive():
    bidder, paces = bidder_for(seen=0), []
    for _ in range(8):
        paces.append(revise(bidder, quote()).pace)
        bidder.note_arrivals("a", round(bidder.pace))
    assert paces == sorted(paces) and paces[0] < 3 and paces[-1] == 1000 / SPAN_S


def test_a_small_crowd_is_allowed_the_k_of_a_large_one():
    bidder = revise(bidder_for(most=400), quote(), askable=30)
    assert (bidder.pace, bidder.next_k, bidder.limit) == (30 / SPAN_S, 400, "the size of the crowd")


def test_a_fixed_k_ignores_prices_and_is_not_paced():
    bidder = Bidder(PERIOD_S, None, DEADLINE_S, 0.01, 0)
    bidder.revise(quote(price=1e9, ceiling=0), askable=500, k=38)
    assert (bidder.pace, bidder.burst, bidder.next_k, bidder.limit) == (38 / SPAN_S, None, None, "its fixed k")


def test_two_bidders_come_to_share_a_core_by_priority_and_never_overload_it():
    bidders, price = [bidder_for(priority=3, most=5000), bidder_for(priority=1, most=5000)], Price()
    for bidder in bidders:
        revise(bidder, quote(ceiling=math.inf))
    for _ in range(60):
        claims = [Claim(each.demand, each.rate, each.price, cost=0.01) for each in bidders]
        price.update(claims, capacity=1)
        for bidder, ceiling in zip(bidders, ceilings(claims, capacity=1), strict=True):
            revise(bidder, quote(price=price.value * 0.01, ceiling=ceiling, max_rate=100))
        assert sum(each.pace for each in bidders) <= 100.001
    assert [each.next_k for each in bidders] == pytest.approx([750, 250], rel=0.02)
