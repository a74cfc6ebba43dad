"""What the way that fixes move says about who made them."""

import numpy as np

from dense.core.arrays import Floats
from dense.core.fixes import Fixes
from dense.core.sphere import unit_vectors
from dense.core.units import EARTH_RADIUS_M, SECOND_US

_FASTEST_MPS = 300
_FEWEST_FIXES = 30  # to tell one device from a crowd
_SHORTEST_PATH_M = 100
_SHORTEST_LOG_US = 1800 * SECOND_US


def could_be_devices(fixes: Fixes) -> bool:
    """Tell whether nine steps in ten, from each device's fix to its next, are ones that an aircraft could make."""
    fixes = fixes.take(np.lexsort((fixes.time_us, fixes.device)))
    same = fixes.device[1:] == fixes.device[:-1]
    too_far = _metres(fixes, 1) > _FASTEST_MPS * np.diff(fixes.time_us) / SECOND_US
    return bool(10 * np.count_nonzero(too_far & same) <= np.count_nonzero(same))


def is_one_path(fixes: Fixes) -> bool:
    """Tell whether fixes in time order follow on from each other, as one device's do and a crowd's do not."""
    if len(fixes) < _FEWEST_FIXES or not np.median(np.diff(fixes.time_us)):
        return False
    across_m = np.median(_metres(fixes, len(fixes) // 2))
    return bool(across_m > max(_SHORTEST_PATH_M, 10 * np.median(_metres(fixes, 1))))


def is_one_logger(fixes: Fixes) -> bool:
    """Tell whether fixes in time order come at a steady interval for long, as one device's do even at rest."""
    if len(fixes) < _FEWEST_FIXES or fixes.time_us[-1] - fixes.time_us[0] < _SHORTEST_LOG_US:
        return False
    gaps_us = np.diff(fixes.time_us)
    usual_us = np.median(gaps_us)
    return bool(np.mean(np.abs(gaps_us - usual_us) < usual_us / 4) > 0.8)


def _metres(fixes: Fixes, rows: int) -> Floats:
    """Measure the straight line from each fix to the one that is some rows later."""
    vectors = unit_vectors(lat=fixes.lat, lon=fixes.lon)
    metres: Floats = np.linalg.norm(vectors[rows:] - vectors[:-rows], axis=1) * EARTH_RADIUS_M
    return metres
