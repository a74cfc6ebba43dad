import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dense
from dense.core.sphere import directions, distance_m, project, unit_vectors, unproject
from dense.sampling import kde
from dense.sampling.design import METHODS, quotas
from dense.sampling.strata import stratify


def crowd(size, seed=0, lat=40.0, lon=116.0, spread_m=200):
    east, north = np.random.default_rng(seed).normal(0, spread_m, (2, size))
    return unproject(east_m=east, north_m=north * 0.6, origin_lat=lat, origin_lon=lon)


def centre_error_m(lat, lon, chosen):
    vectors = unit_vectors(lat=lat, lon=lon)
    true, found = directions(vectors.sum(axis=0)), directions(chosen.weights @ vectors[chosen.indices])
    return float(distance_m(lat=true[0], lon=true[1], to_lat=found[0], to_lon=found[1]))


@given(st.lists(st.tuples(st.integers(1, 500), st.integers(0, 500)), max_size=12), st.integers(0, 2000))
def test_quotas_spend_the_budget_within_what_each_event_can_give(events, k):
    sizes, askable = np.array([(size, min(size, askable)) for size, askable in events], np.int64).reshape(-1, 2).T
    quota = quotas(k, sizes=sizes, askable=askable)
    assert quota.sum() == min(k, askable.sum())
    assert np.all(quota <= askable)
    if k >= np.count_nonzero(askable):
        assert np.all(quota[askable > 0] >= 1)


@given(st.lists(st.integers(20, 99), min_size=1, max_size=8), st.integers(41, 90))
def test_quotas_are_within_one_of_proportional(sizes, k):
    sizes = np.array(sizes) * 10
    assert np.all(np.abs(quotas(k, sizes=sizes, askable=sizes) - k * sizes / sizes.sum()) < 1)


def test_too_many_events_are_served_unusual_first_then_largest():
    sizes = np.array([10, 500, 40, 300])
    assert quotas(2, sizes=sizes, askable=sizes, urgent=sizes == 10).tolist() == [1, 1, 0, 0]


def test_the_papers_quota_would_overspend_here():
    sizes = np.array([1000, 5, 5, 5])
    assert quotas(10, sizes=sizes, askable=sizes).tolist() == [7, 1, 1, 1]


@given(st.integers(1, 300), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_strata_partition_the_event_and_each_has_someone_to_ask(size, share, unaskable, seed):
    random = np.random.default_rng(seed)
    points = random.integers(-3, 3, (size, 3)).astype(float)
    preference = (np.argsort(np.argsort(points[:, 0])) >= int(unaskable**3 * (size - 1))).astype(float)
    k = max(1, int(share * preference.sum()))
    rows, starts = np.empty(size, np.int64), np.empty(k + 1, np.int64)
    stratify(points, preference, k, rows, starts)
    assert sorted(rows) == list(range(size))
    assert np.diff(starts).min() > 0
    assert np.add.reduceat(preference[rows], starts[:-1]).min() >= 1
    assert np.ptp(np.diff(starts)) <= 1 or not preference.all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [0, 1, 2, 3, 7, 60, 10_000])
def test_the_total_is_k_and_neither_order_nor_labels_matter(method, k):
    random = np.random.default_rng(k)
    lat, lon = crowd(400)
    labels, speed = np.arange(400) % 5 - 1, np.where(random.random(400) < 0.2, np.nan, random.gamma(2, 3, 400))
    chosen = dense.sample(lat=lat, lon=lon, labels=labels, speed=speed, k=k, method=method)
    assert len(np.unique(chosen.indices)) == len(chosen.weights) == min(k, 320)
    assert np.all(labels[chosen.indices] >= 0)
    if method != "kde" and k >= 4:
        assert np.bincount(labels[chosen.indices], chosen.weights) == pytest.approx([80] * 4)

    order = random.permutation(400)
    renamed = np.array([7, 10**15, 0, 3, -1])[labels]
    again = dense.sample(lat=lat[order], lon=lon[order], labels=renamed[order], speed=speed[order], k=k, method=method)
    assert dict(zip(order[again.indices], again.weights, strict=True)) == dict(zip(*vars(chosen).values(), strict=True))


@pytest.mark.parametrize(("lat", "lon"), [(40, 116), (0, 180), (90, 0), (-89.999, 30)])
def test_balanced_finds_the_centre_anywhere(lat, lon):
    errors = {method: [] for method in ("balanced", "uniform")}
    for seed in range(10):
        north, east = crowd(100, seed, lat, lon)
        for method, found in errors.items():
            found.append(centre_error_m(north, east, dense.sample(lat=north, lon=east, k="10%", method=method)))
    assert np.mean(errors["balanced"]) < np.mean(errors["uniform"]) / 20


def test_balanced_matches_the_mean_of_known_speeds():
    errors = []
    for seed in range(20):
        (lat, lon), speed = crowd(60, seed), np.random.default_rng(seed + 100).gamma(1, 5, 60)
        samples = [dense.sample(lat=lat, lon=lon, k=6, speed=known) for known in (speed, None)]
        errors.append([abs(np.average(speed[one.indices], weights=one.weights) - speed.mean()) for one in samples])
    told, blind = np.mean(errors, axis=0)
    assert told < blind / 4


@pytest.mark.parametrize("method", METHODS)
def test_devices_that_cannot_be_asked_still_count(method):
    lat, lon = crowd(500)
    askable = lon > np.quantile(lon, 0.9)
    chosen = dense.sample(lat=lat, lon=lon, k=30, preference=askable, method=method)
    assert len(chosen) == 30 and askable[chosen.indices].all()
    assert method == "kde" or chosen.weights.sum() == pytest.approx(500)
    assert len(dense.sample(lat=lat, lon=lon, k=30, preference=np.zeros(500), method=method)) == 0


def test_lowering_the_preference_of_those_asked_rotates_the_burden():
    lat, lon = crowd(300)
    preference = np.ones(300)
    for _ in range(5):
        chosen = dense.sample(lat=lat, lon=lon, k=30, preference=preference)
        assert np.mean(preference[chosen.indices] == 1) > 0.9
        assert centre_error_m(lat, lon, chosen) < 5
        preference[chosen.indices] = 0.3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("spread_m", [10, 0])
def test_fifty_thousand_devices_on_one_spot(method, spread_m):
    lat, lon = crowd(50_000, spread_m=spread_m)
    chosen = dense.sample(lat=lat, lon=lon, k=200, method=method, eps="50m")
    assert len(np.unique(chosen.indices)) == 200
    assert method == "kde" or chosen.weights.sum() == pytest.approx(50_000)


def algorithm_2(xy, k, eps_m):
    """The paper's algorithm, recomputing every density from scratch."""
    apart = np.linalg.norm(xy[:, None] - xy, axis=2)
    bandwidth = 1.06 * np.sqrt(xy.var(axis=0).sum()) * len(xy) ** -0.2
    left, picks = np.ones(len(xy), bool), {}
    while len(picks) < k and left.any():
        density = np.exp(-((apart[:, left] / bandwidth) ** 2) / 2).sum(axis=1)
        pick = np.where(left, density, -1).argmax()
        represented = apart[pick] <= eps_m / (2 * k)
        picks[pick], left = represented.sum(), left & ~represented
    return picks


@pytest.mark.parametrize("seed", range(5))
def test_kde_is_the_papers_algorithm(seed):
    lat, lon = crowd(200, seed)
    xy = np.column_stack(project(lat=lat, lon=lon, origin_lat=40, origin_lon=116))
    chosen = dense.sample(lat=lat, lon=lon, k=12, method="kde", eps="1km")
    assert dict(zip(chosen.indices, chosen.weights, strict=True)) == algorithm_2(xy, 12, 1000)


def test_kde_on_shared_sites_stays_close_to_the_exact_choice(monkeypatch):
    lat, lon = crowd(1500)
    exact = dense.sample(lat=lat, lon=lon, k=20, method="kde", eps="1km")
    monkeypatch.setattr(kde, "EXACT_UP_TO", 0)
    binned = dense.sample(lat=lat, lon=lon, k=20, method="kde", eps="1km")
    assert binned.weights.sum() == pytest.approx(exact.weights.sum(), rel=0.1)
    assert lat[binned.indices].std() == pytest.approx(lat[exact.indices].std(), rel=0.2)


def test_nothing_to_sample():
    assert len(dense.sample(lat=[], lon=[], labels=[], k=5)) == 0
    assert len(dense.sample(lat=[1, np.nan], lon=[1, 2], labels=[-1, -1], k=5)) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lat": [116, 116]}, "swapped"),
        ({"lat": [1, np.nan]}, "Row 1"),
        ({"lon": [1]}, "lon has the shape"),
        ({"lat": ["north", "south"]}, "numbers"),
        ({"labels": [0.5, 1]}, "whole numbers"),
        ({"k": -1}, "not a budget"),
        ({"method": "best"}, "balanced, kde or uniform"),
        ({"preference": [1, -1]}, "preference"),
    ],
)
def test_bad_arguments_are_explained(change, message):
    with pytest.raises(dense.InputError, match=message):
        dense.sample(**{"lat": [1, 2], "lon": [40, 40], "k": 1} | change)
