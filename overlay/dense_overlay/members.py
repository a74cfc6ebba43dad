"""The cluster's members, and how a node joins them."""

import asyncio
import logging
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgpack

from dense_overlay.calls import Calls
from dense_overlay.commits import Commits
from dense_overlay.errors import Conflict, OverlayError, Refused, Unreachable
from dense_overlay.machine import Machine, Signal
from dense_overlay.replica import Replica
from dense_overlay.routing import Router
from dense_overlay.table import Command
from dense_overlay.transport import Transport

RESERVED = "c/overlay/"
MEMBERS = RESERVED + "member/"
RETIRED = RESERVED + "retired/"
ASIDE = "aside"
GREET_EVERY_S = 0.5
GREET_TIMEOUT_S = 3.0
GREETED_MEMBERS = 2
RETIRED_REASON = "this node was retired from the cluster; start it with an empty data folder to join as a new one"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """A node's record in the table. Its incarnation rises with each start."""

    id: str
    address: str
    incarnation: int
    alive: bool
    leaving: bool
    """It takes no work, because it is stopping or stands aside. The last release knows only this flag."""
    info: dict[str, Any]

    @property
    def key(self) -> str:
        return MEMBERS + self.id

    @property
    def aside(self) -> str | None:
        """Why the node cannot do its part, if it has said so."""
        return self.info.get(ASIDE)

    @property
    def stopping(self) -> bool:
        return self.leaving and not self.aside

    @property
    def working(self) -> bool:
        return self.alive and not self.leaving

    def encode(self) -> bytes:
        return bytes(msgpack.packb((self.id, self.address, self.incarnation, self.alive, self.leaving, self.info)))

    @classmethod
    def decode(cls, value: bytes) -> "Member":
        return cls(*msgpack.unpackb(value, strict_map_key=False))


class Joining:
    """Finds the leader by greeting other nodes, which swaps addresses, and keeps this node's member record true."""

    def __init__(
        self, machine: Machine, transport: Transport, router: Router, calls: Calls, replica: Replica, commits: Commits
    ) -> None:
        self.ready = asyncio.Event()
        self.refusal: str | None = None
        """Why the cluster will not have this node."""
        self.settled = Signal()
        self.leaving = False
        self._machine, self._transport, self._router = machine, transport, router
        self._calls, self._replica, self._commits = calls, replica, commits
        self._store = replica.store
        self._greeting: set[str] = set()
        self._problems: dict[str, OverlayError] = {}
        replica.on_halt = self._give_up
        self._targets: Sequence[str] = ()
        calls.serve("overlay.hail", self._on_greeting)

    async def run(self, targets: Sequence[str], info: dict[str, Any]) -> None:
        self._targets = targets
        self._replica.table.watch(MEMBERS + self._store.id, lambda key, value: self.settled.fire())
        if self._is_alone() and targets:  # it needs no leader, but must not pass for part of the targets' cluster
            await asyncio.gather(*map(self._contact, targets))
            if self.refusal:
                return
        self._machine.keep_running(self._seek_leader)
        self._machine.keep_running(self._register, info)

    def _is_alone(self) -> bool:
        others = [key for key, _ in self._replica.table.scan(MEMBERS, limit=2) if key != MEMBERS + self._store.id]
        return self._replica.holds_all and not others

    async def _seek_leader(self) -> None:
        replica = self._replica
        while self.refusal != RETIRED_REASON and not replica.halted:
            await replica.progressed.until(lambda: replica.raft.leader is None)
            known = [node_id for node_id in self._router.addresses if node_id != self._store.id]
            voters = [node_id for node_id in replica.raft.log.configuration.voters if node_id in known]
            some = self._machine.random.sample(known, min(GREETED_MEMBERS, len(known)))
            for name in dict.fromkeys([*self._targets, *voters, *some]):
                if name not in self._greeting:
                    self._greeting.add(name)
                    self._machine.spawn(self._contact(name))
            await asyncio.sleep(GREET_EVERY_S)

    async def _register(self, info: dict[str, Any]) -> None:
        """Keep this node's member record true. The node is ready once its own copy of the table shows this start."""
        replica, store, caught_up = self._replica, self._store, False
        while replica.table.get(RETIRED + store.id) is None and self.refusal != RETIRED_REASON:
            if replica.halted:
                return
            wanted = self._record(info)
            stored = replica.table.get(wanted.key)
            member = Member.decode(stored) if stored else None
            if member and member.incarnation == store.incarnation:
                self.refusal = None
                self.ready.set()
                self.settled.fire()
                if (member.leaving, member.aside) == (wanted.leaving, wanted.aside):
                    await self.settled.wait()
                    continue
            if not replica.raft.leader:
                await replica.progressed.until(lambda: replica.raft.leader)
                continue
            # A node asks for work only after an empty commit has shown that its table is up to date.
            puts = [(wanted.key, wanted.encode())] if caught_up or wanted.leaving else []
            caught_up = False
            try:
                await self._commits.commit(Command(puts, expect=[(RETIRED + store.id, None)]), GREET_TIMEOUT_S)
                caught_up = not puts
            except Conflict:
                break
            except Unreachable:
                await asyncio.sleep(GREET_EVERY_S / 5)
        self._give_up(RETIRED_REASON)

    def _record(self, info: dict[str, Any]) -> Member:
        store, aside = self._store, None if self.leaving else self._machine.health.aside
        alive, leaving = not self._replica.silent, self.leaving or bool(aside)
        info = info | {ASIDE: aside} if aside else info
        return Member(store.id, self._transport.address, store.incarnation, alive, leaving, info)

    async def _contact(self, name: str) -> None:
        """Greet a join target by its address, or a known node by its id."""
        try:
            node_id = await self._transport.identify(name) if name in self._targets else name
            if node_id != self._store.id and self._replica.table.get(RETIRED + node_id) is None:
                if node_id not in self._router.addresses:
                    self._router.learn(node_id, 0, name)
                leader = await self._greet(node_id)
                if leader not in (None, node_id, self._store.id):
                    await self._greet(leader)
            self._problems.pop(name, None)
        except OverlayError as error:
            self._note_problem(name, error)
        finally:
            self._greeting.discard(name)

    def _note_problem(self, name: str, error: OverlayError) -> None:
        if str(error) == RETIRED_REASON:
            self._give_up(RETIRED_REASON)
        elif name in self._targets and not self.ready.is_set():
            if type(error) is not type(self._problems.get(name)):
                log.warning("Cannot join through %s yet: %s", name, error)
            self._problems[name] = error
            all_refuse = all(isinstance(self._problems.get(target), Refused) for target in self._targets)
            if all_refuse and (self._store.cluster is None or self._is_alone()):
                self._give_up(f"{name} refused this node: {error}")

    def _give_up(self, reason: str) -> None:
        if reason != self.refusal and reason == RETIRED_REASON:
            self._machine.health.step_aside("the membership", f"{reason.capitalize()}.")
        self.refusal = reason
        self.ready.clear()
        self.settled.fire()

    async def _greet(self, node_id: str) -> Any:
        store = self._store
        greeting = (store.cluster, store.incarnation, self._transport.address)
        cluster, leader, addresses = await self._calls.ask(node_id, "overlay.hail", *greeting, timeout=GREET_TIMEOUT_S)
        if cluster is None:
            return None
        if store.cluster is None:
            store.cluster = cluster
            try:
                await self._replica.on_disk(partial(store.enter, cluster))
            except sqlite3.Error as error:
                store.cluster = None
                raise Unreachable(f"this node cannot write to its disk: {error}") from None
            return await self._greet(node_id)
        if cluster != store.cluster:
            return None
        for known in addresses:
            self._router.learn(*known)
        return leader

    async def _on_greeting(self, sender: str, cluster: str | None, incarnation: int, address: str) -> tuple[Any, ...]:
        replica, own = self._replica, self._store.cluster
        if replica.halted:
            raise Refused(f"that node has halted. {replica.halted}")
        if cluster is None or own is None:
            return own, None, ()
        if replica.table.get(RETIRED + sender) is not None:
            raise Refused(RETIRED_REASON)
        if cluster != own:
            raise Refused(
                "the two nodes belong to different clusters; a node joins a new one with an empty data folder"
            )
        self._router.learn(sender, incarnation, address)
        replica.send_heartbeat(sender)
        addresses, leader = self._router.addresses, replica.raft.leader
        useful = dict.fromkeys((self._store.id, leader or sender, *replica.raft.log.configuration.voters))
        return own, leader, [(node_id, *addresses[node_id]) for node_id in useful if node_id in addresses]
