"""What a component is. Its fields are its settings, and its ports say where it fits in a graph."""

from abc import abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from dense.regions.exchange import Region, Stage
from dense.regions.settle import Presence


class Port(StrEnum):
    FIXES = "fixes"  # carries the region's `Presence`
    CLUSTERS = "clusters"  # carries one label per present device, numbered alike in all regions
    EVENTS = "events"
    BUDGET = "budget"
    READINGS = "readings"
    ESTIMATES = "estimates"


class Component(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    inputs: ClassVar[tuple[Port, ...]] = ()
    output: ClassVar[Port | None] = None


@dataclass
class Turn:
    """One step's view of one period in one region.

    The step may set `local`, `shared` and `marks`, and finds them again in its next turn, whatever fails meanwhile.
    They also outlast a change of the step's settings, so the step checks that they still apply.
    """

    region: Region
    end_us: int
    period_us: int
    tz: str
    presence: Presence
    allowance: int | None  # on the coordinator: the k that rate allocation gave this step, if any
    spare: list[float]  # on the coordinator: the spare CPU of each region's node, in cores
    marks: Any  # one int64 per present device, which travels with it between regions; -1 at first
    local: Any = None  # this region's state, tied to places; the step moves it when `region.replanned`
    shared: Any = None  # the coordinator's state; small, since it enters the log every period
    published: Any = None  # on the coordinator: what the period's result holds for this step


class Step(Component):
    """A component that takes part in closing each period, in every region at once."""

    @abstractmethod
    def run(self, turn: Turn, *inputs: Any) -> Stage[Any]:
        """Return the output for this region, given the outputs of the inputs."""
