"""The settings that the three models share."""

import math
from dataclasses import dataclass
from numbers import Real

from dense.core.errors import InputError

_RANGES = {
    "eps": (1e-100, 1e100),
    "mu": (1e-3, 1e15),
    "beta": (1e-3, 1),
    "decay": (1e-15, 1e9),
    "stream_speed": (1e-6, 1e15),
}


@dataclass(frozen=True)
class ModelSettings:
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
