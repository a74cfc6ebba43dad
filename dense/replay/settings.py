"""The settings of `dense detect`, and the graph that it runs."""

from dataclasses import dataclass, field
from typing import Any

from dense.core.fixes import Fixes
from dense.core.units import Budget, Radius, format_duration
from dense.events.settings import Tracking
from dense.graph.graph import ComponentSpec, Graph
from dense.graph.registry import load_component
from dense.graph.settings import Attachment
from dense.sampling.design import Method


@dataclass(frozen=True)
class DetectOptions:
    """What the user gave. Any of the first four may be left open."""

    eps: Radius | None = None
    min_points: int | None = None
    period_us: int | None = None
    ttl_us: int | None = None
    tz: str = "UTC"
    routine: bool = True
    sensitivity: float = 1.0
    attached: dict[str, Attachment] = field(default_factory=dict)  # the tracker's files, by their settings
    budget: Budget = Budget(0)  # noqa: RUF009 (it is frozen)
    method: Method = "balanced"
    sample_all: bool = False  # routine events get a share of the budget too

    def __post_init__(self) -> None:
        Tracking(Radius(1), 1, 1, self.tz, self.routine, self.sensitivity)  # refuses bad values before any reading

    def complete(self) -> "DetectSettings | None":
        """The settings, if none is left to choose."""
        if self.eps is None or self.min_points is None or self.period_us is None or self.ttl_us is None:
            return None
        return DetectSettings(self, self.eps, self.min_points, self.period_us, self.ttl_us)

    def choose(self, sample: Fixes, total: int) -> "DetectSettings":
        """Fill in the rest from a sample of a trace that has `total` fixes."""
        from dense.tuning.choose import choose

        made = choose(
            sample, eps=self.eps, min_points=self.min_points, period_us=self.period_us, ttl_us=self.ttl_us, total=total
        )
        return DetectSettings(self, made.eps, made.min_points, made.period_us, made.ttl_us, made.reasons)


@dataclass(frozen=True)
class DetectSettings:
    """The options, with nothing left open."""

    options: DetectOptions
    eps: Radius
    min_points: int
    period_us: int
    ttl_us: int
    chosen: dict[str, str] = field(default_factory=dict)  # why, for each setting that was chosen from the data

    def graph(self) -> Graph:
        """The application that finds the same events, here or on nodes."""
        given, parts = self.options, list[ComponentSpec]()

        def add(name: str, use: str, **settings: Any) -> None:
            kind, inputs = load_component(use), [part.name for part in parts[-1:]]
            parts.append(ComponentSpec(name, use, kind.role, inputs, kind.output, settings, local_time=True))

        add("gps", "gps-ingest")
        add("clusters", "dynamic-clustering", eps=str(self.eps), min_points=self.min_points)
        files = dict.fromkeys(("zones", "places", "saved_routine")) | given.attached
        add("events", "event-tracking", routine=given.routine, sensitivity=given.sensitivity, **files)
        if given.budget.amount:
            add("sample", "k-sampling", k=str(given.budget), method=given.method, all_events=given.sample_all)
        return Graph(
            name="detect",
            stream="detect",
            period_us=self.period_us,
            ttl_us=self.ttl_us,
            grace_us=0,
            deadline_us=0,
            replay=True,
            tz=given.tz,
            keep_us=0,
            keep_bytes=0,
            parts=parts,
        )

    def described(self) -> dict[str, Any]:
        """The settings as users type them."""
        return {
            "eps": str(self.eps),
            "min_points": self.min_points,
            "period": format_duration(self.period_us),
            "ttl": format_duration(self.ttl_us),
            "budget": str(self.options.budget),
            "method": self.options.method,
            "sample_all": self.options.sample_all,
            "tz": self.options.tz,
            "routine": self.options.routine,
            "sensitivity": self.options.sensitivity,
        }
