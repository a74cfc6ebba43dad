"""A flow is one stream's presence, with the steps that run on it every period. Applications that agree share one.

Keys in the replicated table:

    c/flow/FLOW         the `Flow`
    c/revision          changes with every commit that changes a flow
    c/complete/FLOW     how far a replay is declared complete
    c/coordinator/FLOW  its `Assignment`
    c/tz/FLOW           the time zone that it has taken, for the graphs that give none
    f/FLOW/...          how far the flow has got
    p/APP/END           a period's `Result`
"""

from dataclasses import dataclass, field
from typing import Any, cast

from dense.core.codec import storable, unpack
from dense.core.fixes import Tally
from dense.graph.graph import Port
from dense.period import AUTO_TZ, StepSpec
from dense_overlay.peer import Peer
from dense_overlay.table import Table

FLOWS = "c/flow/"
REVISION = "c/revision"
COMPLETE = "c/complete/"
COORDINATORS = "c/coordinator/"
MEMBERS = "w/"  # laid out by `members`
PROGRESS = "f/"
TIME_ZONE = "c/tz/"


def progress_prefix(flow: str) -> str:
    return f"{PROGRESS}{flow}/"


def progress_key(flow: str) -> str:
    return f"{progress_prefix(flow)}progress"


def published_until_us(peer: Peer, flow: str) -> int | None:
    """The end of the flow's last published period, if this node's table has one."""
    packed = peer.table.get(f"{progress_prefix(flow)}end")
    return None if packed is None else cast(int | None, unpack(packed))


async def fetch_published_until_us(peer: Peer, flow: str) -> int | None:
    """Like `published_until_us`, on any node."""
    rows = await peer.read(f"{progress_prefix(flow)}end")
    return cast(int | None, unpack(rows[0][1])) if rows else None


def taken_zone(table: Table, flow: str) -> str | None:
    """The time zone that a flow has taken, if it has."""
    return (table.get(TIME_ZONE + flow) or b"").decode() or None


def final_until_us(peer: Peer, flow: "Flow") -> int:
    """The time up to which a flow will publish no further period."""
    published_us = published_until_us(peer, flow.id)
    return flow.created_us if published_us is None else published_us


def results_prefix(app: str) -> str:
    return f"p/{app}/"


def result_key(app: str, end_us: int) -> str:
    """Keys sort by time, before 1970 too."""
    return f"{results_prefix(app)}{end_us + 2**63:016x}"


def members_prefix(app: str) -> str:
    return f"{MEMBERS}{app}/"


def members_key(app: str, end_us: int) -> str:
    return f"{members_prefix(app)}{end_us + 2**63:016x}"


@storable("runtime.Flow")
@dataclass(frozen=True)
class Flow:
    """Anything but the id, stream and clock may change while it runs. An id is never used twice."""

    id: str
    stream: str
    period_us: int
    ttl_us: int
    grace_us: int
    replay: bool  # periods close as a sender declares them complete, not by the wall clock
    created_us: int
    steps: list[StepSpec]  # inputs first
    users: dict[str, dict[str, str]]  # application → its name for a component → that step's key
    keeping: dict[str, str | None] | None = None  # each application with `ids: keep` → its first tracker's key
    where: str | None = None  # which of the stream's fixes it takes

    @property
    def hosted(self) -> bool:
        """Whether a package's code takes part in its periods. Such a flow is never shared."""
        return any(step.hosted for step in self.steps)

    @property
    def takes_zone(self) -> bool:
        """Whether one of its graphs leaves the time zone to the data."""
        return any(step.tz == AUTO_TZ for step in self.steps)

    @property
    def has_budget(self) -> bool:
        """Whether rate allocation sets the k of one of its samplers."""
        return any(step.settings.get("allocated_to") for step in self.steps)

    @property
    def filtered(self) -> bool:
        """Whether a filter must see every fix, so that none may be shed before its period closes."""
        return any(step.hosted == Port.FIXES for step in self.steps)


@storable("runtime.Result")
@dataclass(frozen=True)
class Result:
    """What a period published for one application. It never changes."""

    end_us: int
    sealed_at: float  # the leader's time when the coordinator first tried to close the period
    outputs: dict[str, Any]  # by component name, for the steps that published something
    tally: Tally = field(default_factory=Tally)  # of the flow's fixes, since it began
    claims: dict[str, str] | None = None  # by component name, for the outputs that are in `shared_results` instead
    claimed_bytes: int | None = None
    reporting: int | None = None  # devices heard from lately, if all could be counted
