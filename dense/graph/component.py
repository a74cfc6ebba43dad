"""What a component is. Its fields are its settings, its ports say where it fits in a graph, and its base class says
where it runs."""

import os
from abc import abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dense.core.errors import DenseError, InputError
from dense.graph.graph import ComponentSpec, Graph, Port, Role
from dense.graph.settings import Duration, Name

if TYPE_CHECKING:
    from dense.core.arrays import Floats, Ints
    from dense.ingest.receiver import Receiver
    from dense.presence.settle import Presence
    from dense.regions.exchange import Region, Stage

__all__ = [
    "Aggregate",
    "Component",
    "Context",
    "Port",
    "RetryLater",
    "Sink",
    "Source",
    "Step",
    "StepContext",
    "Transform",
]

Reading = dict[str, Any]  # fields by name: numbers, text or bytes
Notice = dict[str, Any]  # a CloudEvent


@dataclass(frozen=True)
class Context:
    """Where a component is running."""

    app: str
    component: str
    stream: str
    folder: Path  # the node's data folder
    receiver: "Receiver | None" = None  # in a node's own process: stores fixes, and hands out requests

    def secret(self, name: str) -> str:
        """The value of an environment variable that the node's operator has set aside for graphs."""
        listed = os.environ.get("DENSE_SECRETS", "").replace(",", " ").split()
        if not (name == "HOOK_SECRET" or name.startswith("DENSE_SECRET_") or name in listed):
            raise InputError(
                f"Graphs may not read the variable {name}. Call it DENSE_SECRET_{name}, "
                f"or start the node with DENSE_SECRETS={name}."
            )
        if not os.environ.get(name):
            raise InputError(f"The variable {name} is not set where the node runs. Set it, and start the node again.")
        return os.environ[name]


class RetryLater(DenseError):
    """Raised by a sink whose receiver has said when to come back."""

    def __init__(self, seconds: float, reason: str = "The receiver asked for a pause") -> None:
        super().__init__(reason)
        self.seconds = seconds


class Component(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    role: ClassVar[Role]
    inputs: ClassVar[tuple[Port, ...]] = ()
    optional_inputs: ClassVar[tuple[Port, ...]] = ()
    output: ClassVar[Port | None] = None

    def check(self, context: Context) -> None:
        """Raise a `DenseError` if this node cannot run the component, for want of a secret or a library."""

    async def close(self) -> None:
        """Let go of connections and files."""


class Ingest(Component):
    """Where a graph starts: the presence of one stream's devices."""

    role = Role.INGEST
    output = Port.FIXES

    stream: Name | None = Field(None, description="The application's name, if absent")
    ttl: Duration = Field("30m", description="How long a silent device stays where it was")


class Source(Ingest):
    """An ingest that also fetches fixes for its stream. It runs on one node at a time."""

    role = Role.SOURCE

    @abstractmethod
    def fixes(self, context: Context) -> AsyncGenerator[Any, None]:
        """Yield batches of fixes, each shaped like a body of `POST /v1/fixes`. Write it as `async def`.

        It is resumed only once the batch is safely stored, so it may acknowledge upstream after its `yield`. It is
        started again if it returns or raises.
        """

    async def run(self, context: Context) -> None:
        """Store each batch that `fixes` yields, before asking for the next."""
        from dense.ingest.sources import store_batch

        async with aclosing(self.fixes(context)) as batches:
            async for batch in batches:
                await store_batch(self._receiver(context), context.stream, batch)

    def _receiver(self, context: Context) -> "Receiver":
        if context.receiver is None:
            raise DenseError("A source can store fixes only in a node's own process.")
        return context.receiver


@dataclass
class StepContext:
    """One step's view of one period in one region.

    The step may set `local`, `shared` and `device_state`, and finds them again next period, whatever fails meanwhile.
    They also outlast a change of the step's settings, so the step checks that they still apply.
    """

    region: "Region"
    end_us: int
    period_us: int
    tz: str
    presence: "Presence"
    allowance: int | None  # on the coordinator: the k that rate allocation gave this step, if any
    spare: list[float]  # on the coordinator: the spare CPU of each region's node, in cores
    device_state: "Ints | None" = None  # a number that travels with each present device; -1 for a newcomer
    local: Any = None  # this region's state, tied to places; the step moves it when `region.replanned`
    shared: Any = None  # the coordinator's state; small, since it enters the log every period
    published: Any = None  # on the coordinator: what the period's result holds for this step


class Step(Component):
    """A component that takes part in closing each period, in every region at once."""

    role = Role.STEP
    local_time: ClassVar[bool] = False  # whether it reads `context.tz`
    takes_points: ClassVar[bool] = False  # whether rows with no id are each a point of their own

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        """Settings to run it with on a small crowd, so that a node compiles its kernels before it starts work."""
        return []

    def export(self, local: list[Any], shared: Any) -> Any:
        """What the step has learnt, from every region's state, for a later run to start from. None if nothing."""

    def check_within(self, graph: Graph, part: ComponentSpec) -> None:
        """Raise an `InputError` if the settings do not fit the rest of the graph. A step must not fail once it runs."""

    @abstractmethod
    def run(self, context: StepContext, *inputs: Any) -> "Stage[Any]":
        """Return the output for this region, given the outputs of the inputs."""


class Allocation(Component):
    """What an application asks of rate allocation, in readings per period."""

    role = Role.BUDGET
    output = Port.BUDGET

    min: int = Field(1, ge=0, le=10**7, description="The application is refused if the nodes cannot process this many")
    max: int = Field(1000, ge=1, le=10**7, description="More would be of no use")
    priority: float = Field(1.0, ge=0.001, le=1000, description="Its weight when applications compete")
    deadline: Duration | None = Field(None, description="The application's deadline, if absent")

    @model_validator(mode="after")
    def _ordered(self) -> "Allocation":
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}). Lower min, or raise max.")
        return self


class Transform(Component):
    """A function of one reading. It keeps no state that matters, since any node that has it may get the next."""

    role = Role.TRANSFORM
    inputs = (Port.READINGS,)
    output = Port.READINGS

    @abstractmethod
    def apply(self, reading: Reading) -> Reading | None:
        """Return the fields to pass on, or None to count the device as silent."""

    def example(self, sensor: str) -> Reading:
        """A typical reading. It is timed when a graph is submitted, to see whether the graph's minimum fits."""
        return {sensor: 1.0}


@dataclass(frozen=True, eq=False)
class Answers:
    """One field's values from one event's representatives."""

    values: "Floats"  # NaN where a representative has not answered
    weights: "Floats"
    lat: "Floats"
    lon: "Floats"
    method: str  # how they were chosen


class Aggregate(Component):
    """A function of one event's readings."""

    role = Role.AGGREGATE
    inputs = (Port.READINGS,)
    output = Port.ESTIMATES

    field: str = Field(max_length=100, description="The field of the readings to estimate")

    @abstractmethod
    def estimate(self, answers: Answers) -> dict[str, Any]:
        """Return `value` and, if known, its bounds `low` and `high`. At least one representative has answered."""


class Sink(Component):
    """A receiver of notices about any number of inputs. It runs on one node at a time."""

    role = Role.SINK
    inputs = (Port.EVENTS, Port.ESTIMATES)
    batch: ClassVar[int] = 100  # the most notices in one call

    @abstractmethod
    async def deliver(self, notices: list[Notice], context: Context) -> None:
        """Return once the notices are safe with the receiver. After a failure they come again, with the same ids."""
