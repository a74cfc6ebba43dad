"""Opening SQLite the same way on a real disk and a simulated one."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dense_overlay.errors import Damaged, SetupError

WAL_KEPT_BYTES = 64 << 20
RESERVE_BYTES = 8 << 20
PROBE_BYTES = 1 << 20
SHRINK_BYTES = 1 << 20
PAGE_BYTES = 4096
READER_WAIT_MS = 200


class Disk(Protocol):
    """A node's databases, by name. Connections are in autocommit mode, and any one thread at a time may use them."""

    def connect(self, name: str, page_bytes: int = PAGE_BYTES) -> sqlite3.Connection:
        """Open a database. Only a new one takes the size of its pages from here."""

    def snapshot(self, name: str) -> sqlite3.Connection:
        """A connection that sees the database as it is now, whatever is written later."""

    def keep_reserve(self) -> None:
        """Set some space aside. Raises OSError unless as much again is free."""

    def free_reserve(self) -> None: ...

    def free_bytes(self) -> float: ...


@dataclass(frozen=True)
class Folder:
    """Databases as files that only their owner can read, in WAL mode and synced on every commit."""

    path: Path

    def connect(self, name: str, page_bytes: int = PAGE_BYTES) -> sqlite3.Connection:
        file = self.path / f"{name}.sqlite"
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
        connection = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        if not file.stat().st_size:
            connection.execute(f"PRAGMA page_size = {page_bytes}")
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # for `shrink`; it cannot be set later
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = FAST")  # so that deleting needs next to no room or time
        connection.execute(f"PRAGMA journal_size_limit = {WAL_KEPT_BYTES}")
        return connection

    def snapshot(self, name: str) -> sqlite3.Connection:
        connection = self.connect(name)
        pin(connection)
        return connection

    def keep_reserve(self) -> None:
        file = self.path / "reserve"
        held = file.stat().st_size if file.exists() else 0
        if held + self.free_bytes() < 2 * RESERVE_BYTES:
            raise OSError(f"less than {2 * RESERVE_BYTES >> 20} MB are free")
        if held < RESERVE_BYTES:
            file.touch(mode=0o600)
            file.write_bytes(os.urandom(RESERVE_BYTES))  # zeros take no space where files are compressed

    def free_reserve(self) -> None:
        (self.path / "reserve").unlink(missing_ok=True)

    def free_bytes(self) -> float:
        return shutil.disk_usage(self.path).free

    def take_temporary_files(self) -> None:
        """Have SQLite keep its temporary files here, for the whole process. Call it before any thread uses SQLite.

        A wipe's copy of a database would otherwise go to /var/tmp, which may be small or unencrypted.
        """
        quoted = str(self.path.absolute()).replace("'", "''")
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(f"PRAGMA temp_store_directory = '{quoted}'")

    def __str__(self) -> str:
        return str(self.path)


def open_database(
    disk: Disk, name: str, *, version: int, schema: str, page_bytes: int = PAGE_BYTES
) -> sqlite3.Connection:
    """Connect, running `schema` if the database is new and refusing one that is damaged or in another format."""
    try:
        connection = disk.connect(name, page_bytes)
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        check_intact(connection, name, disk)
        if found == 0:
            connection.executescript(f"BEGIN; {schema}; PRAGMA user_version = {version}; COMMIT")
    except (OSError, sqlite3.Error) as error:
        if is_damage(error):
            raise Damaged(f"The {name} database in {disk} is damaged: {error}.") from None
        raise SetupError(f"Cannot open the {name} database in {disk}: {error}.") from None
    if found not in (0, version):
        connection.close()
        raise SetupError(
            f"The {name} database in {disk} has format {found}, and this version reads format {version}. "
            "Run the version that wrote it, or use another data folder."
        )
    return connection


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def check_intact(connection: sqlite3.Connection, name: str, disk: Disk) -> None:
    """Read a whole database, and raise Damaged if its structure is broken. That closes the connection."""
    ((finding,),) = connection.execute("PRAGMA quick_check(1)").fetchall()
    if finding != "ok":
        connection.close()
        raise Damaged(f"The {name} database in {disk} is damaged: {finding.splitlines()[-1]}.")


def try_writing(connection: sqlite3.Connection) -> None:
    """Write and delete more than fits in a database's slack, and raise if the disk does not take it."""
    connection.execute("DROP TABLE IF EXISTS probe")
    connection.execute(f"CREATE TABLE probe AS SELECT zeroblob({PROBE_BYTES})")
    connection.execute("DROP TABLE probe")


def shrink(connection: sqlite3.Connection) -> None:
    """Give a database's free pages back to the disk, in steps that need little space themselves."""
    pages = SHRINK_BYTES // connection.execute("PRAGMA page_size").fetchone()[0]
    for _ in range(0, connection.execute("PRAGMA freelist_count").fetchone()[0], pages):
        connection.executescript(f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint(PASSIVE)")


def wipe(connection: sqlite3.Connection, disk: Disk) -> bool:
    """Rewrite a database and empty its write-ahead log, so that its files hold nothing that has been deleted.

    Zeroing would not do, since a page keeps old copies of the rows that have moved from it. Return False if a reader
    still holds the log, or the disk lacks room for two copies, since filling it would stop the node's other writes.
    """

    def empty_log() -> bool:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]

    ((patience_ms,),) = connection.execute("PRAGMA busy_timeout").fetchall()
    connection.execute(f"PRAGMA busy_timeout = {READER_WAIT_MS}")
    try:
        if not empty_log() or disk.free_bytes() < 2 * _used_bytes(connection) + RESERVE_BYTES:
            return False
        connection.execute("VACUUM")
        return empty_log()
    except sqlite3.OperationalError:
        with suppress(sqlite3.OperationalError):
            empty_log()  # to give back the room that the copy took
        return False
    finally:
        connection.execute(f"PRAGMA busy_timeout = {patience_ms}")


def _used_bytes(connection: sqlite3.Connection) -> int:
    pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    query = f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}"
    return int(connection.execute(query).fetchall()[0][0])


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Run a block in one transaction, which is rolled back if the block or the commit fails."""
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    except BaseException:
        connection.rollback()
        raise


def pin(connection: sqlite3.Connection) -> None:
    """Hide later writes from this connection until it rolls back."""
    connection.execute("BEGIN")
    connection.execute("PRAGMA schema_version").fetchall()
