"""Gathering what a running application has learnt, from all its shards as of one period."""

from typing import Any

from dense.core import codec
from dense.core.errors import InputError
from dense.events.state import SavedRoutine
from dense.graph.draft import TRACKER
from dense.ingest.refusals import Unavailable
from dense.node.backup.taking import CUT_ATTEMPTS, fetch_shards
from dense.node.catalog import Program
from dense.node.closing.orders import fetch_progress
from dense.node.flow import FLOWS
from dense.node.records import App
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer


async def gather_routine(peer: Peer, app: App, component: str | None = None) -> SavedRoutine:
    """Return the routine of the named tracker, or else of the first, as of the last published period."""
    name = _tracker(app, component)
    if not app.running or (flow := peer.table.get(FLOWS + app.flow)) is None:
        raise InputError(f"{app.name} is stopped, and its routine ended with it. Save a routine before you stop.")
    key = app.steps[name]
    try:
        shared, shards = await _state(peer, app.flow)
    except OverlayError as error:
        raise Unavailable(f"The routine cannot be gathered just now: {error}") from None
    if key not in shared:
        raise InputError(f"{name} has no routine yet, since no period with devices has closed.")

    def export() -> SavedRoutine:
        checkpoints = (checkpoint for *_, checkpoint in map(codec.unpack, shards))
        states = (state for _, state in map(codec.unpack, checkpoints))
        step = next(step for spec, step in Program(flow).chain.steps if spec.key == key)
        routine: SavedRoutine = step.export([state.local[key] for state in states if key in state.local], shared[key])
        return routine

    return await peer.offload(export)


def _tracker(app: App, component: str | None) -> str:
    names = [part.name for part in app.graph.parts if part.use == TRACKER and part.settings["routine"]]
    if not names:
        raise InputError(f"{app.name} has no {TRACKER} that learns a routine.")
    if component not in (None, *names):
        raise InputError(f"{app.name} has no tracker {component!r:.80} with a routine. It has: {', '.join(names)}.")
    return component or names[0]


async def _state(peer: Peer, flow: str) -> tuple[dict[str, Any], list[bytes]]:
    """Fetch the coordinator's state and the shards. If a newer checkpoint has deleted one of them, start again."""
    await peer.commit({})  # so that this node reads the last period
    for _ in range(CUT_ATTEMPTS):
        progress = await fetch_progress(peer, flow)
        if all(shards := await fetch_shards(peer, {flow: progress})):
            return progress.shared, shards
    raise Unavailable("Periods are closing too fast for the routine to be copied. Try again when the replay has ended.")
