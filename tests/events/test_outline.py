"""Outlines hold every member, and neither they nor anything else that is shared places one."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely.geometry import shape

from dense.core import codec
from dense.core.sphere import distance_m
from dense.events.chronicle import Events
from dense.events.outline import FINE, Spans, from_cells
from dense.events.output.geometry import geometries
from dense.events.output.privacy import blur_events, blur_period
from dense.graph.notices import Announcer
from tests.events.scenes import MONDAY, Follower, crowd, fixes, tracking

HOMES = [(39.9, 116.4), (0, 0), (41.41, 180), (-67, -180), (89.99, 10), (89.9995, 10), (-90, 0)]


def period_of(present, min_points=3):
    return Follower(tracking(min_points=min_points)).step(MONDAY, present)


@given(st.sampled_from(HOMES), st.integers(0, 999), st.integers(1, 400), st.sampled_from([1, 60, 3000, 3e6]))
def test_an_outline_holds_every_member_however_they_are_shared_out(home, seed, size, width):
    rng = np.random.default_rng(seed)
    present, groups = fixes(0, crowd(rng, size, width=width), home=home), np.zeros(size, int)
    rings, area_m2 = FINE.outlines(FINE.spans(lat=present.lat, lon=present.lon, groups=groups), 1)
    parts = [present.take(rows) for rows in np.array_split(rng.permutation(size), 3)]
    spans = Spans.concat([FINE.spans(lat=part.lat, lon=part.lon, groups=groups[: len(part)]) for part in parts])
    assert codec.pack(FINE.outlines(spans, 1)) == codec.pack((rings, area_m2))
    outline = shape(geometries(rings)[0])
    assert outline.is_valid and from_cells(rings).all() and area_m2[0] > 300
    assert shapely.covers(outline, shapely.points(present.lon, present.lat)).all()
    if abs(home[0]) < 80:
        assert distance_m(lat=rings[0, :, :1], lon=rings[0, :, 1:], to_lat=present.lat, to_lon=present.lon).min() > 1


def test_a_cluster_spread_over_the_earth_is_held_too():
    lat, lon = np.array([-50.0, 10, 70, 0]), np.array([-170.0, -40, 60, 150])
    rings, _ = FINE.outlines(FINE.spans(lat=lat, lon=lon, groups=np.zeros(4, int)), 1)
    assert shape(geometries(rings)[0]).covers(shapely.multipoints(np.column_stack([lon, lat])))


@pytest.mark.parametrize("angle", [0, 0.2, 0.7, np.pi / 2])
def test_a_convoy_in_single_file_covers_a_strip(angle):
    along = np.arange(0, 7001, 70)
    convoy = np.column_stack([along, along * np.cos(angle), along * np.sin(angle)])
    assert 7000 * 15 < period_of(fixes(MONDAY, convoy)).sightings.area_m2[0] < 7000 * 75


def test_steps_within_a_cell_change_nothing_that_is_shared():
    present = fixes(MONDAY, crowd(np.random.default_rng(1), 12, 500, 500))
    lat, lon = FINE.middles(lat=present.lat, lon=present.lon)
    periods = [period_of(replace(present, lat=lat + step, lon=lon - step)) for step in (0, 1e-6)]
    assert periods[0].sightings.lat != periods[1].sightings.lat
    assert codec.pack(blur_period(periods[0])) == codec.pack(blur_period(periods[1]))
    assert Announcer().advance(periods[0]) == Announcer().advance(periods[1])


@pytest.mark.parametrize("size", [1, 2])
def test_one_or_two_devices_are_placed_only_within_a_kilometre(size):
    walk = [fixes(MONDAY, crowd(np.random.default_rng(0), size, east, 500)) for east in (200, 400, 600)]
    shared = [blur_period(period_of(present, min_points=1)) for present in walk]
    assert len({codec.pack(period) for period in shared}) == 1
    assert shared[0].sightings.area_m2[0] > 4e6 and np.isnan(shared[0].sightings.median_fix_age_s[0])


def test_a_stored_outline_through_members_is_redrawn_before_it_is_shared():
    present = fixes(MONDAY, crowd(np.random.default_rng(2), 16))
    events = Events.of(period_of(present))
    stored = replace(events, outline=np.column_stack([present.lat, present.lon])[None])
    assert np.array_equal(blur_events(stored).outline, events.outline)
