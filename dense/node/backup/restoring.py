"""Making a data folder from a backup. The node that starts on it is the first of a new cluster.

That node becomes the only keeper of every shard and batch. Their nodes are gone, so it takes them over in its first
period, exactly as a standby would.
"""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

from dense.core import codec
from dense.core.errors import DenseError, InputError
from dense.graph.registry import load_built_ins
from dense.node import store
from dense.node.backup import archive
from dense.node.closing import journal
from dense.node.flow import PROGRESS, progress_key
from dense.node.intake import batches
from dense_overlay import real
from dense_overlay.database import Folder, transaction
from dense_overlay.keys import Keys
from dense_overlay.store import OverlayStore
from dense_overlay.table import Row


def restore(backup: Path, folder: Path, keys: Keys) -> archive.Contents:
    """Fill an empty or absent folder from a backup, wholly or not at all."""
    contents, records = archive.read(backup)
    archive.check_key(contents, keys)
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Restore into a new one, with --data.")
    load_built_ins()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix="restoring.") as name:
        draft = Path(name)
        with closing(OverlayStore(Folder(draft), Random())) as identity:
            node = identity.id
        try:
            with closing(store.connect(Folder(draft))) as database, transaction(database):
                real.restore(draft, _rows(records, database, node))
        except sqlite3.Error as error:
            raise DenseError(f"Cannot write in {folder}: {error}.") from None
        store.record_key_fingerprint(draft, keys)
        for file in sorted(draft.iterdir()):  # the table comes last, and without it the rest is ignored
            file.rename(folder / file.name)
    return contents


def _rows(records: Iterator[archive.Record], database: sqlite3.Connection, node: str) -> Iterator[Row]:
    """Yield the table's rows, and write the other records into the node's own database on the way."""
    for record in records:
        match record:
            case ["batches", copy]:
                batches.keep(database, codec.unpack(copy))
            case ["shard", packed]:
                flow, shard, version, body = codec.unpack(packed)
                for entry in journal.entries_of(flow, shard, version, journal.CHECKPOINT, [body]):
                    journal.write(database, entry)
            case ["rows", rows]:
                yield from ((key, _kept_by(node, key, value)) for key, value in rows)


def _kept_by(node: str, key: str, packed: bytes) -> bytes:
    """Return a row's value. If it is a flow's progress, make `node` the only keeper of its shards."""
    if key != progress_key(key.removeprefix(PROGRESS).rpartition("/")[0]):
        return packed
    progress = codec.unpack(packed)
    return codec.pack(replace(progress, shards=[replace(shard, keepers=[node]) for shard in progress.shards]))
