"""What the coordinator and the nodes tell each other, and what the log remembers of who runs which shard."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dense.core.codec import storable, unpack
from dense.node import roster
from dense.node.flow import progress_key
from dense.node.intake.batches import OriginTally
from dense.period import CoordinatorState, ShardState, StepChain, close_period, recall_period
from dense.presence.settle import Presence
from dense.regions.exchange import COORDINATOR, Region, Stage
from dense.regions.placement import PositionSample
from dense.regions.plan import Plan
from dense_overlay.peer import Peer

EMPTY = ""  # the version of a shard that has closed no period


def version(number: int, epoch: int, attempt: int) -> str:
    """Names one attempt at a flow's commit number `number`. Later attempts sort later, and no two share a name."""
    return f"{number:012x}.{epoch:08x}.{attempt:012x}"


def node_of(shard: str) -> str:
    """Return the node that a shard was made for, given its name."""
    return shard.partition("@")[0]


@storable("runtime.Shard")
@dataclass(frozen=True)
class Shard:
    """One node's share of a flow, and where its journal is."""

    name: str
    node: str  # the node that it was made for
    version: str
    keepers: list[str]  # the nodes with its journal: the one that runs it, then its standby
    erased: int | None = None  # the number of the last erasure that it has been through
    erased_in: str | None = None  # the version that this gave it. No earlier one may stay on a disk


@storable("runtime.Progress", stored_as={"tallies": "accounts"})
@dataclass(frozen=True)
class FlowProgress:
    """How far a flow has got."""

    number: int = 0
    version: str = EMPTY
    end_us: int | None = None  # of the last published period
    shards: list[Shard] = field(default_factory=list)
    homes: list[str] = field(default_factory=list)  # the shards that hold tiles, by name
    plan: Plan = field(default_factory=Plan.whole)  # its owners are positions in `homes`
    held: list[int] = field(default_factory=list)  # devices, per home
    shared: dict[str, Any] = field(default_factory=dict)  # the coordinator's state, by step
    tallies: dict[str, OriginTally] = field(default_factory=dict)  # by origin
    partial: bool = False
    seconds: float = 0.0  # that the last close took, up to its commit
    inaccurate: int | None = None  # fixes so far that were too inaccurate to join a cluster; None if there were none

    @property
    def erased(self) -> int:
        """The number of the last erasure that the running shards have been through."""
        return max((shard.erased or 0 for shard in self.shards), default=0)


def read_progress(peer: Peer, flow: str) -> FlowProgress:
    """Read how far a flow has got, on a node that holds the whole table."""
    return _unpacked(peer.table.get(progress_key(flow)))


async def fetch_progress(peer: Peer, flow: str) -> FlowProgress:
    """Read how far a flow has got, on any node. It is at least as new as the node's own table, and its own commits."""
    return _unpacked(next((packed for _, packed in await peer.read(progress_key(flow))), None))


def _unpacked(packed: bytes | None) -> FlowProgress:
    progress: FlowProgress = unpack(packed) if packed else FlowProgress()
    return progress


@storable("runtime.Order")
@dataclass(frozen=True)
class Order:
    """Close one period, or several of a replay.

    Region 0 is the coordinator, which holds no tiles, and region i is `shards[i - 1]`.
    """

    flow: str
    digest: bytes  # of the flow's definition
    version: str
    end_us: int
    coordinator: str
    incarnations: dict[str, Any]  # of the nodes that take part
    shards: list[Shard]  # the homes first; the rest hand everything over, and end
    homes: int
    plan: Plan  # its owners are regions
    regrouped: bool  # the homes are not those of the last period
    replanned: bool
    partial: bool
    engine: int = 1  # the coordinator's. Engine 1 sends none, and fails on an order that has one
    recall_us: int | None = None  # the end of the last period, if a shard was recovered from an older engine's records
    tz: str | None = None  # that the flow has taken
    earlier_us: list[int] | None = None  # the ends of any periods before that one, in none of which settling has rounds

    @property
    def ends_us(self) -> list[int]:
        return [*(self.earlier_us or ()), self.end_us]

    def region(self, index: int) -> Region:
        homes = range(1, self.homes + 1)
        return Region(index, len(self.shards) + 1, self.plan, self.replanned, self.partial, homes, self.regrouped)

    def stage(
        self,
        chain: StepChain,
        index: int,
        arrivals: Sequence[Presence],
        state: ShardState,
        central: CoordinatorState,
        closed: Callable[[int], object] = lambda end_us: None,
    ) -> Stage[None]:
        """Region `index`'s part in this order, given each period's arrivals. `closed` is called after each."""
        central.tz, region = self.tz, self.region(index)
        if self.recall_us is not None:
            yield from recall_period(chain, region, self.recall_us, state, central)
        for end_us, arrived in zip(self.ends_us, arrivals, strict=True):
            yield from close_period(chain, region, end_us, arrived, state, central)
            closed(end_us)

    def host(self, index: int) -> str:
        return self.coordinator if index == COORDINATOR else self.shards[index - 1].keepers[0]


@storable("runtime.Closed", stored_as={"tallies": "accounts"})
@dataclass(frozen=True)
class CloseReply:
    """A node's answer to an order."""

    held: int
    tallies: dict[str, OriginTally]
    reporting: list[int] = field(default_factory=list)  # by period: of the devices held, those heard from lately


@storable("runtime.Outlook")
@dataclass(frozen=True)
class SurveyReply:
    """A node's answer to a survey."""

    earliest_due_us: int | None
    held: PositionSample
    arriving: PositionSample
    recovered: bool | None = None  # one of its shards was, from an older engine's records


@storable("runtime.Published")
@dataclass(frozen=True)
class CommitNotice:
    """Tells a node of a commit, so that it can delete what is no longer needed."""

    flow: str
    version: str
    end_us: int | None
    shards: list[Shard]
    seals: dict[str, int]  # by origin: its last write that the period saw


@dataclass(frozen=True)
class Lineup:
    """A flow's shards, by what becomes of them in the next period."""

    homes: list[Shard]  # one for each node of the crew, in their order
    orphans: list[Shard]  # their node is away or has left the crew, so a keeper runs them once more to hand over
    lost: list[Shard]  # all their keepers are away: periods are partial until one returns, or all are retired

    @property
    def running(self) -> list[Shard]:
        return self.homes + self.orphans

    @property
    def shards(self) -> list[Shard]:
        return self.running + self.lost


def line_up(
    shards: Sequence[Shard], crew: Sequence[str], working: Sequence[str], members: Collection[str], number: int
) -> Lineup:
    """The shards as they should be now. `number` is the flow's next commit, which keeps new names apart."""

    def run_by(shard: Shard, node: str) -> Shard:
        standby = roster.standby(node, working)
        return replace(shard, keepers=[node, standby] if standby else [node])

    homes: dict[str, Shard] = {}
    orphans, lost = [], []
    for shard in shards:
        keeper = next((node for node in shard.keepers if node in working), None)
        if keeper is None:
            lost += [shard] if any(node in members for node in shard.keepers) else []
        elif shard.node in crew and shard.node not in homes:
            homes[shard.node] = run_by(shard, shard.node)
        else:
            orphans.append(run_by(shard, keeper))
    erased = max((shard.erased or 0 for shard in shards), default=0) or None  # a new shard holds nothing to erase
    new = {node: run_by(Shard(f"{node}@{number}", node, EMPTY, [], erased), node) for node in crew if node not in homes}
    return Lineup([(homes | new)[node] for node in crew], orphans, lost)
