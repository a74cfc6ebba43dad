"""An application's graph, once it has been checked."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from dense.core.codec import storable
from dense.core.units import format_duration, parse_duration_us


class Port(StrEnum):
    """What one component gives to the next."""

    FIXES = "fixes"  # carries the region's `Presence`
    CLUSTERS = "clusters"  # carries `Clustered`
    EVENTS = "events"  # carries `Tracked`
    BUDGET = "budget"
    READINGS = "readings"
    ESTIMATES = "estimates"


class Role(StrEnum):
    """Which base class a component has, and so where it runs."""

    INGEST = "ingest"
    SOURCE = "source"
    STEP = "step"
    BUDGET = "budget"
    TRANSFORM = "transform"
    AGGREGATE = "aggregate"
    SINK = "sink"


INGESTS = (Role.INGEST, Role.SOURCE)


def reporting_us(period_us: int, ttl_us: int) -> int:
    """How recent a device's fix must be for the device to count as reporting."""
    return max(ttl_us // 2, period_us)


@storable("graph.Card")
@dataclass(frozen=True)
class ComponentInfo:
    """What a node can tell others about a component that it has."""

    use: str
    role: str
    inputs: list[str]
    optional_inputs: list[str]
    output: str | None
    local_time: bool
    batch: int
    summary: str
    package: str
    settings: dict[str, dict[str, Any]]  # by name: its description, whether it is required, and its default


@storable("graph.Part")
@dataclass(frozen=True)
class ComponentSpec:
    """One component of one graph."""

    name: str
    use: str
    role: str
    inputs: list[str]  # names of earlier parts, in the order of the component's ports
    output: str | None
    settings: dict[str, Any]  # JSON, with every default filled in and one spelling for each value
    local_time: bool = False
    batch: int = 1

    @property
    def is_for_people(self) -> bool:
        """Whether it is a sink that is handed messages, not notices."""
        return self.use == "notify"


@storable("graph.Graph")
@dataclass(frozen=True)
class Graph:
    """An application's settings, and its components."""

    name: str
    stream: str
    period_us: int
    ttl_us: int
    grace_us: int
    deadline_us: int
    replay: bool
    tz: str
    keep_us: int  # history older than this is deleted, under the wall clock
    keep_bytes: int  # and so is the oldest history beyond this size
    parts: list[ComponentSpec]  # inputs first
    auto_tz: bool | None = None  # the zone is that of the devices' position, and `tz` only stands in for it
    study: dict[str, str] | None = None  # for participants: its name, run_by, purpose and contact

    def in_zone(self, tz: str) -> "Graph":
        """The graph as if it had given this `tz`."""
        return replace(self, tz=tz, auto_tz=None)

    def part(self, name: str) -> ComponentSpec:
        return next(part for part in self.parts if part.name == name)

    def having(self, role: Role) -> list[ComponentSpec]:
        return [part for part in self.parts if part.role == role]

    def giving(self, port: Port) -> list[ComponentSpec]:
        return [part for part in self.parts if part.output == port]

    @property
    def ingests(self) -> list[ComponentSpec]:
        return [part for part in self.parts if part.role in INGESTS]

    @property
    def where(self) -> str | None:
        """The condition that its ingests put on the stream's fixes."""
        return next((part.settings.get("where") for part in self.ingests), None)

    @property
    def silent_after_us(self) -> int:
        """How long the stream may be quiet before sinks are told. By default, they hear before its devices lapse."""
        given = [parse_duration_us(text) for part in self.ingests if (text := part.settings.get("silent_after"))]
        return min(given, default=reporting_us(self.period_us, self.ttl_us))

    @property
    def keeps_ids(self) -> bool:
        return any(part.settings.get("ids") == "keep" for part in self.ingests)

    @property
    def samplers(self) -> list[ComponentSpec]:
        return [part for part in self.having(Role.STEP) if part.output == Port.READINGS]

    def budget_of(self, sampler: ComponentSpec) -> ComponentSpec | None:
        return next((part for part in self.having(Role.BUDGET) if part.name in sampler.inputs), None)

    def fed_by(self, sampler: ComponentSpec) -> list[ComponentSpec]:
        """The transforms and aggregates that a sampler's readings pass through, inputs first."""
        reached = {sampler.name: sampler}
        for part in self.parts:
            if part.role in (Role.TRANSFORM, Role.AGGREGATE) and part.inputs[0] in reached:
                reached[part.name] = part
        return list(reached.values())[1:]

    def works_like(self, other: "Graph") -> bool:
        """Whether two graphs agree in their described settings, and in their fix filters and clusterers."""

        def early_steps(graph: Graph) -> list[tuple[str, dict[str, Any]]]:
            steps = (part for part in graph.having(Role.STEP) if part.output in (Port.FIXES, Port.CLUSTERS))
            return [(part.use, part.settings) for part in steps]

        return self.described() == other.described() and early_steps(self) == early_steps(other)

    def described(self) -> dict[str, Any]:
        """Give the settings behind its events and samples, as summary.json has them."""
        trackers = self.giving(Port.EVENTS)
        clustering = self.part(trackers[0].inputs[0]).settings if trackers else {}
        budget = self.samplers and self.budget_of(self.samplers[0])
        fixed = self.samplers[0].settings["k"] if self.samplers else "0"
        return {
            "eps": clustering.get("eps"),
            "min_points": clustering.get("min_points"),
            "period": format_duration(self.period_us),
            "ttl": format_duration(self.ttl_us),
            "budget": f"{budget.settings['min']} to {budget.settings['max']}" if budget else fixed,
            "tz": self.tz,
            "routine": bool(trackers and trackers[0].settings["routine"]),
        }
