from dataclasses import replace

import numpy as np
import pytest

from dense.core.fixes import Fixes
from dense.core.sphere import distance_m
from dense.core.units import Budget
from dense.events.published import NO_EVENT, Clusters, Kind, Period, Sightings
from dense.regions.exchange import Region, run_alone, run_together
from dense.sampling import stage
from dense.sampling.design import METHODS
from dense.sampling.stage import sample_events

EVENTS = {70: (Kind.UNKNOWN, 300), 2**50: (Kind.ROUTINE, 400), 5: (Kind.UNUSUAL, 40), 31: (Kind.UNKNOWN, 60)}


def period_of(events):
    ids, (kinds, sizes) = np.array(list(events), np.int64), np.array(list(events.values()), np.int64).reshape(-1, 2).T
    unused, none = np.zeros(len(ids)), np.empty(0, np.int64)
    seen = Sightings(ids, kinds.astype(np.int8), ids * 0, sizes, *[unused] * 6, np.zeros((len(ids), 3, 2)))
    return Period(0, 1000, False, Clusters(none, none, unused[:0], unused[:0]), seen, none, none, none)


@pytest.fixture
def crowd():
    """Positions are rounded, so that many rows are identical."""
    random = np.random.default_rng(1)
    event = random.permutation(np.repeat([*EVENTS, NO_EVENT], [size for _, size in EVENTS.values()] + [200]))
    lat, lon = random.normal(40, 0.001, (2, 1000)).round(4) + event % 7 * 0.1
    return Fixes.of(device=random.permutation(1000) - 500, time_us=np.zeros(1000), lat=lat, lon=lon), event


def alone(crowd, budget, events=EVENTS, **options):
    given = {"period": period_of(events), "present": crowd[0], "event": crowd[1], "budget": Budget.parse(budget)}
    return run_alone(sample_events(Region(), **given, **options))


def totals(samples):
    return {event: samples.weight[samples.event == event].sum() for event in np.unique(samples.event)}


def test_the_budget_goes_to_events_that_are_not_routine(crowd):
    samples = alone(crowd, "10%").samples
    assert len(samples) == 40
    assert totals(samples) == {5: 40, 31: 60, 70: 300}
    assert totals(alone(crowd, "10%", all_events=True).samples)[2**50] == 400


def test_a_tight_budget_serves_the_unusual_then_the_largest(crowd):
    assert [list(totals(alone(crowd, k).samples)) for k in (0, 1, 2)] == [[], [5], [5, 70]]


def test_an_event_with_a_surge_inside_has_weights_that_add_up_to_its_size(crowd):
    assert totals(alone(crowd, 20, EVENTS | {70: (Kind.UNKNOWN, 340)}).samples)[70] == pytest.approx(340)


def test_a_period_without_events():
    assert len(alone((Fixes.of(), np.empty(0, np.int64)), "10%", {}).samples) == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("spare", [None, [0, 1, 0, 3], [9, 0, 0, 0]])
def test_any_plan_gives_one_regions_answer(crowd, method, spare):
    present, event = crowd
    preference = np.random.default_rng(2).choice([0, 0.5, 1], 1000)
    options = {"method": method, "stand_ins": True, "eps_m": 200}
    owner = np.random.default_rng(3).integers(1, 4, 1000)
    stages = []
    for index in range(4):
        own = np.flatnonzero(owner == index)[::-1]
        period, budget = (period_of(EVENTS), Budget(50)) if index == 0 else (None, None)
        local = {"present": present.take(own), "event": event[own], "preference": preference[own].take}
        region = replace(Region(), index=index, count=4)
        stages.append(sample_events(region, period=period, budget=budget, spare=spare, **local, **options))
    together, *others = run_together(stages)
    expected = alone(crowd, 50, preference=preference.take, **options)
    np.testing.assert_equal(vars(together.samples), vars(expected.samples))
    np.testing.assert_equal(together.stand_in, expected.stand_in)
    assert not any(len(other.samples) for other in others)


def test_work_goes_where_there_is_room():
    held = np.array([[0, 0, 0, 0], [90, 80, 70, 60], [10, 0, 0, 0]])
    assert stage._homes(held, None).tolist() == [1, 1, 1, 1]
    assert stage._homes(held, [0, 1, 1]).tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("method", METHODS)
def test_stand_ins_are_near_distinct_askable_and_of_the_same_event(crowd, method):
    present, event = crowd
    choice = alone(crowd, 40, method=method, preference=((present.device % 4 > 0) * 1.0).take, stand_ins=True)
    samples, row = choice.samples, np.argsort(present.device)[choice.stand_in + 500]
    real = choice.stand_in != samples.device
    assert real.mean() > 0.7
    assert len({*choice.stand_in[real], *samples.device}) == 40 + real.sum()
    assert np.all(choice.stand_in % 4 > 0) and np.all(event[row] == samples.event)
    apart_m = distance_m(lat=samples.lat, lon=samples.lon, to_lat=present.lat[row], to_lon=present.lon[row])
    assert np.median(apart_m) < 40


@pytest.mark.parametrize("count", [0, 1, 3000])
def test_events_are_numbered_as_numpy_would(count):
    events = np.random.default_rng(0).integers(500, size=count) ** 6  # many share their last bits
    assert all(map(np.array_equal, stage._numbered(events), np.unique(events, return_inverse=True)))
