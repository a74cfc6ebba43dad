import numpy as np
import pytest

import dense
from dense.core.sphere import distance_m
from dense.simulate.city import City

HOUR_US = 3600 * 10**6


def test_a_position_depends_only_on_seed_device_and_time():
    city = City(devices=200, days=1)
    trace = city.fixes()
    assert len(trace) == 200 * 144
    assert np.all(np.diff(trace.time_us) >= 0) and city.start_us <= trace.time_us[0] < trace.time_us[-1] < city.end_us
    some = trace.take(slice(None, None, -97))
    assert city.positions(some.time_us, some.device).lat == pytest.approx(some.lat, abs=1e-12)
    assert np.all(City(devices=200, days=1, seed=1).positions(some.time_us, some.device).lat != some.lat)


def test_devices_move_at_the_speed_that_they_report():
    city = City(devices=500)
    for time_us in range(city.end_us - 24 * HOUR_US, city.end_us, HOUR_US // 2):
        before, after = city.positions(time_us), city.positions(time_us + 60 * 10**6)
        moved_m = distance_m(lat=before.lat, lon=before.lon, to_lat=after.lat, to_lon=after.lon)
        assert np.all(moved_m < np.maximum(before.speed, after.speed) * 60 * 1.4 + 30)


@pytest.mark.parametrize("name", ["depot", "jam", "parade", "concert"])
@pytest.mark.parametrize("devices", [3000, 20_000])
def test_gatherings_are_whole_clusters_and_nothing_else_is(name, devices):
    city = City(devices)
    gathering = city.truth[name]
    time_us = gathering.end_us - HOUR_US
    present = city.positions(time_us)
    labels = dense.cluster(lat=present.lat, lon=present.lon, eps="100m", min_points=30)
    assert labels.max() + 1 == sum(other.active(time_us, other.trickle_s) for other in city.truth.values())
    assert labels[gathering.members].min() == labels[gathering.members].max() >= 0
    lat, lon = gathering.centre(time_us)
    members = present.take(np.array(gathering.members))
    assert distance_m(lat=members.lat.mean(), lon=members.lon.mean(), to_lat=lat, to_lon=lon) < 40
    assert gathering.active(time_us - 48 * HOUR_US) == gathering.daily


def test_the_concert_is_loud_only_there_and_then():
    city = City()
    concert = city.truth["concert"]
    lat, lon = concert.centre(concert.start_us)
    there, far = city.sound_db(lat=[lat, lat + 0.03], lon=lon, time_us=concert.start_us + HOUR_US)
    assert there > 90 and far < 60
    assert city.sound_db(lat=lat, lon=lon, time_us=concert.start_us - HOUR_US) < 60


def test_a_tiny_city_is_refused():
    with pytest.raises(dense.InputError, match="at least 100"):
        City(devices=5)
