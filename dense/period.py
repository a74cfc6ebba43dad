"""The one period function. Files, Dask, the demo, a lone node and every region of a cluster all run it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dense.core.codec import storable
from dense.core.errors import COMPONENT_FAULTS, StepFailed, describe_error
from dense.events.members import MemberList, list_members
from dense.graph.component import Port, Step, StepContext
from dense.graph.graph import ComponentSpec, Graph, Role
from dense.graph.registry import Loader, is_built_in, load_component
from dense.graph.steps import Clusterer, FixFilter, stand_in
from dense.presence import stops
from dense.presence.forgotten import Forgotten
from dense.presence.settle import DeviceDirectory, Presence, nobody, settle
from dense.presence.time_zone import agree_on_zone
from dense.regions.exchange import Region, Stage

SOURCE = "source"  # stands for presence among a step's inputs
AUTO_TZ = "auto"  # stands for the time zone of the devices' position


@storable("runtime.StepSpec")
@dataclass(frozen=True)
class StepSpec:
    """One step of a period, as it is stored. Applications whose steps are equal can share them."""

    key: str  # the step's state is kept under this
    use: str
    settings: dict[str, Any]
    inputs: list[str]  # keys of earlier steps, or SOURCE
    tz: str
    hosted: str | None = None  # for a package's step, which a node runs through a stand-in: the port that it gives
    copies: str | None = None  # the key of the step whose state this one starts from

    def zone(self, taken: str | None) -> str:
        """The step's time zone, given the one that has been taken from the devices' position, if any has."""
        return (taken or "UTC") if self.tz == AUTO_TZ else self.tz

    @classmethod
    def of(cls, graph: Graph, part: ComponentSpec, keys: dict[str, str]) -> "StepSpec":
        """A graph's step, with no key yet, given the keys of the steps before it.

        A sampler with a budget is its application's own, and draws the least allowed until it is told better.
        """
        inputs = [SOURCE if graph.part(name).output == Port.FIXES else keys.get(name) for name in part.inputs]
        settings = part.settings
        if budget := graph.budget_of(part):
            settings = settings | {"k": str(budget.settings["min"]), "allocated_to": f"{graph.name}/{part.name}"}
        tz = (AUTO_TZ if graph.auto_tz else graph.tz) if part.local_time else "UTC"
        hosted = None if is_built_in(part.use) else part.output
        return cls("", part.use, settings, [key for key in inputs if key], tz, hosted)


@dataclass(frozen=True)
class StepChain:
    """What runs every period: its timing, and its steps, inputs first."""

    period_us: int
    ttl_us: int
    steps: list[tuple[StepSpec, Step]]
    listed: frozenset[str] = frozenset()  # the trackers whose events' members the coordinator is given

    @classmethod
    def build(cls, period_us: int, ttl_us: int, specs: Sequence[StepSpec], load: Loader | None = None) -> "StepChain":
        """Build the steps. Unless `load` is given, a package's steps get stand-ins, and its code is not imported."""

        def built(spec: StepSpec) -> Any:
            if spec.hosted and load is None:
                return stand_in(spec.hosted, spec.settings)
            return (load or load_component)(spec.use).model_validate(spec.settings)

        return cls(period_us, ttl_us, [(spec, built(spec)) for spec in specs])

    @classmethod
    def of(cls, graph: Graph, load: Loader = load_component) -> "StepChain":
        """Build one graph's steps, to run in this process."""
        keys = {part.name: key_of(part) for part in graph.having(Role.STEP)}
        specs = [replace(StepSpec.of(graph, graph.part(name), keys), key=key) for name, key in keys.items()]
        return cls.build(graph.period_us, graph.ttl_us, specs, load)

    @cached_property
    def filters(self) -> list[tuple[StepSpec, FixFilter]]:
        """The steps that must see every fix, so that no lesser fix may be shed before the period closes."""
        return [(spec, step) for spec, step in self.steps if isinstance(step, FixFilter)]

    @cached_property
    def summaries(self) -> set[str]:
        """The steps whose state may hold positions that cannot be traced to a device. They can learn it again."""
        return {spec.key for spec, step in self.steps if isinstance(step, Clusterer)}

    @cached_property
    def clusters(self) -> bool:
        return any(step.output == Port.CLUSTERS for _, step in self.steps)

    @cached_property
    def needs_speeds(self) -> bool:
        return any(step.output in (Port.EVENTS, Port.READINGS) for _, step in self.steps)

    @cached_property
    def arrivals_us(self) -> int:
        """For how long devices remember where they arrived. 0 if no step asks."""
        return max((step.arrivals_us(self.period_us) for _, step in self.steps), default=0)

    @cached_property
    def zone_quorum(self) -> int | None:
        """How many devices must be present to tell the time zone. None if no step waits for that."""
        if all(spec.tz != AUTO_TZ for spec, _ in self.steps):
            return None
        return min((spec.settings["min_points"] for spec, _ in self.steps if "min_points" in spec.settings), default=1)

    @property
    def slot_us(self) -> int:
        """The span in which only each device's greatest fix matters, or 0 if every fix does."""
        return 0 if self.filters else stops.slot_us(self.period_us) if self.arrivals_us else self.period_us


@storable("runtime.ShardState")
@dataclass
class ShardState:
    """What a region carries from one period to the next."""

    presence: Presence = field(default_factory=nobody)
    directory: DeviceDirectory = field(default_factory=DeviceDirectory)
    local: dict[str, Any] = field(default_factory=dict)  # by step
    left: Presence | None = None  # leaves, which are kept for `ttl` so that no older fix undoes them
    recovered: bool | None = None  # from an older engine's records, so the steps' device state is out of date


@dataclass
class CoordinatorState:
    """What only the coordinator knows and learns. Each dictionary is by step."""

    shared: dict[str, Any] = field(default_factory=dict)
    allowances: Mapping[str, int] = field(default_factory=dict)
    spare: list[float] = field(default_factory=list)  # cores, by region
    published: dict[str, Any] = field(default_factory=dict)
    members: dict[str, MemberList | None] = field(default_factory=dict)
    tz: str | None = None  # that AUTO_TZ stands for, once it is known. Every region has this one


def close_period(
    chain: StepChain, region: Region, end_us: int, arrived: Presence, state: ShardState, central: CoordinatorState
) -> Stage[dict[str, Any]]:
    """Advance one region to `end_us`: filter and settle its new fixes, then run each step. Returns their outputs."""
    yield from settle_period(chain, region, end_us, arrived, state)
    presence, state.recovered = state.presence, None
    if central.tz is None and chain.zone_quorum is not None:
        central.tz = yield from agree_on_zone(region, presence.fixes, chain.zone_quorum)
    for spec, _ in chain.steps:
        for states in (state.local, central.shared, presence.device_state):
            if spec.copies is not None and spec.copies in states and spec.key not in states:
                states[spec.key] = deepcopy(states[spec.copies])
    outputs: dict[str, Any] = {SOURCE: presence}
    contexts, arrivals = {}, None
    if chain.arrivals_us:
        arrivals = stops.arrivals_of(presence.device_state, end_us)
        arrivals = arrivals.with_points(presence.fixes, end_us - chain.arrivals_us)
    for spec, step in chain.steps:
        context = contexts[spec.key] = StepContext(
            spec.key,
            region,
            end_us,
            chain.period_us,
            spec.zone(central.tz),
            presence,
            allowance=central.allowances.get(spec.key),
            spare=central.spare,
            device_state=presence.device_state.get(spec.key),
            local=state.local.get(spec.key),
            shared=central.shared.get(spec.key),
            arrivals=arrivals,
        )
        with _blaming(spec):
            run: Callable[..., Stage[Any]] = step.run_on_accurate if isinstance(step, Clusterer) else step.run
            outputs[spec.key] = yield from run(context, *(outputs[key] for key in spec.inputs))
        if spec.key in chain.listed:
            tracked, labels = outputs[spec.key], outputs[spec.inputs[0]].labels
            central.members[spec.key] = yield from list_members(
                region, tracked.period, devices=presence.fixes.device, labels=labels, events=tracked.events
            )
    kept = {key: each.device_state for key, each in contexts.items() if each.device_state is not None}
    if arrivals is not None:
        kept |= {name: column for name, column in presence.device_state.items() if stops.is_mark(name)}
    state.presence = Presence(presence.fixes, presence.reach, presence.fresh, kept)
    state.local = {key: each.local for key, each in contexts.items()}
    central.shared = {key: each.shared for key, each in contexts.items()}
    central.published = {key: each.published for key, each in contexts.items() if each.published is not None}
    return outputs


def settle_period(chain: StepChain, region: Region, end_us: int, arrived: Presence, state: ShardState) -> Stage[None]:
    """Advance a region's presence alone.

    These rounds come first in every engine, and keep their order and layout, since they are run on an older engine's
    records too. A class in their parcels may gain a field with a default. Any new round goes after them.
    """
    for spec, fix_filter in chain.filters:
        with _blaming(spec):
            arrived = yield from fix_filter.screen(spec.key, region, arrived)
    if state.left is not None:
        state.presence = state.presence.merged(state.left)
    search = stops.StopSearch(end_us, stops.step_us(chain.period_us), chain.arrivals_us)
    presence, state.directory = yield from settle(
        region,
        state.presence,
        state.directory,
        arrived,
        since_us=end_us - chain.ttl_us,
        speeds=chain.needs_speeds,
        search=search if chain.arrivals_us else None,
    )
    state.presence, state.left = presence.apart_from_leaves()


def recover_steps(
    chain: StepChain, region: Region, end_us: int, state: ShardState, parcels: Iterator[bytes], tz: str | None
) -> None:
    """Stand in for the steps of a period that an older engine closed, given the parcels that they received in it."""
    steps = {spec.key: step for spec, step in chain.steps}
    for spec, step in chain.steps:
        local = state.local.get(spec.key)
        context = StepContext(
            spec.key, region, end_us, chain.period_us, spec.zone(tz), state.presence, None, [], local=local
        )
        step.recover(context, parcels, *(steps[key] for key in spec.inputs if key in steps))
        state.local[spec.key] = context.local
    state.recovered = True


def recall_period(
    chain: StepChain, region: Region, end_us: int, state: ShardState, central: CoordinatorState
) -> Stage[None]:
    """Run the last published period again on copies, and keep only its device state.

    The devices stand where they stood then, so each open event finds its members, and can be followed when they move.
    """
    local, state.local = state.local, deepcopy(state.local)
    scratch = replace(central, shared=deepcopy(central.shared))
    yield from close_period(chain, replace(region, partial=True), end_us, nobody(), state, scratch)
    state.local = local


def forget_devices(chain: StepChain, state: ShardState, forgotten: Forgotten) -> None:
    """Take devices out of a region's state, between two periods. The coordinator must drop its `summaries` too."""
    state.presence = state.presence.where(~forgotten.among(state.presence.fixes.device))
    state.left = (state.left and state.left.where(~forgotten.among(state.left.fixes.device))) or None
    state.directory = state.directory.take(~forgotten.among(state.directory.device))
    state.local = {key: kept for key, kept in state.local.items() if key not in chain.summaries}


def key_of(part: ComponentSpec) -> str:
    """A step's key in a chain of one graph. The slash keeps it apart from SOURCE."""
    return f"/{part.name}"


@contextmanager
def _blaming(spec: StepSpec) -> Iterator[None]:
    try:
        yield
    except COMPONENT_FAULTS as error:
        if isinstance(error, MemoryError | OSError) and not spec.hosted:  # the machine's fault, which may pass
            raise
        raise StepFailed(spec.key, f"{spec.use} failed: {describe_error(error)}") from error
