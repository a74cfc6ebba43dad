"""The settings that the three models share, and choosing them from a stream's first points."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from dense.core.arrays import Floats
from dense.core.errors import InputError

SAMPLE = 3000  # about the weight that a model holds at the default speed and decay

_POINTS_PER_HALF_LIFE = 2000
_RANGES = {
    "eps": (1e-100, 1e100),
    "mu": (1e-3, 1e15),
    "beta": (1e-3, 1),
    "decay": (1e-15, 1e9),
    "stream_speed": (1e-6, 1e15),
}


@dataclass(frozen=True)
class ModelSettings:
    """A stream model's settings, checked for range."""

    eps: float
    mu: float
    beta: float
    decay: float
    stream_speed: float

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value: object = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
                raise InputError(f"{name} must be a positive number, from {least:g} to {most:g}, not {value!r}.")

    @property
    def promotion(self) -> float:
        """The weight at which a candidate becomes a micro-cluster."""
        return float(self.beta * self.mu)

    def check_speed(self) -> None:
        """Refuse a `stream_speed` at which the whole stream would weigh less than one cluster."""
        most = -1 / math.expm1(-math.log(2) * self.decay / self.stream_speed)
        if most <= self.mu and self.mu > 1:
            raise InputError(
                f"No cluster can form: with decay={self.decay:g} and stream_speed={self.stream_speed:g}, all points "
                f"together never weigh more than {most:.3g}, and mu is {self.mu:g}. "
                "Raise stream_speed, or lower decay or mu."
            )


def choose_decay(times: Floats) -> float:
    """The decay at which a half-life holds as many points as it does by default."""
    if not np.ptp(times):
        raise InputError("The first rows all have one time, so the stream's pace is unknown. Give --decay.")
    return _rounded(len(times) / np.ptp(times) / _POINTS_PER_HALF_LIFE)


def choose_eps(points: Floats, *, mu: float, points_per_half_life: float) -> float:
    """An eps at which most of the points lie in core micro-clusters, once the model has filled."""
    from scipy.spatial import KDTree

    sample = points[: max(round(min(points_per_half_life / math.log(2), SAMPLE)), 2)]
    neighbours = min(math.ceil(mu), len(sample) - 1)
    reach = KDTree(sample).query(sample[:500], [neighbours + 1])[0]
    if not reach.any():
        raise InputError("The first rows are too few or too much alike to choose eps from. Give --eps.")
    return _rounded(np.quantile(reach[reach > 0], 0.8))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
