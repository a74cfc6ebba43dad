"""The components that choose representatives, and decide how many."""

from importlib import import_module
from typing import Any, Literal, cast

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from dense.core.arrays import Floats, Ints
from dense.core.units import Budget
from dense.events.published import NO_EVENT, Kind
from dense.graph.component import Allocation, Port, Step, StepContext
from dense.graph.ports import Draw, Tracked
from dense.graph.settings import Name, Share
from dense.regions.exchange import Stage
from dense.sampling.design import METHODS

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

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        import_module("dense.sampling.estimates")
        return [{"k": 10, "sensor": "any", "method": method} for method in METHODS]

    def run(self, context: StepContext, tracked: Tracked) -> Stage[Draw | None]:
        """Where no member takes requests, as in a replay of files, the choice is that of `dense detect`."""
        from dense.core.arrays import find
        from dense.sampling.stage import sample_events

        region, askable = context.region, 0
        if self.sensor is not None:
            sampled = (tracked.events != NO_EVENT) & ((tracked.kinds != Kind.ROUTINE) | self.all_events)
            counts = yield from region.gather(np.count_nonzero(context.presence.reach[sampled]))
            askable = yield from region.broadcast(int(sum(counts)))
        asking = askable > 0
        allocated = self.allocated_to is not None and context.allowance is not None
        choice = yield from sample_events(
            region,
            period=tracked.period,
            present=context.presence.fixes,
            event=tracked.events,
            budget=Budget.parse(str(context.allowance) if allocated else self.k),
            method=self.method,
            all_events=self.all_events,
            preference=_preference(context) if asking else None,
            spare=context.spare or None,
            eps_m=tracked.eps.reach_m,
            stand_ins=asking,
        )
        if asking:
            chosen = yield from region.broadcast(choice.samples.device)
            rows, context.device_state = find(context.presence.fixes.device, chosen), _last_chosen(context).copy()
            context.device_state[rows[rows >= 0]] = context.end_us
        if region.coordinates:
            context.published = Draw(choice.samples, choice.stand_in if asking else choice.stand_in[:0], askable)
        return cast(Draw | None, context.published)


def _last_chosen(context: StepContext) -> Ints:
    """When each device was last chosen, or -1."""
    return np.full(len(context.presence), -1) if context.device_state is None else context.device_state


def _preference(context: StepContext) -> Floats:
    """Higher for a device that is easy to reach, well charged and rested."""
    presence, chosen_us = context.presence, _last_chosen(context)
    charge = np.clip(np.nan_to_num(presence.fixes.battery, nan=1.0) * 2, 0.05, 1)
    rested = np.where(chosen_us == -1, 1, (context.end_us - chosen_us) / (context.period_us * _REST_PERIODS))
    preference: Floats = _WELCOME_BY_REACH[presence.reach] * charge * np.clip(rested, 0.1, 1) ** 2
    return preference
