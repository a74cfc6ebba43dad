"""Keeping a replay's results under another name, since its next run may publish the same times again."""

from dataclasses import replace
from itertools import count

from dense.graph.graph import Role
from dense.node import records
from dense.node.history import rows_after
from dense.node.records import OUTBOX, App
from dense_overlay.peer import Peer

_COMMIT_BYTES = 2**21


async def copy_history(peer: Peer, app: App, now_us: int) -> App:
    """Copy it to a free name. The copy shows once the caller stores the stopped application that is returned."""
    names = (f"{app.name[:56]}.{number}" for number in count(1))
    name = next(name for name in names if records.lookup(peer.table, name) is None)
    await peer.commit({}, delete_ranges=map(records.prefix_range, records.history_prefixes(name)))
    puts, size = {}, 0
    for old, new in zip(records.history_prefixes(app.name), records.history_prefixes(name), strict=True):
        if old.startswith(OUTBOX):
            continue
        async for key, value in rows_after(peer, old, ""):
            puts[new + key.removeprefix(old)] = value
            if (size := size + len(value)) > _COMMIT_BYTES:
                await peer.commit(puts)
                puts, size = {}, 0
    await peer.commit(puts)
    parts = [part for part in app.graph.parts if part.role != Role.SINK]  # they would be told everything again
    return replace(app, graph=replace(app.graph, name=name, parts=parts), stopped_us=now_us)
