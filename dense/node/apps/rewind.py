"""Taking back the periods that were published under a clock that ran far ahead, and was believed."""

import asyncio
import logging
from dataclasses import replace

from dense.core import codec
from dense.core.errors import DenseError
from dense.core.times import iso_time
from dense.core.units import DAY_US, SECOND_US
from dense.graph.graph import Port, Role
from dense.node import records, roster, timeline
from dense.node.apps.leader_loop import LeaderLoop
from dense.node.apps.retention import copy_history
from dense.node.delivery.outbox import read_cursor
from dense.node.flow import members_key, members_prefix, result_key, results_prefix
from dense.node.records import APPS, App
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)


async def keep_rewinding(peer: Peer, leader_loop: LeaderLoop, one_at_a_time: asyncio.Lock) -> None:
    """Each time that the leader records the time, move the history that lies far beyond it to another name."""
    checked_us = None
    while True:
        await asyncio.sleep(1)
        seen_us = timeline.seen_us(peer.table) if peer.leading and roster.all_upgraded(peer) else None
        if seen_us is None or seen_us == checked_us or abs(peer.now() * SECOND_US - seen_us) > timeline.OUTAGE_US:
            continue
        try:
            for name in [app.name for app in records.everything(peer.table) if await _is_ahead(peer, app, seen_us)]:
                async with one_at_a_time:
                    await leader_loop.finish_notices(name)
                    await _rewind(peer, records.find(peer.table, name), seen_us)
            checked_us = seen_us
        except (OverlayError, DenseError) as error:
            log.debug("History that lies ahead cannot be moved yet: %s", error)


async def _is_ahead(peer: Peer, app: App, now_us: int) -> bool:
    return not app.graph.replay and await timeline.has_future(peer, app.name, now_us)


async def _rewind(peer: Peer, app: App, now_us: int) -> None:
    name, table, now_us = app.name, peer.table, now_us // app.graph.period_us * app.graph.period_us
    guard = {APPS + name: table.get(APPS + name)}
    moved = await copy_history(peer, app, now_us, after_us=now_us)
    results, estimates = result_key(name, now_us), records.estimates_key(name, now_us, 2**32 - 1)
    app = replace(
        app, created_us=min(app.created_us, now_us), stopped_us=min(app.stopped_us, now_us), rewound_us=now_us
    )
    values: dict[str, object] = {APPS + moved.name: moved, APPS + name: app}
    for sink in app.graph.having(Role.SINK):
        cursor = read_cursor(peer, name, sink.name)
        values[records.cursor_key(name, sink.name)] = replace(cursor, results=results, estimates=estimates)
    for sampler in app.graph.samplers:
        if totals := table.get(key := records.cursor_key(name, sampler.name)):
            values[key] = replace(codec.unpack(totals), end_us=now_us)
    puts = {key: codec.pack(value) for key, value in values.items()}
    puts |= {key: b"%d" % min(int(end), now_us) for key, end in table.scan(records.gaps_prefix(name))}
    puts |= {records.break_key(name, now_us, part.name): b"clock" for part in app.graph.giving(Port.EVENTS)}
    starts = {
        results_prefix(name): result_key(name, now_us + 1),
        records.estimates_prefix(name): records.estimates_key(name, now_us + 1),
        members_prefix(name): members_key(name, now_us + 1),
        records.ids_prefix(name): records.ids_key(name, now_us + app.graph.ttl_us + 2 * DAY_US),
        records.breaks_prefix(name): records.break_key(name, now_us + 1),
    }
    ranges = [(start, records.prefix_range(prefix)[1]) for prefix, start in starts.items()]
    ranges.append(records.prefix_range(records.index_prefix(name)))
    await peer.commit(puts, delete_ranges=ranges, expect=guard)
    log.warning("A clock had run ahead. The periods of %s after %s are now %s", name, iso_time(now_us), moved.name)
