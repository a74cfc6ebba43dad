"""A replay with hindsight: two passes of the one period function, each with a step that wraps event tracking."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from dense.core.calendar import local_us
from dense.core.units import DAY_US, Radius
from dense.events.hindsight import DayNotes, DayStart, Hindsight
from dense.events.routine.fleet import HISTORY_US
from dense.events.state import RegionRoutine, TrackingState
from dense.graph.component import Port, Step, StepContext
from dense.graph.ports import Clustered, Tracked
from dense.period import SOURCE, StepChain
from dense.regions.exchange import Stage
from dense.replay.base import Replay
from dense.replay.periods import ClosedPeriod
from dense.results.batches import OnDisk
from dense.traces.trace import Progress


def with_hindsight(
    replay: Replay, chain: StepChain, eps: Radius, min_points: int, progress: Progress
) -> StepChain | None:
    """Learn from the whole trace, and return the chain that judges each day by the others. None if it is too short."""
    if replay.span_us + 2 * chain.period_us < HISTORY_US:
        return None
    spec, tracker = next((spec, step) for spec, step in chain.steps if step.output == Port.EVENTS)
    learner = _DailyLearner(tracker=tracker, eps=eps, min_points=min_points)
    learning = replace(chain, steps=[(replace(spec, inputs=[SOURCE]), learner)])
    days = _NotesOnDisk()
    for notes in filter(None, replay.periods(learning, _notes, progress)):
        days.add(notes)
    local, shared = replay.state.shard.local.get(spec.key), replay.state.central.shared.get(spec.key)
    replay.rewind()
    if local is None or shared is None or shared["state"].fleet.history_needed_us or not days:
        return None
    days.add(local["day_start"].notes(local["state"], shared["state"]))
    hindsight = Hindsight(days, shared["state"], spec.tz)
    tracking = _HindsightTracker(tracker=tracker, hindsight=hindsight, routine=tracker.export([local], shared))
    return replace(chain, steps=[(each, tracking if each is spec else step) for each, step in chain.steps])


class _NotesOnDisk(Mapping[int, DayNotes]):
    """Each day's notes, in a temporary file, since a city's take megabytes. A copy for a Dask worker is in memory."""

    def __init__(self) -> None:
        self._notes = OnDisk[DayNotes]()
        self._indexes: dict[int, int] = {}  # by day

    def add(self, notes: DayNotes) -> None:
        self._indexes[notes.day] = len(self._notes)
        self._notes.append(notes)

    def __getitem__(self, day: int) -> DayNotes:
        return self._notes[self._indexes[day]]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indexes)

    def __len__(self) -> int:
        return len(self._indexes)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _notes(closed: ClosedPeriod) -> DayNotes | None:
    notes: DayNotes | None = closed.outputs[closed.chain.steps[0][0].key]
    return notes


def _day(context: StepContext) -> int:
    return local_us(context.end_us - context.period_us // 2, context.tz) // DAY_US


class _Wrapper(Step):
    """Stands in for event tracking."""

    tracker: Any

    def arrivals_us(self, period_us: int) -> int:
        length_us: int = self.tracker.arrivals_us(period_us)
        return length_us


class Learner(_Wrapper):
    """Only learns the routine, which takes no clusters."""

    eps: Any
    min_points: int

    def run(self, context: StepContext, *inputs: Any) -> Stage[Any]:
        yield from self.tracker.learn(context, self.eps, self.min_points)


class _DailyLearner(Learner):
    """Learns, and in the first period of each day gives its notes on the day before."""

    def run(self, context: StepContext, *inputs: Any) -> Stage[DayNotes | None]:
        day, notes = _day(context), None
        day_start = context.local["day_start"] if context.local else DayStart.of(day, RegionRoutine(), TrackingState())
        if day > day_start.day:
            state = context.local["state"], context.shared["state"]
            notes, day_start = day_start.notes(*state), DayStart.of(day, *state)
        yield from super().run(context)
        context.local["day_start"] = day_start
        return notes


class _HindsightTracker(_Wrapper):
    """Tracks events, starting each day from the routine of the others."""

    output = Port.EVENTS

    hindsight: Any
    routine: Any  # as the first pass left it, which is what a node would have learnt

    def export(self, local: list[Any], shared: Any) -> Any:
        return self.routine

    def run(self, context: StepContext, clustered: Clustered) -> Stage[Tracked]:
        day = _day(context)
        if context.shared is None or day != context.shared["day"]:
            local = context.local["state"] if context.local else RegionRoutine()
            shared = context.shared["state"] if context.shared else self.hindsight.start()
            context.local, context.shared = ({"state": state} for state in self.hindsight.state_for(day, local, shared))
        tracked: Tracked = yield from self.tracker.run(context, clustered)
        context.shared["day"] = day
        return tracked
