import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dense.core.sphere import distance_m
from dense.regions.placement import NOBODY, Planner, PositionSample
from dense.regions.plan import Plan


def skewed_city(seed, devices=40_000):
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(0).normal(0, 0.08, (30, 2))
    points = centres[np.minimum(rng.zipf(1.5, devices), 30) - 1] + rng.normal(0, 0.004, (devices, 2))
    return points[:, 0] + 39.9, points[:, 1] + 116.4


def survey(lat, lon, entrance, nodes, serves=None):
    spots = [PositionSample.sample(lat=lat[entrance == node], lon=lon[entrance == node]) for node in range(nodes)]
    return Planner(spots, spots, serves or [None] * nodes)


def test_a_skewed_city_is_spread_evenly_and_the_plan_then_stays():
    entrance = np.arange(40_000) % 8
    plan = survey(*skewed_city(1), entrance, 8).draw(Plan.whole(NOBODY))
    lat, lon = skewed_city(2)
    held = np.bincount(plan.owner(lat=lat, lon=lon), minlength=8)
    assert held.max() <= 1.3 * held.mean()
    assert survey(lat, lon, entrance, 8).revise(plan) is plan


def test_tiles_follow_their_fixes():
    lat, lon = skewed_city(1)
    entrance = np.searchsorted(np.quantile(lon, [1 / 3, 2 / 3]), lon)
    plan = survey(lat, lon, entrance, 3).revise(Plan.whole())
    assert np.mean(plan.owner(lat=lat, lon=lon) == entrance) >= 0.95


def test_a_declared_area_wins_across_the_antimeridian():
    lat, lon = np.full(900, -17.0), np.repeat([179.5, -179.5, 20], 300)
    plan = survey(lat, lon, np.zeros(900, int), 2, [None, [179, -18, -179, -16]]).draw(Plan.whole(NOBODY))
    assert plan.owner(lat=lat, lon=lon).tolist() == [1] * 600 + [0] * 300


def test_tiles_merge_when_the_crowd_has_gone():
    crowded = survey(*skewed_city(1), np.arange(40_000) % 4, 4).draw(Plan.whole(NOBODY))
    nobody = np.zeros(0)
    assert len(crowded.starts) > 20
    assert len(survey(nobody, nobody, nobody, 4).draw(crowded).starts) == 1


@pytest.mark.parametrize("centre", [(0, 0), (45, 180), (89.999, 30), (-90, 0)])
@given(seed=st.integers(0, 1000))
def test_a_halo_holds_everyone_within_reach(centre, seed):
    rng = np.random.default_rng(seed)
    lat = np.clip(centre[0] + rng.normal(0, 0.005, 80), -90, 90)
    lon = (centre[1] + rng.normal(0, 0.005 if abs(centre[0]) < 89 else 100, 80) + 180) % 360 - 180
    plan = Plan.whole()
    for _ in range(rng.integers(1, 17)):
        plan = plan.split(np.unique(plan.tile(lat=lat[:3], lon=lon[:3])))
    plan = Plan(plan.starts, rng.integers(0, 3, len(plan.starts)))
    owner, halo = plan.owner(lat=lat, lon=lon), plan.near(lat=lat, lon=lon, reach_m=300, skip=-1)
    close = distance_m(lat=lat[:, None], lon=lon[:, None], to_lat=lat, to_lon=lon) <= 300
    for region in np.unique(owner):
        assert set(np.flatnonzero(close[:, owner == region].any(axis=1))) <= set(halo[region])
