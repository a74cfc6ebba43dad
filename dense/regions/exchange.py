"""How regions cooperate without knowing of sockets.

A stage is a generator that every region runs at once. Each `yield` is one round: it hands over parcels by
recipient, and gets back the parcels addressed to it, by sender. All regions must make the same rounds. A file replay
drives one region, a test drives several in lockstep, and a node drives its own over the network.

Parcels are values that `dense.core.codec` can pack, and belong to their recipients once sent. A stage must be
deterministic, since recovery runs it again on the parcels that it received.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from dense.core import codec
from dense.core.arrays import Floats, Ints
from dense.regions.plan import Plan

T = TypeVar("T")

COORDINATOR = 0
OUTSIDE = -1  # the recipient of a parcel that is for the stage's driver


class Round(NamedTuple):
    """One region's parcels by recipient, and which regions take part, so that nobody waits for a silent one."""

    parcels: Mapping[int, Any]
    senders: range
    recipients: range


Stage = Generator[Round, dict[int, Any], T]


@dataclass(frozen=True)
class Region:
    """One participant in closing a period. It holds the plan's tiles that bear its index, which may be none.

    One that is alone makes no rounds, and so saves passing each through every generator that it runs in.
    """

    index: int = COORDINATOR
    count: int = 1
    plan: Plan = field(default_factory=Plan.whole)
    replanned: bool = False  # tiles changed hands since the last period, so state that is tied to places must move
    partial: bool = False  # some region's devices are missing from this period
    homes: range = range(1)  # the regions that go on after this period, and so may be given devices
    regrouped: bool = False  # the homes are not those of the last period

    @property
    def coordinates(self) -> bool:
        return self.index == COORDINATOR

    def exchange(self, parcels: Mapping[int, T]) -> Stage[dict[int, T]]:
        """Send each parcel to its region, and return those received, in the order of their senders."""
        if self.count == 1:
            return dict(parcels)
        return (yield Round(parcels, range(self.count), range(self.count)))

    def gather(self, parcel: T, to: int = COORDINATOR) -> Stage[list[T]]:
        """One region gets every region's parcel, in order. The others get an empty list."""
        if self.count == 1:
            return [parcel]
        return list((yield Round({to: parcel}, range(self.count), range(to, to + 1))).values())

    def broadcast(self, parcel: T | None) -> Stage[T]:
        """Everyone gets the coordinator's parcel. The others' argument is ignored."""
        if self.count == 1:
            return cast(T, parcel)
        everyone = range(self.count)
        parcels = dict.fromkeys(everyone, parcel) if self.coordinates else {}
        received: dict[int, T] = yield Round(parcels, range(1), everyone)
        return received[COORDINATOR]

    def scatter(self, parcels: Mapping[int, Any], sender: int = COORDINATOR) -> Stage[Any]:
        """Each region gets the sender's parcel for it, or None. The others' argument is ignored."""
        if self.count == 1:
            return parcels.get(sender)
        received = yield Round(parcels if self.index == sender else {}, range(sender, sender + 1), range(self.count))
        return received.get(sender)

    def call_out(self, request: object) -> Stage[Any]:
        """Have the driver answer a request. This is no round, so the other regions need not do the same."""
        return (yield Round({OUTSIDE: request}, range(0), range(0)))[OUTSIDE]

    def border(self, *, lat: Floats, lon: Floats, reach_m: float) -> dict[int, Ints]:
        """For each other region, the rows that may lie within `reach_m` of its tiles: its halo."""
        return self.plan.near(lat=lat, lon=lon, reach_m=reach_m, skip=self.index)


def run_alone(stage: Stage[T]) -> T:
    """Run a stage for a region that is the whole map and its own coordinator."""
    try:
        round_ = next(stage)
        while True:
            round_ = stage.send(dict(round_.parcels))
    except StopIteration as finished:
        result: T = finished.value
        return result


def run_together(stages: Sequence[Stage[T]]) -> list[T]:
    """Run one stage per region in lockstep, packing parcels as a link would."""
    inboxes: list[Any] = [None] * len(stages)
    while True:
        sent, results = [], []
        for stage, inbox in zip(stages, inboxes, strict=True):
            try:
                sent.append(stage.send(inbox).parcels)
            except StopIteration as finished:
                results.append(finished.value)
        if results and sent:
            raise RuntimeError("The regions disagree on the number of rounds")
        if results:
            return results
        inboxes = [
            {sender: codec.unpack(codec.pack(parcels[to])) for sender, parcels in enumerate(sent) if to in parcels}
            for to in range(len(stages))
        ]
