"""The component that passes on some events."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dense.core.arrays import Bools
from dense.events.published import NO_EVENT, Kind, Period
from dense.graph.component import Port, Step, StepContext
from dense.graph.ports import Tracked
from dense.regions.exchange import Stage

Kinds = Annotated[
    list[Literal["unusual", "routine", "unknown"]],
    BeforeValidator(lambda kinds: [kinds] if isinstance(kinds, str) else kinds),
]


class Filter(Step):
    """Passes on the events that meet every threshold given, in the periods when they do."""

    inputs = (Port.EVENTS,)
    output = Port.EVENTS

    kind: Kinds | None = Field(None, min_length=1, description="One or more of unusual, routine and unknown")
    min_size: int = Field(0, ge=0, le=10**12, description="In devices")
    min_density: float = Field(0, ge=0, description="In devices per km²")
    min_score: float | None = None

    def run(self, context: StepContext, tracked: Tracked) -> Stage[Tracked]:
        period = tracked.period
        if period is not None:
            period = context.published = replace(period, sightings=period.sightings.take(self._passes(period)))
        passed = yield from context.region.broadcast(None if period is None else period.sightings.event)
        events = np.where(np.isin(tracked.events, passed), tracked.events, NO_EVENT)
        return replace(tracked, events=events, period=period)

    def _passes(self, period: Period) -> Bools:
        from dense.events.chronicle import Events

        events = Events.of(period)
        passes: Bools = (events.peak_size >= self.min_size) & (events.peak_density >= self.min_density)
        if self.kind is not None:
            passes &= np.isin(events.kind, [Kind[kind.upper()] for kind in self.kind])
        if self.min_score is not None:
            passes &= events.score >= self.min_score
        return passes
