"""Opening SQLite the same way on a real disk and a simulated one."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dense_overlay.errors import SetupError

WAL_KEPT_BYTES = 64 << 20


class Disk(Protocol):
    """A node's databases, by name. Connections are in autocommit mode, and any one thread at a time may use them."""

    def connect(self, name: str) -> sqlite3.Connection: ...

    def snapshot(self, name: str) -> sqlite3.Connection:
        """A connection that sees the database as it is now, whatever is written later."""


@dataclass(frozen=True)
class Folder:
    """Databases as files that only their owner can read, in WAL mode and synced on every commit."""

    path: Path

    def connect(self, name: str) -> sqlite3.Connection:
        file = self.path / f"{name}.sqlite"
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
        connection = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA journal_size_limit = {WAL_KEPT_BYTES}")
        return connection

    def snapshot(self, name: str) -> sqlite3.Connection:
        connection = self.connect(name)
        pin(connection)
        return connection

    def __str__(self) -> str:
        return str(self.path)


def open_database(disk: Disk, name: str, *, version: int, schema: str) -> sqlite3.Connection:
    """Connect, running `schema` if the database is new and refusing one in another format than `version`."""
    try:
        connection = disk.connect(name)
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found == 0:
            connection.executescript(f"BEGIN; {schema}; PRAGMA user_version = {version}; COMMIT")
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"Cannot open the {name} database in {disk}: {error}.") from None
    if found not in (0, version):
        connection.close()
        raise SetupError(
            f"The {name} database in {disk} has format {found}, and this version reads format {version}. "
            "Run the version that wrote it, or use another data folder."
        )
    return connection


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
