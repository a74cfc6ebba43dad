"""A node's own database: batches that wait for their period, and the journals of the shards that it keeps."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from dense.core.atomic import replacing
from dense.ingest.refusals import Unavailable
from dense_overlay.database import Disk, open_database, transaction, wipe
from dense_overlay.errors import Damaged
from dense_overlay.keys import Keys
from dense_overlay.peer import Peer

P = ParamSpec("P")
T = TypeVar("T")

DATABASE, FORMAT = "flows", 1
_PAGE_BYTES = 32 << 10  # rows are large, and SQLite makes a system call or two for each page
_LOG_BYTES = 8 << 20  # that the write-ahead log gathers before it is copied into the database
FINGERPRINT_FILE, FOLDER_PURPOSE = "key-fingerprint", b"dense.folder"
_SCHEMA = """
CREATE TABLE accounts (
    flow TEXT, origin TEXT, seq INTEGER, tally BLOB, PRIMARY KEY (flow, origin));
CREATE TABLE batches (
    flow TEXT, due_us INTEGER, origin TEXT, seq INTEGER, fixes BLOB, PRIMARY KEY (flow, due_us, origin, seq));
CREATE TABLE journal (
    flow TEXT, shard TEXT, version TEXT, parent TEXT, part INTEGER, parts INTEGER, stamp TEXT, body BLOB,
    PRIMARY KEY (flow, shard, version, parent, part))
"""
# The last release has no such table, and ignores it. So it is made where it is first needed, under the same format.
ADMITTED_SCHEMA = "CREATE TABLE IF NOT EXISTS admitted (flow TEXT, sender TEXT, devices BLOB)"


def connect(disk: Disk) -> sqlite3.Connection:
    connection = open_database(disk, DATABASE, version=FORMAT, schema=_SCHEMA, page_bytes=_PAGE_BYTES)
    (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()  # an older release's database has smaller ones
    connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_BYTES // page_bytes}")
    return connection


def record_key_fingerprint(folder: Path, keys: Keys) -> None:
    """Record which cluster's keys a data folder is written with. Under another salt, every device would count twice."""
    if not (folder / FINGERPRINT_FILE).exists():
        with replacing(folder / FINGERPRINT_FILE) as file:
            file.write(keys.fingerprint(FOLDER_PURPOSE).encode())


def check_not_emptied(folder: Path, database: str) -> None:
    """Raise Damaged if a folder that was in use has lost a database, which would otherwise be made anew."""
    file = folder / f"{database}.sqlite"
    if not (folder / FINGERPRINT_FILE).exists():
        return
    if not file.exists() or not file.stat().st_size:
        raise Damaged(f"The {database} database in {folder} is {'empty' if file.exists() else 'missing'}.")
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as connection:  # opening it names any other damage
        if connection.execute("PRAGMA user_version").fetchone() == (0,):
            raise Damaged(f"The {database} database in {folder} is empty.")


class FlowStore:
    """Runs jobs in order, off the event loop. Jobs that wait together share one transaction and one sync."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._database = connect(peer.disk)
        self._waiting: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._running: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._working = False
        self._wipe = partial(wipe, self._database, peer.disk)  # the one job that runs outside the transaction
        self.checked = asyncio.Event()
        """Set once `Repair` has fetched any of this node's batches that are missing. None may be numbered before."""

    async def run(self, job: Callable[Concatenate[sqlite3.Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Return the job's result once its changes are on disk."""
        return await self._queue(lambda: job(self._database, *args, **kwargs))

    async def _queue(self, job: Callable[[], T]) -> T:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((job, done))
        if self._peer.disk_watch.is_hung(DATABASE):
            self._refuse_all()
        elif not self._working:
            self._working = True
            self._peer.spawn(self._work())
        return await done

    async def wipe(self) -> bool:
        """Rewrite the database's files without what has been deleted. Return whether that could be done."""
        return await self._queue(self._wipe)

    async def idle(self) -> None:
        """Wait for the jobs that are under way."""
        with suppress(Unavailable):
            await self.run(lambda database: None)

    def close(self) -> None:
        """Close the database, which leaves it in one file. Stop the peer first, so that no job is running."""
        self._database.close()

    async def _work(self) -> None:
        while self._waiting:
            group = self._running = self._waiting
            self._waiting = []
            try:
                transact = partial(self._transact, [job for job, _ in group])
                results = await self._peer.disk_watch.run(DATABASE, transact, self._refuse_all)
            except Exception as error:
                results = [error] * len(group)
            for (_, done), result in zip(group, results, strict=True):
                if done.done():
                    continue
                if isinstance(result, sqlite3.Error):
                    done.set_exception(Unavailable(f"Node {self._peer.id} cannot use its disk: {result}"))
                elif isinstance(result, Exception):
                    done.set_exception(result)
                else:
                    done.set_result(result)
        self._running, self._working = [], False

    def _refuse_all(self) -> None:
        """Let nobody wait for a hung disk. The jobs that it has been given may yet take effect."""
        jobs, self._waiting = self._running + self._waiting, []
        for _, done in jobs:
            if not done.done():
                done.set_exception(Unavailable(f"The disk of node {self._peer.id} does not answer."))

    def _transact(self, jobs: list[Callable[[], Any]]) -> list[Any]:
        with transaction(self._database):
            results = [None if job is self._wipe else job() for job in jobs]
        return [job() if job is self._wipe else result for job, result in zip(jobs, results, strict=True)]


def forget_flows(database: sqlite3.Connection, flows: set[str]) -> None:
    database.execute(ADMITTED_SCHEMA)
    for table in ("accounts", "admitted", "batches", "journal"):
        database.executemany(f"DELETE FROM {table} WHERE flow = ?", [(flow,) for flow in sorted(flows)])


def stored_flows(database: sqlite3.Connection) -> set[str]:
    return {flow for (flow,) in database.execute("SELECT flow FROM accounts UNION SELECT flow FROM journal")}
