"""The component that passes on some events."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from dense.core.arrays import Bools
from dense.core.units import parse_duration_us
from dense.events.published import NO_EVENT, Kind, Period
from dense.graph.component import Context, Port, Step, StepContext
from dense.graph.ports import Tracked
from dense.graph.settings import ONE_OR_MORE, Attachment, Duration
from dense.regions.exchange import Stage

if TYPE_CHECKING:
    from dense.events.zones import Zones

Kinds = Annotated[list[Literal["unusual", "routine", "unknown"]], ONE_OR_MORE]
Patterns = Annotated[list[Literal["crowd", "arrivals", "jam", "moving"]], ONE_OR_MORE]


class Filter(Step):
    """Passes on the events that meet every condition given, in the periods when they do."""

    inputs = (Port.EVENTS,)
    output = Port.EVENTS

    kind: Kinds | None = Field(None, min_length=1, description="One or more of unusual, routine and unknown")
    min_size: int = Field(0, ge=0, le=10**12, description="In devices")
    min_density: float = Field(0, ge=0, description="In devices per km²")
    min_score: float | None = None
    min_duration: Duration | None = Field(None, description="Since the event was first seen")
    pattern: Patterns | None = Field(None, min_length=1, description="One or more of crowd, arrivals, jam and moving")
    inside: Attachment | None = Field(None, description="A GeoJSON file of polygons, one of which must hold its centre")
    outside: Attachment | None = Field(None, description="The same, none of which may")

    def check(self, context: Context) -> None:
        _ = self._areas

    @cached_property
    def _areas(self) -> "list[tuple[Zones, bool]]":
        """Each area that was given, and whether it must hold an event."""
        if self.inside is None and self.outside is None:
            return []
        from dense.traces.formats.shape_files import read_zones

        return [(file.read(read_zones), holds) for file, holds in ((self.inside, True), (self.outside, False)) if file]

    def run(self, context: StepContext, tracked: Tracked) -> Stage[Tracked]:
        period = tracked.period
        if period is not None:
            period = context.published = replace(period, sightings=period.sightings.take(self._passes(period)))
        passed = yield from context.region.broadcast(None if period is None else period.sightings.event)
        events = np.where(np.isin(tracked.events, passed), tracked.events, NO_EVENT)
        return replace(tracked, events=events, period=period)

    def _passes(self, period: Period) -> Bools:
        from dense.events.chronicle import Events
        from dense.events.output.features import PATTERN_NAMES

        events = Events.of(period)
        passes: Bools = (events.peak_size >= self.min_size) & (events.peak_density >= self.min_density)
        if self.kind is not None:
            passes &= np.isin(events.kind, [Kind[kind.upper()] for kind in self.kind])
        if self.min_score is not None:
            passes &= events.score >= self.min_score
        if self.min_duration is not None:
            passes &= events.end_us - events.start_us >= parse_duration_us(self.min_duration)
        if self.pattern is not None:
            passes &= np.isin(PATTERN_NAMES, self.pattern)[events.pattern]
        for area, holds in self._areas:
            passes &= area.hold(lat=events.lat, lon=events.lon) == holds
        return passes
