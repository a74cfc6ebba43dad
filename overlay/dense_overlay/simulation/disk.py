"""A simulated disk, which can fill, hang, lose power and go back in time."""

import sqlite3

from dense_overlay.database import PAGE_BYTES
from dense_overlay.machine import Signal

SYNCED = 2  # `PRAGMA synchronous = FULL`

Image = dict[str, sqlite3.Connection]


class _KeptConnection(sqlite3.Connection):
    """A connection that only rolls back when it is closed, since closing would erase the database."""

    def close(self) -> None:
        self.rollback()


class MemoryDisk:
    """A host's databases, in memory. They outlive the process that writes them."""

    def __init__(self) -> None:
        self._hung: set[str] = set()
        self._resumed = Signal()
        self._synced: Image = {}
        self._writes_left: int | None = None
        self._databases: dict[str, sqlite3.Connection] = {}

    def connect(self, name: str, page_bytes: int = PAGE_BYTES) -> sqlite3.Connection:
        """Return a database's one connection, which every caller shares. In memory, the size of pages is of no use."""
        if name not in self._databases:
            self._databases[name] = sqlite3.connect(":memory:", isolation_level=None, factory=_KeptConnection)
        return self._databases[name]

    def snapshot(self, name: str) -> sqlite3.Connection:
        copy = sqlite3.connect(":memory:", isolation_level=None)
        self.connect(name).backup(copy)
        return copy

    def keep_reserve(self) -> None:
        """A simulated disk has no size, and so no reserve."""

    free_reserve = keep_reserve

    def free_bytes(self) -> float:
        return float("inf")

    def set_full(self, full: bool, *names: str) -> None:
        """Make every write to these databases, or to all, raise sqlite3.OperationalError, or succeed again."""
        for name in names or self._databases:
            self.connect(name).execute(f"PRAGMA query_only = {int(full)}")

    def set_hung(self, hung: bool, *names: str) -> None:
        """Make all work on these databases, or on all, wait, or go on."""
        chosen = set(names or self._databases)
        self._hung = self._hung | chosen if hung else self._hung - chosen
        self._resumed.fire()

    async def answers(self, name: str) -> None:
        await self._resumed.until(lambda: name not in self._hung)

    def image(self) -> Image:
        return {name: self.snapshot(name) for name in self._databases}

    def roll_back(self, image: Image) -> None:
        """Put every database back as it was. Kill the host first."""
        for name, copy in image.items():
            copy.backup(self.connect(name))

    def cut_power_after(self, writes: int) -> None:
        """Let so many writes through, and tear the next. It is lost, as is every earlier one that was not synced."""
        self._synced, self._writes_left = self.image(), writes

    def tears(self, name: str) -> bool:
        """Note a write to a database, and return whether the power failed during it."""
        if self._writes_left is None:
            return False
        self._writes_left -= 1
        if self._writes_left < 0:
            self.roll_back(self._synced)
        elif self.connect(name).execute("PRAGMA synchronous").fetchone() == (SYNCED,):
            self._synced[name] = self.snapshot(name)
        return self._writes_left < 0

    def crash(self) -> None:
        self._writes_left = None
        for connection in self._databases.values():
            connection.rollback()

    def erase(self) -> None:
        for connection in self._databases.values():
            sqlite3.Connection.close(connection)
        self._databases = {}
