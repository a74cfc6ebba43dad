"""What the leader and the other nodes tell each other, many times a period, about each sampler.

Both sides send their whole state, so a message may be lost or repeated.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Floats, Ints
from dense.core.codec import storable
from dense.node.calls import Call
from dense.node.status import Health
from dense.rates.prices import Demand


@storable("runtime.RoundState", stored_as={"stand_in_asked": "seconded"})
@dataclass(frozen=True, eq=False)
class RoundState:
    """One period's requests. Of k slots, row i is the device chosen for slot i, and row k + i its stand-in."""

    end_us: int
    closes_in_s: float
    released: int  # the slots before this may be asked
    answered: NDArray[np.uint8]  # a bit per slot
    stand_in_asked: NDArray[np.uint8]  # a bit per slot: its stand-in may be asked
    devices: Ints | None  # by row; left out if the node has them


@storable("runtime.Bid")
@dataclass(frozen=True)
class Bid:
    """A scheduler's state, as one node needs it. Rates are in readings per second."""

    app: str
    sampler: str
    stream: str
    sensor: str
    created_us: int  # of the application
    session: str  # changes when the scheduler starts afresh, and then needs every answer again
    deadline_s: float
    least: float
    most: float
    priority: float
    price: float
    rate: float  # what the application wants at that price
    pace: float  # what it is asking of devices just now
    burst: float | None  # how many requests may go out at once; None if they are not paced
    arriving: float  # the share of its readings that arrive at this node
    working: float  # and the share that are processed here
    cost_s: float | None  # of one reading, as far as any node knows
    size: float  # in bytes
    workers: dict[str, list[float]]  # each one's `busy` and `max_rate`
    rounds: list[RoundState]

    @property
    def key(self) -> str:
        return f"{self.app}/{self.sampler}"

    @property
    def demand(self) -> Demand:
        return Demand(self.least, self.most, self.priority)


@storable("runtime.Counts")
@dataclass
class ReadingCounts:
    """How many readings have arrived, and what became of them."""

    readings: int = 0
    on_time: int = 0
    missed: int = 0  # took effect after the deadline, or never
    bytes: int = 0

    def plus(self, other: "ReadingCounts", sign: int = 1) -> "ReadingCounts":
        return ReadingCounts(**{name: count + sign * getattr(other, name) for name, count in vars(self).items()})


@storable("runtime.Quote", stored_as={"costliest": "dearest", "bottleneck": "tightest", "max_rate": "carries"})
@dataclass
class Quote:
    """A node's reply to a bid."""

    price: float = 0.0  # this node's part of the price of one reading
    costliest: str = ""  # the resource that makes most of it
    ceiling: float = float("inf")  # the rate that fits here just now
    bottleneck: str = ""
    alone: float = float("inf")  # the rate that this node's links would carry for this sampler alone
    busy: float = 0.0
    max_rate: float = 0.0  # zero if this node cannot process the readings
    cost_s: float | None = None
    shares: dict[str, float] = field(default_factory=dict)  # where the readings that arrive here go
    released: dict[int, int] = field(default_factory=dict)  # for each round that the node has
    counts: ReadingCounts = field(default_factory=ReadingCounts)  # of the readings that have arrived here
    counted_since: float = 0.0
    latencies: dict[int, float] = field(default_factory=dict)  # since the last quote
    health: dict[str, Health] = field(default_factory=dict)  # by transform


@storable("runtime.Answered")
@dataclass(frozen=True, eq=False)
class Answered:
    """The values of processed readings, on their way to the scheduler."""

    key: str
    end_us: int
    rows: Ints
    values: dict[str, Floats]  # by aggregate


BIDS = Call[[list[int], list[Bid]], dict[str, Quote] | None]("bids", 5)
ANSWERS = Call[[list[Answered]], list[bool]]("answers", 1, patience_s=30)
