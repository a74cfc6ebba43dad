"""In-memory databases that outlive the process that writes them."""

import sqlite3


class _Lasting(sqlite3.Connection):
    def close(self) -> None:
        """Closing would erase the database."""
        self.rollback()


class MemoryDisk:
    def __init__(self, host: str) -> None:
        self._host = host
        self._databases: dict[str, sqlite3.Connection] = {}
        self._full = False

    def connect(self, name: str) -> sqlite3.Connection:
        """Every caller gets the same connection."""
        if name not in self._databases:
            self._databases[name] = sqlite3.connect(":memory:", isolation_level=None, factory=_Lasting)
        return self._databases[name]

    def snapshot(self, name: str) -> sqlite3.Connection:
        copy = sqlite3.connect(":memory:", isolation_level=None)
        self.connect(name).backup(copy)
        return copy

    @property
    def full(self) -> bool:
        """While set, every write raises sqlite3.OperationalError."""
        return self._full

    @full.setter
    def full(self, full: bool) -> None:
        self._full = full
        for connection in self._databases.values():
            connection.execute(f"PRAGMA query_only = {int(self._full)}")

    def crash(self) -> None:
        for connection in self._databases.values():
            connection.rollback()

    def erase(self) -> None:
        for connection in self._databases.values():
            sqlite3.Connection.close(connection)
        self._databases, self._full = {}, False

    def __str__(self) -> str:
        return f"the simulated disk of {self._host}"
