"""k-sampling and rate-allocation"""

from typing import Literal

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from dense.core.arrays import Floats
from dense.core.units import Budget
from dense.events.published import NO_EVENT, Kind
from dense.graph.component import Allocation, Port, Step, StepContext
from dense.graph.ports import Draw, Tracked
from dense.graph.settings import Name, Share
from dense.regions.exchange import Stage

_WELCOME_BY_REACH = np.array([0.0, 0.8, 1.0])
_REST_PERIODS = 8  # after this long, a device that was chosen is as welcome as any


class RateAllocation(Allocation):
    """Sets each period's k to the application's fair share of what the nodes can process within its deadline."""


class KSampling(Step):
    """Chooses k representatives of the events, and asks them for a reading."""

    inputs = (Port.EVENTS,)
    optional_inputs = (Port.BUDGET,)
    output = Port.READINGS

    sensor: Name | None = Field(None, description="What to ask for. If absent, devices are chosen but not asked")
    k: Share = Field("10%", description="A count, or a share of the events' members, if there is no budget")
    method: Literal["balanced", "kde", "uniform"] = "balanced"
    all_events: bool = Field(False, description="Whether to sample routine events too")
    allocated_to: SkipJsonSchema[str | None] = None  # set in composition, so that no other application shares the step

    def run(self, turn: StepContext, tracked: Tracked) -> Stage[None]:
        """Where no member takes requests, as in a replay of files, the choice is that of `dense detect`."""
        from dense.core.arrays import find
        from dense.sampling.stage import sample_events

        region, askable = turn.region, 0
        if self.sensor is not None:
            sampled = (tracked.events != NO_EVENT) & ((tracked.kinds != Kind.ROUTINE) | self.all_events)
            counts = yield from region.gather(np.count_nonzero(turn.presence.reach[sampled]))
            askable = yield from region.broadcast(int(sum(counts)))
        asking = askable > 0
        allocated = self.allocated_to is not None and turn.allowance is not None
        choice = yield from sample_events(
            region,
            period=tracked.period,
            present=turn.presence.fixes,
            event=tracked.events,
            budget=Budget.parse(str(turn.allowance) if allocated else self.k),
            method=self.method,
            all_events=self.all_events,
            preference=_preference(turn) if asking else None,
            spare=turn.spare or None,
            eps_m=tracked.eps.reach_m,
            stand_ins=asking,
        )
        if asking:
            chosen = yield from region.broadcast(choice.samples.device)
            rows, turn.marks = find(turn.presence.fixes.device, chosen), turn.marks.copy()
            turn.marks[rows[rows >= 0]] = turn.end_us
        if region.coordinates:
            turn.published = Draw(choice.samples, choice.stand_in if asking else choice.stand_in[:0], askable)


def _preference(turn: StepContext) -> Floats:
    """Higher for a device that is easy to reach, well charged and rested. Its mark is when it was last chosen."""
    presence = turn.presence
    charge = np.clip(np.nan_to_num(presence.fixes.battery, nan=1.0) * 2, 0.05, 1)
    rested = np.where(turn.marks == -1, 1, (turn.end_us - turn.marks) / (turn.period_us * _REST_PERIODS))
    preference: Floats = _WELCOME_BY_REACH[presence.reach] * charge * np.clip(rested, 0.1, 1) ** 2
    return preference
