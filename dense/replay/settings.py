"""What a replay is asked to do, and the settings that it runs with once the open ones are chosen."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dense.core.fixes import Fixes
from dense.core.units import Budget, Radius, format_duration
from dense.events.settings import Tracking
from dense.sampling.design import Method

if TYPE_CHECKING:
    from dense.events.zones import Zones


@dataclass(frozen=True)
class DetectOptions:
    eps: Radius | None
    min_points: int | None
    period_us: int | None
    ttl_us: int | None
    tz: str
    routine: bool
    sensitivity: float
    zones: "Zones | None"
    budget: Budget
    method: Method
    sample_all: bool  # routine events get a share of the budget too
    members: bool

    def __post_init__(self) -> None:
        self._tracking(Radius(1), 1, 1)  # refuses bad values before any reading

    def complete(self) -> "DetectSettings | None":
        """The settings, if none is left to choose."""
        if self.eps is None or self.min_points is None or self.period_us is None or self.ttl_us is None:
            return None
        return DetectSettings(self, self._tracking(self.eps, self.min_points, self.period_us), self.ttl_us)

    def choose(self, sample: Fixes, total: int) -> "DetectSettings":
        """Fill in the rest from a sample of a trace that has `total` fixes."""
        from dense.tuning.choose import choose

        made = choose(
            sample, eps=self.eps, min_points=self.min_points, period_us=self.period_us, ttl_us=self.ttl_us, total=total
        )
        return DetectSettings(
            self, self._tracking(made.eps, made.min_points, made.period_us), made.ttl_us, made.reasons
        )

    def _tracking(self, eps: Radius, min_points: int, period_us: int) -> Tracking:
        return Tracking(eps, min_points, period_us, self.tz, self.routine, self.sensitivity, self.zones)


@dataclass(frozen=True)
class DetectSettings:
    request: DetectOptions
    tracking: Tracking
    ttl_us: int
    chosen: dict[str, str] = field(default_factory=dict)  # why, for each setting that was chosen from the data

    @property
    def period_us(self) -> int:
        return self.tracking.period_us

    def described(self) -> dict[str, Any]:
        """As users type them."""
        return {
            "eps": str(self.tracking.eps),
            "min_points": self.tracking.min_points,
            "period": format_duration(self.period_us),
            "ttl": format_duration(self.ttl_us),
            "budget": str(self.request.budget),
            "method": self.request.method,
            "sample_all": self.request.sample_all,
            "tz": self.request.tz,
            "routine": self.request.routine,
            "sensitivity": self.request.sensitivity,
        }
