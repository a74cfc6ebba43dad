import itertools

import numpy as np
import pytest

from dense.core.units import METRES_PER_DEGREE
from dense.regions.plan import Plan

QUARTERS = Plan(Plan.whole().split(np.array([0])).starts, np.arange(4))


def test_a_city_is_not_in_the_halo_of_a_distant_tile_that_touches_a_pole():
    assert QUARTERS.near(lat=np.array([39.9, 80.0]), lon=np.array([116.4, 90.0]), reach_m=200, skip=3) == {}


@pytest.mark.parametrize("reach_m", [200, 500_000])
@pytest.mark.parametrize("centre", [(0, 0), (60, 0), (89.999, 90), (-90, 0), (-45, 180)])
def test_a_halo_holds_every_device_with_a_neighbour_in_the_tile(centre, reach_m):
    reach, random = np.radians(reach_m / METRES_PER_DEGREE), np.random.default_rng(0)
    lat, lon = np.radians(centre)
    points = random.normal([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 2 * reach, (600, 3))
    points /= np.linalg.norm(points, axis=1)[:, None]
    lat, lon = np.degrees([np.arctan2(points[:, 2], np.hypot(*points.T[:2])), np.arctan2(points[:, 1], points[:, 0])])
    close = np.linalg.norm(points[:, None] - points, axis=2) <= 2 * np.sin(reach / 2)
    owners = QUARTERS.owner(lat=lat, lon=lon)
    for own, other in itertools.permutations(np.unique(owners), 2):
        halos = QUARTERS.near(lat=lat[owners == own], lon=lon[owners == own], reach_m=reach_m, skip=own)
        assert set(np.flatnonzero(close[owners == own][:, owners == other].any(axis=1))) <= set(halos.get(other, ()))
