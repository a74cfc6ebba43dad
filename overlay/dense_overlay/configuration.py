"""Keeping the "c/" keys current on nodes that hold no log."""

import asyncio

from dense_overlay.calls import Calls
from dense_overlay.errors import OverlayError, Refused
from dense_overlay.raft.log import Position
from dense_overlay.replica import Replica
from dense_overlay.snapshots import Snapshots
from dense_overlay.store import ConfigUpdate
from dense_overlay.table import CONFIG

HOLD_S = 20.0
RETRY_S = 0.1
REMEMBERED_KEYS = 10_000


class ConfigCopy:
    """Such a node leaves a request with the leader, which answers it with the changes as soon as there are any."""

    def __init__(self, calls: Calls, replica: Replica, snapshots: Snapshots) -> None:
        self.version = replica.position.at
        """No key and no seat has changed since this index."""
        self._calls = calls
        self._replica = replica
        self._snapshots = snapshots
        self._seats = replica.position.seats
        self._changed: dict[str, int] = {}
        self._complete_since = self.version
        replica.table.watch(CONFIG, self._note)
        calls.serve("overlay.leader.config", self._changes)

    def note_progress(self) -> None:
        if self._replica.jumped_to > self._complete_since:
            self._complete_since = self.version = self._replica.position.at
        if self._replica.position.seats != self._seats:
            self._seats, self.version = self._replica.position.seats, self._replica.position.at

    async def follow(self) -> None:
        replica = self._replica
        while True:
            await replica.progressed.until(self._is_needed)
            since = None if replica.holds_all else replica.position.at
            try:
                leader = replica.raft.leader or ""
                position, *update = await self._calls.ask(leader, "overlay.leader.config", since, timeout=HOLD_S + 5)
                fits = (since is None or not replica.raft.whole) and not self._snapshots.finishing
                if fits and await replica.adopt(Position.decode(position), ConfigUpdate(*update)):
                    continue
            except OverlayError:
                pass
            await asyncio.sleep(RETRY_S)

    def _is_needed(self) -> bool:
        replica = self._replica
        return replica.raft.leader not in (None, replica.raft.id) and not (replica.holds_all and replica.seated)

    def _note(self, key: str, value: bytes | None) -> None:
        if len(self._changed) >= REMEMBERED_KEYS:
            self._changed, self._complete_since = {}, self._replica.position.at
        self._changed[key] = self.version = self._replica.position.at

    async def _changes(self, sender: str, since: int | None) -> tuple[object, ...]:
        replica, table = self._replica, self._replica.table
        if since is not None:
            await replica.progressed.until(lambda: self.version > since or not replica.leading, HOLD_S)
        if not replica.leading:
            raise Refused("not the leader")
        if since is None or since < self._complete_since:
            return replica.position, *ConfigUpdate(table.scan(CONFIG), complete=True)
        changes = [(key, table.get(key)) for key, at in self._changed.items() if at > since]
        return replica.position, *ConfigUpdate(changes, complete=False)
