"""The I/O around the Raft core."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgpack

from dense_overlay.disk_watch import DiskWatch
from dense_overlay.machine import TICK_S, Machine, Signal
from dense_overlay.raft import messages
from dense_overlay.raft.core import Raft, RaftRole
from dense_overlay.raft.log import Position
from dense_overlay.raft.messages import AppendAccepted, AppendEntries, Heartbeat, HeartbeatReply, Message
from dense_overlay.raft.state import Write
from dense_overlay.routing import Origin, Router
from dense_overlay.store import DATABASE, ConfigUpdate, OverlayStore, StagedSnapshot, WriteEffects
from dense_overlay.table import Outcome, Table
from dense_overlay.transport import Lane

T = TypeVar("T")

KEPT_ENTRIES = 4096
KEPT_BYTES = 32 << 20
HELD_BYTES = 512 << 20
"""The most log that is kept for the sake of a node that is fetching a snapshot."""
BACKLOG_BYTES = 128 << 20
RETRY_DISK_S = 0.25
COMPACT_WAIT_S = 5.0
FOLLOWING_S = 2.0
"""A wipe keeps the entries that a follower still needs, if it has been heard within this time."""
LEADER_RESTORED = (
    "Its data folder is an older copy, and another node has later changes. "
    "Stop the nodes, and recover the cluster from that node's folder."
)
LOGS_DISAGREE = (
    "Its table disagrees with the leader's, so one of them was restored from an older copy. Start this node with an "
    "empty data folder to follow the leader, or recover the cluster from this folder."
)


class Replica:
    """Runs Raft: it carries messages, writes to disk off the event loop, and applies entries to the table."""

    def __init__(self, machine: Machine, store: OverlayStore, router: Router, disk_watch: DiskWatch) -> None:
        self.store = store
        state, entries = store.load()
        self.raft = Raft(store.id, state, entries, machine.random, 0.0)
        self.position = state.applied
        """The position in the log that the table reflects."""
        self.jumped_to = state.applied.at
        """The index since which watchers have seen every single change."""
        self.holds_all = state.has_log
        self.in_configuration = True
        """Whether the leader last said that this node holds the log."""
        self.table = Table(store.reader)
        self.heard: dict[str, tuple[int, float]] = {}
        """The incarnation and awake time of each node's last heartbeat, or answer to one."""
        self.log_needed_after: dict[str, int] = {}
        """The index after which each node that is fetching a snapshot will need the log."""
        self.disk_error: str | None = None
        self.disk_failures = 0
        self.halted: str | None = None
        """Why this node must take no further part in its cluster."""
        self.kept_entries = KEPT_ENTRIES
        self.progressed = Signal()
        """Fires after each write, and when `leadership` or `in_configuration` changes."""
        self.on_progress: Callable[[], None] = lambda: None
        self.on_halt: Callable[[str], None] = lambda reason: None
        self._machine, self._router, self._disk_watch = machine, router, disk_watch
        self._writing = False
        self._unwanted_through = 0
        self._updates: list[ConfigUpdate | StagedSnapshot] = []
        self._proposals: dict[int, asyncio.Future[Outcome | None]] = {}
        self._last_view = (self.leadership, self.in_configuration)
        self._dirty = asyncio.Event()
        self._disk_lock = asyncio.Lock()
        self._flush_due = False
        router.listen("raft", self._on_message)

    @property
    def leading(self) -> bool:
        return self.raft.role is RaftRole.LEADER and self.position.term == self.raft.term

    @property
    def leadership(self) -> tuple[int, str | None, bool]:
        return self.raft.term, self.raft.leader, self.leading

    @property
    def is_proposing(self) -> bool:
        return bool(self._proposals)

    @property
    def silent(self) -> bool:
        """Whether this node answers no heartbeat. One that can store nothing should be judged dead."""
        return bool(self.disk_error or self.halted) or self._disk_watch.is_hung(DATABASE)

    def halt(self, reason: str) -> None:
        """Neither lead, vote nor follow for the rest of this start."""
        self.halted = reason
        self._machine.health.step_aside("the data folder", reason)
        self.raft.resign()
        self.flush()
        self.on_halt(reason)

    def tick(self, now: float) -> None:
        may_lead = not self.silent or (self.raft.log.configuration.voters == (self.raft.id,) and not self.halted)
        if not may_lead and self.raft.role is not RaftRole.FOLLOWER:
            self.raft.resign()
        self.raft.tick(now, may_campaign=may_lead)
        self.flush()

    def propose(self, command: bytes) -> asyncio.Future[Outcome | None] | None:
        """Propose a command. Return None if it is not taken, or a future outcome, which is None if leadership ends."""
        backlog = self.raft.log.bytes_between(self.raft.applied, self.raft.log.last)
        if backlog > BACKLOG_BYTES or (index := self.raft.propose(command)) is None:
            return None
        loop = asyncio.get_running_loop()
        outcome = self._proposals[index] = loop.create_future()
        if not self._flush_due:
            self._flush_due = True
            loop.call_soon(self.flush, context=self._machine.context.copy())
        return outcome

    def send_heartbeat(self, node_id: str) -> None:
        """As leader, send a heartbeat to a node that Raft does not send any."""
        if self.leading and node_id not in self.raft.followers and node_id != self.raft.id:
            heartbeat = Heartbeat(self.raft.term, 0, in_configuration=False)
            self._send(node_id, heartbeat, _pack(heartbeat))

    async def adopt(self, position: Position, update: ConfigUpdate | StagedSnapshot) -> bool:
        """Move the table to a committed position by other means than the log, if Raft allows it."""
        staged, failures = isinstance(update, StagedSnapshot), self.disk_failures
        if not staged and position == self.position and not self.holds_all:
            return True
        if accepted := self.raft.restore(position) if staged else self.raft.drop_log(position):
            self._updates.append(update)
        self.flush()
        if accepted:
            done = (position.at, staged)
            await self.progressed.until(
                lambda: self.disk_failures > failures or (self.position.at >= done[0] and self.holds_all == done[1])
            )
        return accepted

    async def on_disk(self, work: Callable[[], T]) -> T:
        """Run one of the store's writing methods."""
        async with self._disk_lock:
            with self.store.reader_held():
                result = await self._disk_watch.run(DATABASE, work)
        self._dirty.set()
        return result

    async def wipe(self, is_staging: Callable[[], bool]) -> bool:
        """Drop the applied entries, and rewrite the database without them."""
        through = self._unwanted_through = self.position.at
        for _ in range(int(COMPACT_WAIT_S / TICK_S)):
            async with self._disk_lock:
                if self.raft.log.base.at >= through and not (self._writing or self.disk_error or is_staging()):
                    return await self._disk_watch.run(DATABASE, self.store.wipe)
            self._dirty.set()
            await asyncio.sleep(TICK_S)
        return False

    def flush(self) -> None:
        """Send Raft's messages, and start a write if it needs one."""
        self._flush_due = False
        if self.raft.needs_write:
            self._dirty.set()
        self._send_messages()
        if (self.leadership, self.in_configuration) != self._last_view:
            self._progress()

    async def run(self) -> None:
        if self._writing:
            await self._reload("the last write was broken off")
        while True:
            await self._dirty.wait()
            self._dirty.clear()
            if write := self.raft.write(self._compaction_point(), force=self.disk_error is not None):
                await self._persist(write)
            self._send_messages()
            if self.store.checkpoint_due:
                await self._checkpoint()

    async def _checkpoint(self) -> None:
        async with self._disk_lock:
            await self._disk_watch.run(DATABASE, self.store.checkpoint)

    async def _persist(self, write: Write) -> None:
        updates, self._updates, self._writing = self._updates, [], True
        try:
            effects = await self.on_disk(partial(self.store.write, write, updates, self.table.watched))
        except sqlite3.Error as error:
            await self._reload(str(error))
            return
        self.disk_error, self._writing = None, False
        self.raft.written(write)
        self.position, self.holds_all = write.state.applied, write.state.has_log
        if any(isinstance(update, StagedSnapshot) for update in updates):
            self.jumped_to = self.position.at
        self._announce(write, effects)
        self._progress()

    def _announce(self, write: Write, effects: WriteEffects) -> None:
        self.table.announce(effects.changes)
        self.table.announce((key, self.table.get(key)) for key in effects.replaced)
        first = self.position.at - len(write.committed) + 1
        for index, (entry, outcome) in enumerate(zip(write.committed, effects.outcomes, strict=True), first):
            if (waiting := self._proposals.pop(index, None)) and not waiting.done():
                waiting.set_result(outcome if entry.term == self.raft.term else None)

    async def _reload(self, error: str) -> None:
        """Reload Raft from the disk after a failed write, exactly as a crash would."""
        self.disk_error, self.disk_failures, self._updates = error, self.disk_failures + 1, []
        self.raft = Raft(self.store.id, *self.store.load(), self._machine.random, self._machine.awake())
        self._writing = False
        self._progress()
        await self._checkpoint()
        await asyncio.sleep(RETRY_DISK_S)
        self._dirty.set()

    def _progress(self) -> None:
        self._last_view = (self.leadership, self.in_configuration)
        if self.raft.role is not RaftRole.LEADER:
            proposals, self._proposals = self._proposals, {}
            for waiting in proposals.values():
                if not waiting.done():
                    waiting.set_result(None)
        self.on_progress()
        self.progressed.fire()

    def _compaction_point(self) -> int:
        """Return the index to compact to. Entries are kept only to spare a lagging replica from fetching the table."""
        entries, commit = self.raft.log, self.raft.commit
        if entries.configuration.replicas == (self.raft.id,):
            return commit
        size = entries.bytes_between(entries.base.at, commit)
        if self._unwanted_through > entries.base.at and size <= HELD_BYTES:
            since = self._machine.awake() - FOLLOWING_S
            following = [each.matched for each in self.raft.followers.values() if each.heard > since]
            return min([self._unwanted_through, *following, *self.log_needed_after.values()])
        if commit - entries.base.at <= self.kept_entries and size <= KEPT_BYTES:
            return 0
        point = (entries.base.at + commit + 1) // 2
        return point if size > HELD_BYTES else min([point, *self.log_needed_after.values()])

    def _send_messages(self) -> None:
        """Send what Raft has to say. Followers that are level get the same entries, which are packed once."""
        last: Message | None = None
        body = b""
        for node_id, message in self.raft.messages():
            if type(message) is not type(last) or message != last:
                last, body = message, _pack(message)
            self._send(node_id, message, body)

    def _send(self, node_id: str, message: Message, body: bytes) -> None:
        if isinstance(message, HeartbeatReply) and self.silent:
            return
        lane = Lane.LOG if isinstance(message, AppendEntries) else Lane.URGENT
        self._router.send(node_id, "raft", (self.store.incarnation,), body, lane)

    def _on_message(self, origin: Origin, fields: Sequence[Any], body: bytes) -> None:
        message, now = messages.decode(msgpack.unpackb(body, use_list=False)), self._machine.awake()
        if reason := not self.halted and self._sign_of_restore(message):
            self.halt(reason)
        if self.halted:
            return
        if isinstance(message, Heartbeat | HeartbeatReply):
            self.heard[origin.node_id] = (fields[0], now)
        self.raft.step(origin.node_id, message, now)
        if isinstance(message, Heartbeat) and message.term == self.raft.term:
            self.in_configuration = message.in_configuration
        self.flush()

    def _sign_of_restore(self, message: Message) -> str | None:
        """Notice that committed entries were lost, which Raft cannot mend: a sole voter's disk went back in time."""
        raft = self.raft
        if isinstance(message, AppendAccepted) and raft.role is RaftRole.LEADER and message.term == raft.term:
            return LEADER_RESTORED if message.through > raft.log.last else None
        if isinstance(message, AppendEntries) and message.term >= raft.term and message.previous <= raft.commit:
            return None if raft.log.term_at(message.previous) in (None, message.previous_term) else LOGS_DISAGREE
        return None


def _pack(message: Message) -> bytes:
    body: bytes = msgpack.packb(messages.encode(message))
    return body
