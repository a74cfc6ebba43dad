"""Carrying a stage's parcels between the nodes that run its regions."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from dense.core import codec
from dense.node import roster
from dense.node.closing.orders import Order
from dense.regions.exchange import COORDINATOR, OUTSIDE, Round, Stage
from dense_overlay.errors import OverlayError, Refused
from dense_overlay.peer import Peer

T = TypeVar("T")

CLOSE_TIMEOUT_S = 600  # a dead or frozen node is noticed long before, by the overlay

_LAST_VERSION = "~"

Inbox = dict[int, bytes]  # packed parcels, by sender
Answer = Callable[[Any], Awaitable[Any]]  # takes a stage's calls out


@dataclass
class _Mailbox:
    """The parcels of a flow's latest order: by round, then sender, then recipient."""

    version: str
    rounds: defaultdict[int, dict[int, dict[int, bytes]]] = field(default_factory=lambda: defaultdict(dict))
    news: asyncio.Event = field(default_factory=asyncio.Event)
    failure: str | None = None
    runners: dict[int, "_StageRunner"] = field(default_factory=dict)  # by region, if all run here; until they end

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition, and raise if the attempt has failed."""
        while not (condition() or self.failure):
            self.news.clear()
            await self.news.wait()
        if self.failure:
            raise Refused(self.failure)

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self.news.set()


class _StageRunner:
    """Steps one region's stage. A parcel to itself is never packed."""

    def __init__(self, stage: Stage[object], index: int, answer: Answer | None = None) -> None:
        self._stage, self._index, self._answer = stage, index, answer
        self.inboxes: list[Inbox] = []  # what it has received at each turn
        self.round: Round | None = None  # its latest, with packed parcels; None once it has ended
        self._turns = 0
        self._own: dict[int, Any] | None = None

    def advance(self, inbox: Inbox) -> Round | None:
        """The next round, or None at the end."""
        received = {sender: codec.unpack(parcel) for sender, parcel in inbox.items()} | (self._own or {})
        try:
            round_ = next(self._stage) if self._own is None else self._stage.send(dict(sorted(received.items())))
        except StopIteration:
            return None
        self._own = {to: parcel for to, parcel in round_.parcels.items() if to == self._index}
        return round_

    def take_turn(self) -> Round | None:
        """Advance on the last inbox, unless that has been done, and return the round."""
        if self._turns > len(self.inboxes):
            return self.round
        self._turns += 1
        round_ = self.round = self.advance(self.inboxes[-1] if self.inboxes else {})
        if round_ is not None and OUTSIDE not in round_.parcels:
            away = {to: parcel for to, parcel in round_.parcels.items() if to != self._index}
            packed = {key: codec.pack(parcel) for key, parcel in {id(each): each for each in away.values()}.items()}
            parcels = {to: packed[id(parcel)] for to, parcel in away.items()}
            self.round = Round(parcels, round_.senders, round_.recipients)
        return self.round

    async def call_out(self) -> bool:
        """If the stage waits for an answer from outside, get it. Return whether it did."""
        if self.round is None or OUTSIDE not in self.round.parcels or self._answer is None:
            return False
        self.inboxes.append({OUTSIDE: codec.pack(await self._answer(self.round.parcels[OUTSIDE]))})
        return True


def _run_in_lockstep(runners: dict[int, _StageRunner], mailbox: _Mailbox) -> None:
    """Take all of an order's regions through their rounds, until they end, one calls out, or the attempt fails."""
    while not mailbox.failure:
        sent = {index: round_.parcels for index, runner in runners.items() if (round_ := runner.take_turn())}
        if not sent or any(OUTSIDE in parcels for parcels in sent.values()):
            return
        if len(sent) < len(runners):
            raise RuntimeError("The regions disagree on the number of rounds")
        for index, runner in runners.items():
            runner.inboxes.append({sender: parcels[index] for sender, parcels in sent.items() if index in parcels})


def rerun(stage: Stage[object], index: int, inboxes: Sequence[Inbox]) -> int | None:
    """Run a stage again on what it received before, sending nothing. Return how many inboxes took it to its end."""
    runner = _StageRunner(stage, index)
    return next((used for used, inbox in enumerate(({}, *inboxes)) if runner.advance(inbox) is None), None)


class ExchangeTransport:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._mailboxes: dict[str, _Mailbox] = {}  # by flow
        peer.handle("close.parcels", self._receive)

    def open(self, flow: str, version: str) -> _Mailbox:
        """Open the mailbox of an attempt. A newer attempt at a flow ends the older one, and a stale one is refused."""
        current = self._mailboxes.get(flow)
        if current and current.version > version:
            raise Refused("a newer order has replaced this one")
        if current is None or current.version < version:
            self.forget(flow)
            self._mailboxes[flow] = _Mailbox(version)
        return self._mailboxes[flow]

    def close(self, flow: str) -> None:
        """End the attempt that is under way, and refuse any other."""
        self.open(flow, _LAST_VERSION)

    def forget(self, flow: str) -> None:
        if flow in self._mailboxes:
            self._mailboxes.pop(flow).fail("a newer order has replaced this one")

    async def drive(self, stage: Stage[object], order: Order, index: int, answer: Answer | None = None) -> list[Inbox]:
        """Run one region to its end, and return what it received at each turn. `answer` takes its calls out."""
        mailbox, runner = self.open(order.flow, order.version), _StageRunner(stage, index, answer)
        if any(order.host(region) != self._peer.id for region in range(len(order.shards) + 1)):
            await self._drive_apart(runner, order, index, mailbox)
        elif index == COORDINATOR:
            await self._drive_all(runner, order, mailbox)
        else:
            mailbox.runners[index] = runner
            mailbox.news.set()
            await mailbox.until(lambda: not mailbox.runners)
        return runner.inboxes

    async def _drive_all(self, own: _StageRunner, order: Order, mailbox: _Mailbox) -> None:
        """Run every region on one thread, since a small period's rounds cost less than handing each to a thread."""
        try:
            await mailbox.until(lambda: len(mailbox.runners) == len(order.shards))
            runners = {COORDINATOR: own} | mailbox.runners
            while True:
                await self._peer.offload(_run_in_lockstep, runners, mailbox)
                if mailbox.failure:
                    raise Refused(mailbox.failure)
                if not any([await runner.call_out() for runner in runners.values()]):
                    break
        except BaseException:
            mailbox.fail("the period could not be closed")
            raise
        finally:
            mailbox.runners = {}
            mailbox.news.set()

    async def _drive_apart(self, runner: _StageRunner, order: Order, index: int, mailbox: _Mailbox) -> None:
        deliveries, numbers = [], itertools.count()
        while round_ := await self._peer.offload(runner.take_turn):
            if await runner.call_out():
                continue
            number = next(numbers)
            heard = mailbox.rounds[number]
            for node, parcels in (_by_host(order, round_) if index in round_.senders else {}).items():
                if node == self._peer.id:
                    heard[index] = parcels
                    mailbox.news.set()
                else:
                    message = codec.pack([order.flow, order.version, number, index, parcels])
                    deliveries.append(self._peer.spawn(self._deliver(mailbox, node, message)))
            await mailbox.until(partial(_is_complete, heard, round_, index))
            runner.inboxes.append({sender: parcels.pop(index) for sender, parcels in heard.items() if index in parcels})
        await asyncio.gather(*deliveries)
        if mailbox.failure:
            raise Refused(mailbox.failure)

    async def _deliver(self, mailbox: _Mailbox, node: str, message: bytes) -> None:
        try:
            await self._peer.call(node, "close.parcels", message, timeout=CLOSE_TIMEOUT_S)
        except OverlayError as error:
            mailbox.fail(f"node {node} did not take its parcels: {error}")

    async def _receive(self, sender: str, body: bytes) -> bytes:
        if reason := roster.upgrade_wait(self._peer, [sender]):
            raise Refused(reason)  # which also frees the sender from an attempt that can never end
        flow, version, number, index, parcels = codec.unpack(body)
        mailbox = self.open(flow, version)
        mailbox.rounds[number].setdefault(index, parcels)
        mailbox.news.set()
        return b""


async def together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run jobs at once. The first to fail cancels the rest, and its error is raised."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _is_complete(heard: Sized, round_: Round, index: int) -> bool:
    return index not in round_.recipients or len(heard) >= len(round_.senders)


def _by_host(order: Order, round_: Round) -> dict[str, dict[int, bytes]]:
    """Group parcels by node. Every recipient's node gets a message, even an empty one."""
    messages: dict[str, dict[int, bytes]] = {order.host(to): {} for to in round_.recipients}
    for to, parcel in round_.parcels.items():
        messages[order.host(to)][to] = parcel
    return messages
