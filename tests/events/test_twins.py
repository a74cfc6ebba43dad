"""Each fast path beside a naive twin."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from dense.core.arrays import find
from dense.core.sphere import distance_m, exact_vectors, project
from dense.events.grid import SphereGrid
from dense.events.routine.other_days import OtherDays
from dense.events.routine.surges import CandidateBlocks, highest_neighbours
from dense.events.routine.tallies import HALF_HOURS, Calendar, Tallies
from dense.events.tracking.discs import Discs
from dense.events.tracking.extremes import EXTREMES, find_extremes, merge_extremes
from tests.events.scenes import MONDAY, Follower, crowd, fixes, tracking

homes = st.sampled_from([(39.9, 116.4), (40, 0), (0, 180), (-67, -180), (89.9995, 10), (-90, 0)])
seeds = st.integers(0, 999)


@given(homes, seeds, st.sampled_from([1, 4]), st.sampled_from([15.0, 120.0, 4e6]))
def test_window_sums(home, seed, steps, cell_m):
    rng, grid = np.random.default_rng(seed), SphereGrid(cell_m)
    present = fixes(0, crowd(rng, 200, width=900), home=home)
    located = grid.cells(lat=present.lat, lon=present.lon)
    cells, counts = np.unique(located, return_counts=True)
    at, windows = grid.dilate(cells[::3]), [set(window) for window in grid.around(cells, steps).tolist()]
    naive = [
        sum(count for count, window in zip(counts, windows, strict=True) if cell in window) for cell in at.tolist()
    ]
    assert grid.sums(cells, counts, at=at, steps=steps).tolist() == naive
    lat, lon = grid.centres(located)
    assert (distance_m(lat=lat, lon=lon, to_lat=present.lat, to_lon=present.lon) <= cell_m).all()
    for cell, window in zip(cells[:20], windows, strict=False):
        lat, lon = grid.centres(np.array([cell, *window.intersection(at.tolist())]))
        assert distance_m(lat=lat, lon=lon, to_lat=lat[0], to_lon=lon[0]).max() <= grid.reach_m(steps)


@pytest.mark.parametrize("home", [(40, 0), (-67, 180), (89.97, 10)])
def test_window_sums_along_rows_of_many_stretches(home):
    rng, grid = np.random.default_rng(0), SphereGrid(15.0)
    lat, lon = home[0] + rng.normal(0, 0.0003, 3000), (home[1] + rng.normal(0, 0.1, 3000) + 180) % 360 - 180
    cells, counts = np.unique(grid.cells(lat=lat, lon=lon), return_counts=True)
    at, windows = grid.dilate(cells[::3]), grid.around(cells, 4)
    naive = np.bincount(find(at, windows).ravel() + 1, counts.repeat(windows.shape[1]), len(at) + 1)[1:]
    assert grid.sums(cells, counts, at=at, steps=4).tolist() == naive.tolist()


@given(homes, seeds)
def test_touching_discs(home, seed):
    rng = np.random.default_rng(seed)
    places = [fixes(0, crowd(rng, rng.integers(40), width=3000), home=home) for _ in range(2)]
    one, other = (Discs.of(lat=at.lat, lon=at.lon, radius_m=rng.choice([50.0, 200, 2000], len(at))) for at in places)
    apart_m = np.linalg.norm(one.centre_m[:, None] - other.centre_m, axis=2)
    naive = np.argwhere(apart_m < one.radius_m[:, None] + other.radius_m)
    assert sorted(zip(*one.touching(other), strict=True)) == list(map(tuple, naive))


@given(seeds)
def test_joining_blocks(seed):
    rng, grid = np.random.default_rng(seed), SphereGrid(40.0)
    present = fixes(0, crowd(rng, 40, width=900), home=(39.5, 116.4))
    cells = np.unique(grid.cells(lat=present.lat, lon=present.lon))
    score = rng.integers(3, 6, len(cells)).astype(float)
    linked = (np.abs((cells >> 32)[:, None] - (cells >> 32)) <= 2) & (
        np.abs(cells[:, None] % 2**32 - cells % 2**32) <= 2
    )
    for _ in range(6):
        linked = linked @ linked
    assert (
        highest_neighbours(grid, CandidateBlocks(cells, score, score)).tolist()
        == np.argmax(linked * score, axis=1).tolist()
    )


@given(homes, seeds, st.integers(10, 300))
def test_a_sighting_against_its_members(home, seed, size):
    present = fixes(MONDAY, crowd(np.random.default_rng(seed), size, height=30), home=home)
    seen = Follower(tracking(routine=False)).step(MONDAY, present).sightings
    origin = {"origin_lat": seen.lat[0], "origin_lon": seen.lon[0]}
    members = np.column_stack(project(lat=present.lat, lon=present.lon, **origin))
    ring = shapely.Polygon(np.column_stack(project(lat=seen.outline[0, :, 0], lon=seen.outline[0, :, 1], **origin)))
    assert np.abs(members.mean(axis=0)).max() < 0.01
    if abs(home[0]) < 89:  # at a pole, edges that are straight in longitude and latitude are arcs
        assert ring.exterior.is_ccw
        assert seen.area_m2[0] == pytest.approx(ring.area, rel=1e-3)
        hull = shapely.MultiPoint(members).convex_hull
        assert ring.contains(hull) and hull.buffer(45).contains(ring)
    assert seen.median_fix_age_s[0] == np.median(MONDAY - present.time_us) / 1e6


@given(homes, seeds, st.sampled_from([0.1, 15.0, 4e6]))
def test_sorted_cells(home, seed, cell_m):
    present, grid = fixes(0, crowd(np.random.default_rng(seed), 200, width=900), home=home), SphereGrid(cell_m)
    located = grid.cells(lat=present.lat, lon=present.lon)
    cells, order = grid.sorted_cells(lat=present.lat, lon=present.lon)
    assert cells.tolist() == located[order].tolist() == sorted(located.tolist())
    assert sorted(order.tolist()) == list(range(200))


@given(seeds)
def test_extremes_of_parts_are_those_of_the_whole_in_any_order(seed):
    rng = np.random.default_rng(seed)
    lat, lon = rng.integers(0, 4, (2, 60)) / 1e9 + [[48], [2]]  # so near that some tie in every direction

    def extremes(rows, groups):
        found = np.empty((groups.max() + 1, EXTREMES, 2))
        find_extremes(lat[rows], lon[rows], exact_vectors(lat[rows], lon[rows]), groups, found)
        return found

    whole, parts = extremes(np.arange(60), np.zeros(60, int)), extremes(rng.permutation(60), np.arange(60) % 3)
    assert np.array_equal(whole, merge_extremes(parts, np.zeros(3, int), 1))
    assert tuple(whole[0, 0]) == max(zip(lat, lon, strict=True))


@given(seeds)
def test_what_other_days_remember_is_what_they_would_work_out(seed):
    rng, half_hours = np.random.default_rng(seed), np.arange(5 * HALF_HOURS, dtype=np.int32)
    counts = rng.poisson(3, 4 * len(half_hours)).astype(np.int32)
    tallies = Tallies(np.arange(4).repeat(len(half_hours)), np.tile(half_hours, 4), counts).take(counts > 1)
    asked = tallies, Calendar().noting(half_hours.tolist(), 100, "UTC"), 6, "UTC", 1.6
    kept = OtherDays(*asked)
    for first in rng.integers(-5, 100, 5).tolist():
        cells, span = np.sort(rng.choice(6, 3, replace=False)), range(first, first + 7)
        assert np.array_equal(kept.usual(cells, span), OtherDays(*asked).usual(cells, span))
        assert np.array_equal(kept.spread(cells[:1]), OtherDays(*asked).spread(cells[:1]))


def test_finding_many_keys_in_any_order():
    rng = np.random.default_rng(0)
    keys, wanted = np.unique(rng.integers(-40_000, 40_000, 30_000)), rng.integers(-41_000, 41_000, 3000)
    rows = {key: row for row, key in enumerate(keys.tolist())}
    assert find(keys, wanted).tolist() == [rows.get(key, -1) for key in wanted.tolist()]
