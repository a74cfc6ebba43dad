import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dense.core import sphere
from dense.core.units import EARTH_RADIUS_M

lats, lons = st.floats(-90, 90), st.floats(-180, 180)
offsets = st.floats(-50_000, 50_000)


@given(lats, lons)
@example(90.0, 180.0)
@example(-90.0, -135.0)
def test_the_compiled_unit_vector_matches_numpy(lat, lon):
    assert sphere.unit_vector(lat, lon) == pytest.approx(sphere.unit_vectors(lat=lat, lon=lon), abs=1e-15)


def test_known_distances():
    found = sphere.distance_m(
        lat=[60, 0, 90], lon=[10, 179.9999, 0], to_lat=[60, 0, -90], to_lon=[10.001, -179.9999, 0]
    )
    assert found == pytest.approx([55.6, 22.2, np.pi * EARTH_RADIUS_M], abs=0.05)
    assert sphere.arc_m(sphere.chord(1234.5)) == pytest.approx(1234.5)


def test_a_centre_on_the_antimeridian():
    lat, lon = np.array([0.0, 0.0, 50.0]), np.array([179.9999, -179.9999, 3.0])
    centre_lat, centre_lon = sphere.directions(
        sphere.vector_sums(lat=lat, lon=lon, labels=np.array([0, 0, -1]), count=1)
    )
    assert (centre_lat[0], abs(centre_lon[0])) == pytest.approx((0, 180))


def test_sums_of_shuffled_parts_add_up_to_the_whole():
    rng = np.random.default_rng(0)
    lat, lon, labels = rng.uniform(-90, 90, 999), rng.uniform(-180, 180, 999), rng.integers(-1, 4, 999)
    parts = [
        sphere.vector_sums(lat=lat[rows], lon=lon[rows], labels=labels[rows], count=4)
        for rows in np.split(rng.permutation(999), 3)
    ]
    assert np.array_equal(sum(parts), sphere.vector_sums(lat=lat, lon=lon, labels=labels, count=4))


@given(lats, lons, offsets, offsets)
def test_the_local_map_keeps_lengths_and_inverts(origin_lat, origin_lon, east, north):
    origin = {"origin_lat": origin_lat, "origin_lon": origin_lon}
    lat, lon = sphere.unproject(east_m=east, north_m=north, **origin)
    assert sphere.project(lat=lat, lon=lon, **origin) == pytest.approx((east, north), abs=1e-6)
    axes = sphere.tangent_axes(origin_lat, origin_lon)
    assert sphere.on_tangent(axes, lat, lon) == pytest.approx((east, north), abs=1e-6)
    apart = sphere.distance_m(lat=lat, lon=lon, to_lat=origin_lat, to_lon=origin_lon)
    assert apart == pytest.approx(np.hypot(east, north), rel=1e-4, abs=1e-6)


def test_east_and_north_point_the_right_way():
    found = sphere.project(lat=60.001, lon=10.001, origin_lat=60, origin_lon=10)
    assert found == pytest.approx((55.6, 111.2), abs=0.05)
