"""Settings for a stream, from its first points."""

import math

import numpy as np
from scipy.spatial import KDTree

from dense.core.arrays import Floats
from dense.core.errors import InputError

SAMPLE = 3000  # about the weight that a model holds at the default speed and decay
_POINTS_PER_HALF_LIFE = 2000


def choose_decay(times: Floats) -> float:
    """The decay at which a half-life holds as many points as it does by default."""
    if not np.ptp(times):
        raise InputError("The first rows all have one time, so the stream's pace is unknown. Give --decay.")
    return _rounded(len(times) / np.ptp(times) / _POINTS_PER_HALF_LIFE)


def choose_eps(points: Floats, *, mu: float, points_per_half_life: float) -> float:
    """An eps at which most of the points lie in core micro-clusters, once the model has filled."""
    sample = points[: max(round(min(points_per_half_life / math.log(2), SAMPLE)), 2)]
    neighbours = min(math.ceil(mu), len(sample) - 1)
    reach = KDTree(sample).query(sample[:500], [neighbours + 1])[0]
    if not reach.any():
        raise InputError("The first rows are too few or too much alike to choose eps from. Give --eps.")
    return _rounded(np.quantile(reach[reach > 0], 0.8))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
