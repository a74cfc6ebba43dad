"""Why an application's history may not be what it seems. Whatever shows or exports the history also shows these."""

from dense.core.errors import DenseError
from dense.core.times import iso_time
from dense.node import records
from dense.node.apps.service import AppService
from dense.node.flow_service import FlowService
from dense.node.records import TRIMMED
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

# Watermarks of a history, besides TRIMMED. Each is the end of a period, and only rises.
CHANGED = "changed"  # the last that ran under other settings
EXPECTED = "expected"  # the last that a replay's sender means to fill


async def _marks(peer: Peer, app: str) -> dict[str, int]:
    return {key.rpartition("/")[2]: int(value) for key, value in await peer.read(records.gaps_prefix(app))}


async def record(peer: Peer, app: str, name: str, end_us: int) -> None:
    """Raise one of an application's watermarks to the end of a period."""
    if (await _marks(peer, app)).get(name, end_us - 1) < end_us:
        await peer.commit({records.gaps_prefix(app) + name: b"%d" % end_us})


async def describe(peer: Peer, apps: AppService, node: FlowService, name: str, after_us: int | None) -> list[str]:
    """A sentence for each gap in the periods after a time."""
    app, latest = records.find(peer.table, name), await apps.latest(name)
    gaps = [f"It was stopped by a failure: {app.failure}"] if app.failure else []
    if latest is None:
        return gaps
    marks = {what: us for what, us in (await _marks(peer, name)).items() if after_us is None or us > after_us}
    if TRIMMED in marks:
        gaps.append(
            f"Periods up to {iso_time(marks[TRIMMED])} have been deleted. Raise keep or keep_size to hold more."
        )
    if CHANGED in marks and marks[CHANGED] > marks.get(TRIMMED, marks[CHANGED] - 1):
        gaps.append(f"Periods up to {iso_time(marks[CHANGED])} ran under other settings than the present ones.")
    if marks.get(EXPECTED, latest.end_us) > latest.end_us:
        reached, wanted = iso_time(latest.end_us), iso_time(marks[EXPECTED])
        gaps.append(f"The replay has not finished: it has reached {reached}, and its trace runs to {wanted}.")
    if app.graph.replay and (late := max(latest.tally.late, await _late_so_far(node, app.flow))):
        gaps.append(
            f"{late:,} fixes came after their periods were published, and are missing unless they were repeats."
        )
    return gaps


async def _late_so_far(node: FlowService, flow: str) -> int:
    """Count a flow's late fixes. It is zero with no leader, so that the history can still be read."""
    try:
        return sum(each.tally.late for each in await node.progress() if each.flow == flow)
    except (DenseError, OverlayError):
        return 0
