"""One period in one region: the pure heart of a live node."""

from dataclasses import dataclass, field
from typing import Any

from dense.core.codec import storable
from dense.graph.component import StepContext
from dense.node.catalog import Program
from dense.node.closing.orders import Order
from dense.node.failures import StepFailed
from dense.node.flow import SOURCE
from dense.presence.settle import DeviceDirectory, Presence, nobody, send_home, settle
from dense.regions.exchange import Stage


@storable("runtime.ShardState")
@dataclass
class ShardState:
    presence: Presence = field(default_factory=nobody)
    directory: DeviceDirectory = field(default_factory=DeviceDirectory)
    local: dict[str, Any] = field(default_factory=dict)  # by step


@dataclass
class CoordinatorState:
    """What only the coordinator knows and learns. Each dictionary is by step."""

    shared: dict[str, Any] = field(default_factory=dict)
    allowances: dict[str, int] = field(default_factory=dict)
    spare: list[float] = field(default_factory=list)  # cores, by region
    published: dict[str, Any] = field(default_factory=dict)


def close_period(
    program: Program, order: Order, index: int, state: ShardState, arrived: Presence, central: CoordinatorState
) -> Stage[None]:
    """Advance `state` and `central` to the end of the order's period, as region `index`."""
    flow, region, homes = program.flow, order.region(index), range(1, order.homes + 1)
    if order.regrouped:
        state.presence, state.directory = yield from send_home(region, state.presence, homes=homes)
    presence, state.directory = yield from settle(
        region, state.presence, state.directory, arrived, homes=homes, since_us=order.end_us - flow.ttl_us
    )

    outputs: dict[str, Any] = {SOURCE: presence}
    turns = {}
    for spec, step in program.steps:
        turn = turns[spec.key] = StepContext(
            region,
            order.end_us,
            flow.period_us,
            spec.tz,
            presence,
            allowance=central.allowances.get(spec.key),
            spare=central.spare,
            marks=presence.marks_of(spec.key),
            local=state.local.get(spec.key),
            shared=central.shared.get(spec.key),
        )
        try:
            outputs[spec.key] = yield from step.run(turn, *(outputs[key] for key in spec.inputs))
        except (MemoryError, OSError):  # the node's fault, which may pass
            raise
        except Exception as error:
            raise StepFailed(spec.key, f"{spec.use} failed: {error!r}") from error

    marks = {key: turn.marks for key, turn in turns.items() if (turn.marks != -1).any()}
    state.presence = Presence(presence.fixes, presence.reach, presence.fresh, marks)
    state.local = {key: turn.local for key, turn in turns.items()}
    central.shared = {key: turn.shared for key, turn in turns.items()}
    central.published = {key: turn.published for key, turn in turns.items() if turn.published is not None}
