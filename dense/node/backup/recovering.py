"""Founding a cluster again from one surviving data folder.

As after a restore, the node becomes the only keeper of every shard and batch that it has, its own and the copies that
it kept as a standby. It takes them over in its first period.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

from dense.core import codec
from dense.core.errors import DenseError, InputError
from dense.core.times import iso_time
from dense.graph.registry import load_built_ins
from dense.node import store
from dense.node.closing import journal
from dense.node.closing.orders import FlowProgress, Shard, node_of
from dense.node.flow import FLOWS, Flow, progress_key, progress_prefix
from dense.presence.latest import period_end
from dense_overlay import real
from dense_overlay.database import Disk, Folder
from dense_overlay.errors import Damaged
from dense_overlay.recovery import found_again
from dense_overlay.store import DATABASE
from dense_overlay.table import Change, Table


def remedy(folder: Path) -> str:
    """Say what to do about a damaged database."""
    return (
        "If the cluster's other nodes run, start this one on an empty folder with --join, and retire its old id. "
        f"If not, run `dense recover --data DIR` on another node's folder, or on {folder} if only flows.sqlite is hit; "
        "or restore a backup."
    )


def recover(folder: Path) -> list[str]:
    """Make a stopped node's folder the first of a new cluster. Return sentences on what may be missing."""
    if not any((folder / name).exists() for name in (f"{DATABASE}.sqlite", store.FINGERPRINT_FILE)):
        raise InputError(f"{folder} holds no {DATABASE}.sqlite. Name a node's data folder with --data.")
    load_built_ins()
    with real.lock_folder(folder):
        try:
            Folder(folder).free_reserve()
            store.check_not_emptied(folder, DATABASE)
            return _replace_damaged_flows(folder) + recover_disk(Folder(folder), Random())
        except Damaged as damage:
            raise DenseError(f"{damage} Recover from another node's folder, or restore a backup.") from None
        except sqlite3.Error as error:
            raise DenseError(f"Cannot write in {folder}: {error}.") from None


def recover_disk(disk: Disk, random: Random) -> list[str]:
    notes: list[str] = []
    with closing(store.connect(disk)) as database:
        survivor = found_again(disk, random, lambda table, node: _take_over(table, database, node, notes))
    if not survivor.held_all:
        notes.append(
            "This node did not vote, so it has no history, estimates or open events. A voter's folder has them."
        )
    if survivor.others:
        names = ", ".join(f"{member.id} at {member.address}" for member in survivor.others)
        notes.append(
            f"These nodes are retired, and halt when this one reaches them: {names}. Fixes that waited only on them "
            "are missing, and so is any change or revocation made after this node last heard from them."
        )
    return notes


def _replace_damaged_flows(folder: Path) -> list[str]:
    try:
        store.check_not_emptied(folder, store.DATABASE)
        store.connect(Folder(folder)).close()
    except Damaged as damage:
        for file in folder.glob(f"{store.DATABASE}.sqlite*"):
            file.replace(file.with_name(f"damaged-{file.name}"))
        return [f"{damage} It is set aside as damaged-{store.DATABASE}.sqlite, and its waiting fixes are missing."]
    return []


def _take_over(table: Table, database: sqlite3.Connection, node: str, notes: list[str]) -> Iterator[Change]:
    """Yield the changes that make `node` the keeper of the shards that it has, and give up the others."""
    for _, packed in table.scan(FLOWS):
        flow: Flow = codec.unpack(packed)
        held = {shard.name: shard for shard in _newest_shards(database, flow.id)}
        stored = table.get(progress_key(flow.id))
        progress: FlowProgress = codec.unpack(stored) if stored else _infer_progress(database, flow, [*held.values()])
        whole = {shard.name: shard for shard in progress.shards if journal.chain(database, flow.id, shard) is not None}
        found = held | whole
        shards = [replace(found[shard.name], keepers=[node]) for shard in progress.shards if shard.name in found]
        number = max([progress.number, *(int(shard.version.partition(".")[0], 16) for shard in held.values())])
        yield progress_key(flow.id), codec.pack(replace(progress, number=number, shards=shards))
        yield f"{progress_prefix(flow.id)}end", codec.pack(progress.end_us)
        since = "its start" if progress.end_us is None else iso_time(progress.end_us)
        notes.append(f"The stream {flow.stream} goes on from {since}.")
        if lost := [f"node {' or '.join(shard.keepers)}" for shard in progress.shards if shard.name not in found]:
            notes.append(f"It lacks the routine and the present devices that were kept by {', and by '.join(lost)}.")
        elif not stored:
            notes.append("It has the routine and the present devices of only the regions that this node kept.")


def _newest_shards(database: sqlite3.Connection, flow: str) -> list[Shard]:
    """Return each shard that a journal here can rebuild, at its latest such version."""
    newest: dict[str, Shard] = {}
    query = "SELECT DISTINCT shard, version FROM journal WHERE flow = ? ORDER BY version DESC"
    for name, version in database.execute(query, (flow,)).fetchall():
        shard = Shard(name, node_of(name), version, [])
        if name not in newest and journal.chain(database, flow, shard) is not None:
            newest[name] = shard
    return list(newest.values())


def _infer_progress(database: sqlite3.Connection, flow: Flow, shards: list[Shard]) -> FlowProgress:
    """Work out from the journals alone how far a flow had got, for a node that had no copy of its progress."""
    states = (journal.replay(journal.chain(database, flow.id, shard) or []).state for shard in shards)
    latest_us = [int(state.presence.fixes.time_us.max()) for state in states if len(state.presence)]
    return FlowProgress(shards=shards, end_us=period_end(max(latest_us), flow.period_us) if latest_us else None)
