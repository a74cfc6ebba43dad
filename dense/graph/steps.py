"""The steps that a package can add. Each is one method on arrays, and the base class deals with the regions.

A node never loads a package's code. It runs the base class as a stand-in, which asks for each `compute` to be done in
a subprocess, on a node that has the package. The answers are journaled, so recovery needs no package.
"""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from dense.core.arrays import Columns, Floats, Ints, find, spread
from dense.core.errors import DenseError
from dense.core.units import Budget, Radius
from dense.events.published import NO_EVENT, Kind
from dense.graph.base import Step, StepContext
from dense.graph.graph import Port
from dense.graph.ports import Clustered, Draw, Tracked
from dense.graph.settings import Length, Name, Share
from dense.regions.exchange import Region, Stage

if TYPE_CHECKING:
    from dense.presence.settle import Presence
    from dense.sampling.groups import Candidates, Picks
    from dense.sampling.stage import Chooser

MAX_SUMMARY_BYTES = 16 << 20
_ROUTINE = int(Kind.ROUTINE)  # NumPy is slow to compare with an enum
_FIXES_AT_ONCE = 1 << 20
_WELCOME_BY_REACH = np.array([0.0, 0.8, 1.0])
_REST_PERIODS = 8  # after this long, a device that was chosen is as welcome as any


class ArrayStep(Step):
    """A step whose own work is a function of arrays, which can be done in another process."""

    method_name: ClassVar[str]  # what a subclass must define

    def compute(self, inputs: list[dict[str, Any]]) -> list[Any]:
        """Call the subclass's method on each input, and check what it returns. Equal inputs give equal answers."""
        answers = []
        for given in inputs:
            with _seeded(zlib.crc32(given["lat"].tobytes(), given.get("end_us", 0) // 1000 % 2**32)):
                answers.append(self._compute(**given))
        return answers

    def _compute(self, **given: Any) -> Any:
        raise NotImplementedError

    def _computed(self, key: str, region: Region, inputs: list[dict[str, Any]]) -> Stage[list[Any]]:
        if type(self) in STAND_INS.values() and inputs:
            answers: list[Any] = yield from region.call_out([key, inputs])
            return answers
        return self.compute(inputs)


@dataclass(frozen=True, eq=False)
class FixArrays(Columns):
    """Fixes as a filter sees them. They say nothing of whose they are."""

    lat: Floats
    lon: Floats
    time_us: Ints  # since the Unix epoch
    speed: NDArray[np.float32]  # in m/s, as the device reported it; NaN if it did not


class FixFilter(ArrayStep):
    """Drops some fixes before they count. A dropped fix is as if it was never sent."""

    inputs = (Port.FIXES,)
    output = Port.FIXES
    method_name = "keep"

    def keep(self, fixes: FixArrays) -> ArrayLike:
        """Return True for each fix to keep. Judge each fix alone, since they come in any order and any batches."""
        raise NotImplementedError

    def screen(self, key: str, region: Region, arrived: "Presence") -> Stage["Presence"]:
        """Filter a region's arrivals. Heartbeats and leaves, which have no position, all pass."""
        passed = ~np.isfinite(arrived.fixes.lat)
        located = np.flatnonzero(~passed)
        for start in range(0, len(located), _FIXES_AT_ONCE):
            rows = located[start : start + _FIXES_AT_ONCE]
            given = {name: getattr(arrived.fixes, name)[rows] for name in FixArrays.__annotations__}
            (passed[rows],) = yield from self._computed(key, region, [given])
        return arrived.where(passed)

    def run(self, context: StepContext, presence: "Presence") -> Stage["Presence"]:
        """Pass presence on. It was made from the screened fixes."""
        yield from ()
        return presence

    def _compute(self, **given: Any) -> NDArray[np.bool_]:
        return _column(self.keep(FixArrays(**given)), "b", len(given["lat"]), "keep must return one boolean per fix")


class Clusterer(ArrayStep):
    """Finds each period's clusters among all the devices present, which are gathered in one region for it."""

    inputs = (Port.FIXES,)
    output = Port.CLUSTERS
    method_name = "labels"

    eps: Length = Field(description="How far apart neighbours may be, such as 100m; `dense tune` suggests one")
    min_points: int = Field(ge=1, le=10**9, description="How many neighbours, itself included, make a device a core")

    @property
    def eps_m(self) -> float:
        return Radius.parse(self.eps).reach_m

    def labels(self, *, lat: Floats, lon: Floats) -> ArrayLike:
        """Return an integer for each device: its cluster, or -1 for noise. There are at least `min_points` devices.

        A clusterer that defines `learn` is also given its `summary`, and is asked about any number of devices.
        """
        raise NotImplementedError

    def learn(self, summary: bytes | None, *, lat: Floats, lon: Floats, time_us: Ints) -> bytes | None:
        """Add a period's new fixes, in order of time, to a summary of the stream. It is None at first.

        What this returns comes back next period, whatever fails meanwhile, unless the settings have changed.
        """

    def run_on_accurate(self, context: StepContext, presence: "Presence") -> Stage[Clustered]:
        """Run on the devices whose fixes are accurate enough for `eps`. The others are noise."""
        poor = presence.fixes.inaccurate(self.eps_m)
        if not np.count_nonzero(poor):
            return (yield from self.run(context, presence))
        clustered = yield from self.run(context, presence.where(~poor))
        return replace(clustered, labels=spread(clustered.labels, ~poor, -1))

    def run(self, context: StepContext, presence: "Presence") -> Stage[Clustered]:
        region, fixes, keeper = context.region, presence.fixes, context.region.homes[0]
        own: Any = {"lat": fixes.lat, "lon": fixes.lon, "time_us": fixes.time_us, "fresh": presence.fresh}
        parts = yield from region.gather([own, context.local], to=keeper)
        context.local, by_region = None, {}
        if region.index == keeper:
            context.local = max((memory for _, memory in parts if memory), key=lambda kept: len(kept[1]), default=None)
            everyone = {name: np.concatenate([part[name] for part, _ in parts]) for name in own}
            labels = np.full(len(everyone["lat"]), -1)
            if len(order := np.lexsort((everyone["time_us"], everyone["lon"], everyone["lat"]))):
                given = {name: column[order] for name, column in everyone.items()} | {"memory": context.local}
                ((labels[order], context.local),) = yield from self._computed(context.key, region, [given])
            by_region = dict(enumerate(np.split(labels, np.cumsum([len(part["lat"]) for part, _ in parts])[:-1])))
        mine = yield from region.scatter(by_region, sender=keeper)
        return Clustered(mine, Radius.parse(self.eps), self.min_points)

    def _compute(self, *, lat: Floats, lon: Floats, time_us: Ints, fresh: Any, memory: Any) -> Any:  # type: ignore[override]
        """Return the labels, numbered from 0 and from south to north, and the settings and summary to remember."""
        extra = {}
        if type(self).learn is not Clusterer.learn:
            settings = self.model_dump_json()
            summary = memory[1] if memory and memory[0] == settings else None
            new = np.flatnonzero(fresh | (summary is None))
            if len(new := new[np.argsort(time_us[new], kind="stable")]):
                summary = self.learn(summary, lat=lat[new], lon=lon[new], time_us=time_us[new])
            if not isinstance(summary, bytes) or len(summary) > MAX_SUMMARY_BYTES:
                raise DenseError(f"learn must return bytes, and at most {MAX_SUMMARY_BYTES >> 20} MB of them")
            memory, extra = [settings, summary], {"summary": summary}
        elif len(lat) < self.min_points:
            return np.full(len(lat), -1), None
        found = self.labels(lat=lat, lon=lon, **extra)
        labels = _column(found, "iu", len(lat), "labels must return one integer per device").astype(np.int64)
        rows = np.flatnonzero(labels != -1)[::-1]
        _, northernmost, cluster = np.unique(labels[rows], return_index=True, return_inverse=True)
        labels[rows] = np.argsort(np.argsort(-northernmost))[cluster]
        return labels, memory if extra else None


class Sampler(ArrayStep):
    """Chooses each event's representatives. The base class shares k among the events, and asks those chosen."""

    inputs = (Port.EVENTS,)
    optional_inputs = (Port.BUDGET,)
    output = Port.READINGS
    method_name = "choose"

    sensor: Name | None = Field(None, description="What to ask for. If absent, devices are chosen but not asked")
    k: Share = Field("10%", description="A count, or a share of the events' members, if there is no budget")
    method: Literal["balanced", "kde", "uniform"] = Field("uniform", description="The design that intervals assume")
    all_events: bool = Field(False, description="Whether to sample routine events too")
    allocated_to: SkipJsonSchema[str | None] = None  # set in composition, so that no other application shares the step

    def choose(self, *, lat: Floats, lon: Floats, k: int) -> tuple[ArrayLike, ArrayLike]:
        """Return the indices of at most k of one event's members, and their weights, which are scaled to its size."""
        raise NotImplementedError

    def run(self, context: StepContext, tracked: Tracked) -> Stage[Draw | None]:
        """Choose among the members that take requests or, if none does, as in a replay, among them all."""
        from dense.sampling.stage import sample_events

        region, presence, askable = context.region, context.presence, 0
        events = tracked.events if self.all_events else np.where(tracked.kinds == _ROUTINE, NO_EVENT, tracked.events)
        if self.sensor is not None:
            counts = yield from region.gather(np.count_nonzero((presence.reach > 0) & (events != NO_EVENT)))
            askable = yield from region.broadcast(int(sum(counts)))
        allocated = self.allocated_to is not None and context.allowance is not None
        if askable and context.device_state is None:
            context.device_state = np.full(len(presence), -1)  # when each device was last chosen
        choice = yield from sample_events(
            region,
            period=tracked.period,
            present=tracked.placed,
            event=events,
            budget=Budget.parse(str(context.allowance) if allocated else self.k),
            method=self.method,
            all_events=self.all_events,
            preference=partial(_preference, context) if askable else None,
            spare=context.spare or None,
            eps_m=tracked.eps.reach_m,
            stand_ins=askable > 0,
            chooser=self._chooser(context),
        )
        if askable:
            rows = find(presence.fixes.device, (yield from region.broadcast(choice.samples.device)))
            context.device_state[rows[rows >= 0]] = context.end_us
        draw = Draw(choice.samples, choice.stand_in if askable else choice.stand_in[:0], askable)
        context.published = draw if region.coordinates else None
        return draw

    def _chooser(self, context: StepContext) -> "Chooser | None":
        return partial(self._choose_in_each, context)

    def _choose_in_each(self, context: StepContext, members: "Candidates", quota: Ints) -> Stage["Picks"]:
        """Call `choose` for each event that is sampled here, on the members that can be asked, from south to north."""
        from dense.sampling.groups import Picks

        order = np.lexsort((members.device, members.speed, members.lon, members.lat, members.group))
        order = order[members.preference[order] > 0]
        groups = np.flatnonzero(quota)
        rows = np.split(order, members.group[order].searchsorted(groups[1:]))
        inputs = [
            {"lat": members.lat[own], "lon": members.lon[own], "k": k, "end_us": context.end_us}
            for own, k in zip(rows, quota[groups].tolist(), strict=True)
        ]
        answers = yield from self._computed(context.key, context.region, inputs)
        picked = [Picks(own[index], weight, own[index]) for own, (index, weight) in zip(rows, answers, strict=True)]
        return Picks.concat(picked)

    def _compute(self, *, lat: Floats, lon: Floats, k: int, end_us: int) -> Any:  # type: ignore[override]
        """`end_us` is only part of the seed, so that a crowd that stands still gets a new draw each period."""
        found: Any = self.choose(lat=lat, lon=lon, k=k)
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise DenseError(f"choose must return (indices, weights), not a {type(found).__name__}")
        indices = _column(found[0], "iu", None, "choose must return integer indices").astype(np.int64)
        weights = _column(found[1], "iuf", len(indices), "choose must return one weight per index").astype(np.float64)
        if not len(np.unique(indices)) == len(indices) <= k or not ((indices >= 0) & (indices < len(lat))).all():
            rule = f"choose must return at most k = {k} different indices, each from 0 to {len(lat) - 1}"
            raise DenseError(f"{rule}, and it returned {np.array2string(indices, threshold=20)}")
        if not ((weights > 1e-100) & (weights < 1e100)).all():
            raise DenseError("choose must return weights that are positive and finite")
        return indices, weights


STAND_INS: dict[str, type[ArrayStep]] = {Port.FIXES: FixFilter, Port.CLUSTERS: Clusterer, Port.READINGS: Sampler}


def stand_in(port: str, settings: dict[str, Any]) -> ArrayStep:
    """Build the base class that gives a port, from those of a package's settings that it has too."""
    base = STAND_INS[port]
    return base.model_validate({name: value for name, value in settings.items() if name in base.model_fields})


def _preference(context: StepContext, rows: Ints) -> Floats:
    """Score some devices, each higher if it is easy to reach, well charged, and has not been chosen lately."""
    presence, chosen_us = context.presence, context.device_state[rows]
    charge = np.clip(np.nan_to_num(presence.fixes.battery[rows], nan=1.0) * 2, 0.05, 1)
    rested = np.where(chosen_us == -1, 1, (context.end_us - chosen_us) / (context.period_us * _REST_PERIODS))
    preference: Floats = _WELCOME_BY_REACH[presence.reach[rows]] * charge * np.clip(rested, 0.1, 1) ** 2
    return preference


def _column(returned: object, kinds: str, length: int | None, rule: str) -> NDArray[Any]:
    """Check that a component returned one column, of one of NumPy's kinds of number."""
    column = np.asarray(returned)
    if column.ndim != 1 or length not in (None, len(column)) or (len(column) and column.dtype.kind not in kinds):
        what = f"{column.dtype} of shape {column.shape}" if column.ndim else repr(returned)[:80]
        raise DenseError(f"{rule}{'' if length is None else f' ({length:,} here)'}, and it returned {what}")
    return column


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of `random` and `numpy.random` for a while."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
