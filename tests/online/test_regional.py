"""stream-clustering, on one region and on several."""

import numpy as np
import pytest

import dense
from dense.core import codec
from dense.core.fixes import Fixes
from dense.core.sphere import unproject
from dense.graph.component import StepContext
from dense.online.evaluation import Scores
from dense.presence.settle import DeviceDirectory, Presence, nobody, settle
from dense.regions.exchange import Region, run_alone, run_together
from dense.regions.plan import Plan
from dense_components.stream_clustering import StreamClustering

MINUTE = 60_000_000
STEP = StreamClustering(eps="100m", min_points=20, half_life="2m")


def pickups(minute, origin=(45.0, 90.0), spots=((0, 0), (900, 0), (-500, 800)), count=600):
    random = np.random.default_rng(minute)
    metres = random.uniform(-2000, 2000, (count, 2))
    for number, spot in enumerate(spots):
        metres[number::5] = random.normal(spot, 60, metres[number::5].shape)
    lat, lon = unproject(east_m=metres[:, 0], north_m=metres[:, 1], origin_lat=origin[0], origin_lon=origin[1])
    return Fixes.of(device=minute * 10**6 + np.arange(count), time_us=np.full(count, minute * MINUTE), lat=lat, lon=lon)


def plan_of(owners, seed):
    plan = Plan.whole()
    for _ in range(3):
        plan = plan.split(np.arange(len(plan.starts)))
    return Plan(plan.starts, np.random.default_rng(seed).choice(owners, len(plan.starts)))


class Nodes:
    """Regions in lockstep, whose state is stored between periods."""

    def __init__(self, count):
        self.states, self.plan = [(None, None)] * count, None

    def close(self, minute, fixes, plan=None, step=STEP):
        plan = plan or self.plan or Plan.whole()
        owners, turns = plan.owner(lat=fixes.lat, lon=fixes.lon), []
        for index, (local, shared) in enumerate(self.states):
            own = fixes.take(owners == index)
            presence = Presence(own, np.zeros(len(own), np.int8), own.time_us == minute * MINUTE)
            region = Region(index, len(self.states), plan, replanned=plan is not self.plan)
            turns.append(
                StepContext(
                    "step", region, (minute + 1) * MINUTE, MINUTE, "UTC", presence, None, [], None, local, shared
                )
            )
        results = run_together([step.run(turn, turn.presence) for turn in turns])
        self.plan, self.states = plan, codec.unpack(codec.pack([(turn.local, turn.shared) for turn in turns]))
        labels = np.empty(len(fixes), np.int64)
        for index, result in enumerate(results):
            labels[owners == index] = result.labels
        return labels

    @property
    def weight(self):
        return sum(int(local.cells.weight.sum()) for local, _ in self.states) / 2**16


@pytest.mark.parametrize("origin", [(45, 90), (0, 180), (90, 0), (-90, 0)])
def test_regions_agree_with_one_through_changes_of_plan(origin):
    plans = {0: plan_of([1, 2], 0), 2: plan_of([1, 2, 3], 1), 4: Plan.whole(3), 5: plan_of([0, 1, 2], 2)}
    one, many = Nodes(1), Nodes(4)
    for minute in range(7):
        present = Fixes.concat([pickups(each, origin) for each in range(max(0, minute - 2), minute + 1)])
        labels = one.close(minute, present)
        assert set(labels) == {-1, 0, 1, 2}
        assert many.close(minute, present, plans.get(minute)).tolist() == labels.tolist()
        assert many.weight == one.weight


@pytest.mark.parametrize("eps", ["100m", "0.001deg"])
def test_one_period_is_close_to_exact_clustering(eps):
    fixes = pickups(0, count=3000)
    labels = Nodes(3).close(0, fixes, plan_of([0, 1, 2], 3), StreamClustering(eps=eps, min_points=20))
    assert Scores.of(dense.cluster(lat=fixes.lat, lon=fixes.lon, eps=eps, min_points=20), labels).rand_index > 0.98


def test_a_point_counts_once_and_halves_each_half_life():
    nodes, fixes = Nodes(1), pickups(0)
    weights = []
    for minute in 0, 2, 4, 10**6:
        nodes.close(minute, fixes)
        weights.append(nodes.weight)
    assert weights == [600, 300, 150, 0]


def test_a_trickle_adds_up_and_a_crowds_trace_is_no_cluster():
    def at_one_place(minute, count):
        return Fixes.of(device=range(count), time_us=[minute * MINUTE] * count, lat=[10] * count, lon=[10] * count)

    nodes = Nodes(1)
    found = [nodes.close(minute, at_one_place(minute, count)).max() for minute, count in enumerate([12, 12, 900, 3])]
    assert found == [-1, 0, 0, -1]
    assert nodes.close(4, Fixes.of()).tolist() == []


def test_a_new_eps_starts_from_the_points_that_are_present():
    nodes, fixes = Nodes(1), pickups(0)
    nodes.close(0, fixes)
    assert nodes.close(2, fixes, step=STEP.model_copy(update={"eps": "120m"})).max() == 2
    assert nodes.weight == 300


def test_a_resent_batch_counts_once():
    held, local, shared, batch = nobody(), None, None, pickups(0)
    for minute, arrived in (0, Fixes.concat([batch, batch])), (2, batch):
        stage = settle(Region(), held, DeviceDirectory(), Presence.arriving(arrived), since_us=0)
        held = run_alone(stage)[0]
        turn = StepContext("step", Region(), (minute + 1) * MINUTE, MINUTE, "UTC", held, None, [], None, local, shared)
        run_alone(STEP.run(turn, held))
        local, shared = turn.local, turn.shared
    assert local.cells.weight.sum() == 300 * 2**16
