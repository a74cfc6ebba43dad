from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from dense.rates.admission import Need, shortage
from dense.rates.meters import Latencies
from dense.rates.placement import WeightedRoundRobin, WorkerRoute, rebalance
from dense.rates.prices import ROUNDS_PER_PERIOD, Claim, Demand, ceilings
from tests.rates.topologies import optimum, rounds, topology


@pytest.mark.parametrize("seed", range(200, 225))
def test_prices_reach_the_central_optimum_in_three_periods_and_stay(seed):
    problem = topology(seed)
    later = np.array(list(islice(rounds(*problem), 3 * ROUNDS_PER_PERIOD, 4 * ROUNDS_PER_PERIOD)))
    assert np.abs(later / optimum(*problem) - 1).max() < 0.05


def test_low_priorities_give_way_first():
    claims = [Claim(Demand(10, 100, priority), rate=50, price=0, cost=0.1) for priority in (1, 3, 2)]
    assert ceilings(claims, 1.5) == pytest.approx([0, 10, 5])
    assert ceilings(claims, 6) == pytest.approx([20, 20, 20])
    assert ceilings(claims, 16) == pytest.approx([60, 60, 60])


@pytest.mark.parametrize("senders", [1, 12])
def test_a_hot_spot_spreads_without_swinging_back_though_news_is_late(senders):
    carries = {"a": 100.0, "b": 300.0, "c": 5.0}
    shares, busy = {"a": 1.0}, [{"a": 3.6, "b": 0.0, "c": 0.0}] * 2
    for _ in range(80):
        shares = rebalance(
            shares, {node: WorkerRoute(busy[-2][node], carries[node] / senders) for node in carries}, "a"
        )
        busy.append({node: 360 * shares.get(node, 0) / carries[node] for node in carries})
    assert (np.diff([each["a"] for each in busy]) <= 1e-9).all()
    assert max(each[node] for each in busy for node in "bc") < 0.92
    assert max(busy[-1].values()) < 0.92 and busy[-1] == busy[-10]


def test_light_work_stays_home_and_leaves_a_lost_worker():
    routes = {"a": WorkerRoute(0.5, 100), "b": WorkerRoute(0.0, 100)}
    assert rebalance(rebalance({}, routes, "a"), routes, "a") == {"a": 1.0}
    assert rebalance({"gone": 1.0}, routes, "c") == {"a": 0.5, "b": 0.5}
    dealer = WeightedRoundRobin()
    assert sorted(dealer.pick({"a": 0.75, "b": 0.25}) for _ in range(4)) == ["a", "a", "a", "b"]


@given(
    st.lists(st.tuples(st.integers(1, 15), st.frozensets(st.sampled_from("abcd"), min_size=1)), min_size=1, max_size=7)
)
def test_admission_agrees_with_a_linear_programme(asked):
    def fits(needs):
        pairs = [(index, node) for index, need in enumerate(needs) for node in need.nodes]
        placed = [[index == row for index, _ in pairs] for row in range(len(needs))]
        loads = [[node == row for _, node in pairs] for row in "abcd"]
        return linprog(np.zeros(len(pairs)), loads, [1] * 4, placed, [need.cores for need in needs]).success

    running = []
    for need in (Need(tenths / 10, nodes) for tenths, nodes in asked):
        short = shortage(need, running, dict.fromkeys("abcd", 1.0))
        assert (short is None) == fits([*running, need])
        if short is None:
            running.append(need)
        else:
            assert need.nodes <= set(short.nodes) and fits([*running, Need(short.free_cores, need.nodes)])


def test_a_latency_quantile_errs_high_by_less_than_a_fifth():
    latencies, seconds = Latencies(), np.random.default_rng(0).lognormal(-3, 1, 1000)
    for each in seconds:
        latencies.add(each)
    assert 1 <= latencies.quantile(0.99) / np.sort(seconds)[989] < 1.2
