"""Taking a backup from any node, while the cluster works.

The order of the steps makes it consistent. A fix that was acknowledged before the backup began is either still
waiting when the batches are copied, or in a period that was published before the cut that follows. Bringing it twice
changes nothing. Each shard is saved as of the cut, and history up to it.
"""

from collections.abc import AsyncIterator
from contextlib import closing

from dense.core import codec
from dense.ingest.refusals import Unavailable
from dense.node import records, roster
from dense.node.backup.archive import FORMAT, KEY_PURPOSE, Record
from dense.node.calls import Call
from dense.node.closing import journal
from dense.node.closing.exchange_transport import together
from dense.node.closing.orders import EMPTY, FlowProgress, Shard
from dense.node.flow import COMPLETE, FLOWS, MEMBERS, progress_key
from dense.node.history import rows_after
from dense.node.intake import batches
from dense.node.shared_results import SHARED
from dense_overlay.keys import Keys
from dense_overlay.peer import Peer
from dense_overlay.table import CONFIG, LAST_CHARACTER, Row

# The table's histories. Each is one run of keys, which share so many parts between slashes.
_HISTORY = {
    records.RESULTS: 2,
    records.ESTIMATES: 2,
    SHARED: 2,
    MEMBERS: 2,
    records.IDS: 2,
    records.WAITING: 3,
    records.REFUSED: 3,
}
CUT_ATTEMPTS = 20
_LAST_PAGE_BYTES = 1 << 20  # fixes never stop coming, so a small page ends a node's batches
_TIMEOUT_S = 300.0


BATCHES = Call[[str, batches.BatchKey | None], bytes]("backup.batches", _TIMEOUT_S)
SHARD = Call[[str, Shard], bytes]("backup.shard", _TIMEOUT_S)
CUT = Call[[], tuple[list[Row], dict[str, str]]]("backup.cut", _TIMEOUT_S)


def serve_backups(peer: Peer) -> None:
    """Answer a node that is taking a backup."""

    def page(flow: str, after: batches.BatchKey | None) -> bytes:
        with closing(peer.disk.snapshot("flows")) as database:
            return codec.pack(batches.page(database, flow, (), after))

    def checkpoint(flow: str, shard: Shard) -> bytes:
        """Pack a shard's whole state, so that a later version need not rerun its periods. Empty if it is gone."""
        with closing(peer.disk.snapshot("flows")) as database:
            if (entries := journal.chain(database, flow, shard)) is None:
                return b""
            return codec.pack([flow, shard.name, shard.version, b"".join(journal.replay(entries).checkpoint())])

    async def cut() -> tuple[list[Row], dict[str, str]]:
        await peer.commit({})
        if not peer.holds_all:
            raise Unavailable("The cluster's leader has changed.")
        return _cut(peer)

    BATCHES.serve(peer, lambda flow, after: peer.offload(page, flow, after))
    SHARD.serve(peer, lambda flow, shard: peer.offload(checkpoint, flow, shard))
    CUT.serve(peer, cut)


async def take(peer: Peer, keys: Keys) -> AsyncIterator[Record]:
    await peer.commit({})
    declared = dict(peer.table.scan(COMPLETE))  # a later declaration might cover fixes that are not copied
    flows = [key.removeprefix(FLOWS) for key, _ in peer.table.scan(FLOWS)]
    apps = [app.name for app in records.everything(peer.table)]
    yield ["begin", FORMAT, peer.now(), keys.fingerprint(KEY_PURPOSE), apps]
    for flow in flows:
        copied_under = None
        while (definition := peer.table.get(FLOWS + flow)) != copied_under:
            copied_under = definition  # a change of `period` moves batches between pages, so they are copied again
            for node in roster.working(peer):
                async for copy in _batches(peer, node, flow):
                    yield ["batches", copy]
    rows, last_keys, shards = await _state(peer)
    for shard in shards:
        yield ["shard", shard]
    kept = [(key, declared.get(key, value)) for key, value in rows if key in declared or not key.startswith(COMPLETE)]
    yield ["rows", kept]
    await peer.commit({})
    for prefix, last_key in last_keys.items():
        async for row in rows_after(peer, prefix, ""):
            if row[0] > last_key:
                break
            yield ["rows", [row]]
    yield ["end"]


async def _batches(peer: Peer, node: str, flow: str) -> AsyncIterator[bytes]:
    after = None
    while True:
        packed = await BATCHES.ask(peer, node, flow, after)
        yield packed
        if len(packed) < _LAST_PAGE_BYTES:
            return
        after = codec.unpack(packed).batches[-1][:3]


async def _state(peer: Peer) -> tuple[list[Row], dict[str, str], list[bytes]]:
    """Take a cut and fetch its shards. If a newer checkpoint has deleted one of them, take the cut again."""
    for _ in range(CUT_ATTEMPTS):
        if peer.leader is None:
            raise Unavailable("The cluster has no leader just now.")
        rows, last_keys = await CUT.ask(peer, peer.leader)
        table = dict(rows)
        flows = (key.removeprefix(FLOWS) for key in table if key.startswith(FLOWS))
        progress = {flow: codec.unpack(table[progress_key(flow)]) for flow in flows if progress_key(flow) in table}
        if all(shards := await fetch_shards(peer, progress)):
            return rows, last_keys, shards
    raise Unavailable("Periods are closing too fast to be copied. Try again when the replay has ended.")


async def fetch_shards(peer: Peer, progress: dict[str, FlowProgress]) -> list[bytes]:
    """Fetch the shards of some flows, each as its flow, name, version and checkpoint. One that is gone is empty."""
    shards = [(flow, shard) for flow, each in progress.items() for shard in each.shards if shard.version != EMPTY]
    asking = [(_keeper(peer, shard), flow, shard) for flow, shard in shards]
    return await together([SHARD.ask(peer, node, flow, shard) for node, flow, shard in asking])


def _keeper(peer: Peer, shard: Shard) -> str:
    for node in shard.keepers:
        if node in roster.working(peer):
            return node
    raise Unavailable(f"Some regions are only on dead nodes: {', '.join(shard.keepers)}. Start or retire them.")


def _cut(peer: Peer) -> tuple[list[Row], dict[str, str]]:
    """Copy the table as it is now. History only grows at its ends, so its last keys stand for it."""
    rows: list[Row] = []
    after, last_keys, apps = "", {}, {app.name for app in records.everything(peer.table)}
    while first := peer.table.scan("", after=after, limit=1):
        prefix = first[0][0][: len(CONFIG)]
        if prefix in _HISTORY:
            kind, owner, *rest = first[0][0].split("/")[: _HISTORY[prefix]]
            prefix = "/".join([kind, owner, *rest, ""])
            if owner in apps or prefix.startswith(SHARED):
                last_keys[prefix] = records.last_key(peer.table, prefix)
        elif prefix != records.INDEX:  # which is made again from the periods
            rows += peer.table.scan(prefix)
        after = prefix + LAST_CHARACTER
    return rows, last_keys
