"""The base classes of components. A package subclasses any of them but `Step`, `Ingest` and `Allocation`."""

from abc import abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from dense.core.errors import DenseError
from dense.graph.base import Component, Context, Step, StepContext
from dense.graph.graph import Port, Role
from dense.graph.settings import Duration, Name
from dense.graph.steps import Clusterer, FixArrays, FixFilter, Sampler

if TYPE_CHECKING:
    from dense.core.arrays import Floats
    from dense.ingest.receiver import Receiver

__all__ = [
    "Aggregate",
    "Answers",
    "Clusterer",
    "Component",
    "Context",
    "FixArrays",
    "FixFilter",
    "NoticeRefused",
    "Port",
    "ReceiverGone",
    "RetryLater",
    "Sampler",
    "Sink",
    "Source",
    "Step",
    "StepContext",
    "Transform",
]

Reading = dict[str, Any]  # fields by name: numbers, text or bytes
Notice = dict[str, Any]  # a CloudEvent


class RetryLater(DenseError):
    """Raised by a sink whose receiver has said when to come back."""

    def __init__(self, seconds: float, reason: str = "The receiver asked for a pause") -> None:
        super().__init__(reason)
        self.seconds = seconds


class NoticeRefused(DenseError):
    """Raised by a sink whose receiver will never take one of these notices. That one is found and set aside."""


class ReceiverGone(DenseError):
    """Raised by a sink whose receiver wants no more notices. They wait until the application is submitted again."""


class Ingest(Component):
    """Where a graph starts: the presence of one stream's devices."""

    role = Role.INGEST
    output = Port.FIXES

    stream: Name | None = Field(None, description="The application's name, if absent")
    ttl: Duration = Field("30m", description="How long a silent device stays where it was")
    ids: Literal["hash", "keep"] = Field(
        "hash",
        exclude_if=lambda value: value == "hash",
        description="With keep, nodes store devices' own ids and each event's members, for operators",
    )
    silent_after: Duration | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Sinks are told when no fix comes for this long. If absent, half of ttl, and at least a period",
    )
    where: str | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="An SQL condition on a fix's fields, such as route = '46A'. Other fixes are as if never sent",
    )

    @field_validator("where")
    @classmethod
    def _sound(cls, where: str | None) -> str | None:
        if where is None:
            return None
        from dense.ingest.selection import check_where

        return check_where(where)


class Source(Ingest):
    """An ingest that also fetches fixes for its stream. It runs on one node at a time."""

    role = Role.SOURCE
    # These apply only once fixes are stored. Built-in sources that differ in nothing else are run as one.
    unread_settings: ClassVar[frozenset[str]] = frozenset(("ttl", "ids", "silent_after", "where"))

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
        """Return `value` and, if known, its bounds `low` and `high`, and how many readings were `faulty`.

        At least one representative has answered.
        """


class Sink(Component):
    """A receiver of notices about any number of inputs. It runs on one node at a time."""

    role = Role.SINK
    inputs: ClassVar[tuple[Port, ...]] = (Port.EVENTS, Port.ESTIMATES)
    batch: ClassVar[int] = 100  # the most notices in one call

    @abstractmethod
    async def deliver(self, notices: list[Notice], context: Context) -> None:
        """Return once the notices are safe with the receiver. After a failure they come again, with the same ids."""
