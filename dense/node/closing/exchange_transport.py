"""Carrying a stage's parcels between the nodes that run its regions."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dense.core import codec
from dense.node import roster
from dense.node.closing.orders import Order
from dense.regions.exchange import OUTSIDE, Round, Stage
from dense_overlay.errors import OverlayError, Refused
from dense_overlay.peer import Peer

T = TypeVar("T")

CLOSE_TIMEOUT_S = 600  # a dead or frozen node is noticed long before, by the overlay

_LAST_VERSION = "~"

Inbox = dict[int, bytes]  # packed parcels, by sender


@dataclass
class _Mailbox:
    """The parcels of a flow's latest order: by round, then sender, then recipient."""

    version: str
    rounds: defaultdict[int, dict[int, dict[int, bytes]]] = field(default_factory=lambda: defaultdict(dict))
    news: asyncio.Event = field(default_factory=asyncio.Event)
    failure: str | None = None

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self.news.set()


class _StageRunner:
    """Steps one region's stage. A parcel to itself is never packed."""

    def __init__(self, stage: Stage[object], index: int) -> None:
        self._stage, self._index = stage, index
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

    def advance_packed(self, inbox: Inbox) -> Round | None:
        round_ = self.advance(inbox)
        if round_ is None or OUTSIDE in round_.parcels:
            return round_
        away = {to: parcel for to, parcel in round_.parcels.items() if to != self._index}
        packed = {key: codec.pack(parcel) for key, parcel in {id(parcel): parcel for parcel in away.values()}.items()}
        return Round({to: packed[id(parcel)] for to, parcel in away.items()}, round_.senders, round_.recipients)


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

    async def drive(
        self, stage: Stage[object], order: Order, index: int, answer: Callable[[Any], Awaitable[Any]] | None = None
    ) -> list[Inbox]:
        """Run one region to its end, and return what it received at each turn. `answer` takes its calls out."""
        mailbox, runner = self.open(order.flow, order.version), _StageRunner(stage, index)
        inboxes: list[Inbox] = []
        deliveries, numbers = [], itertools.count()
        while round_ := await self._peer.offload(runner.advance_packed, inboxes[-1] if inboxes else {}):
            if OUTSIDE in round_.parcels and answer:
                inboxes.append({OUTSIDE: codec.pack(await answer(round_.parcels[OUTSIDE]))})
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
            while index in round_.recipients and len(heard) < len(round_.senders) and not mailbox.failure:
                mailbox.news.clear()
                await mailbox.news.wait()
            if mailbox.failure:
                raise Refused(mailbox.failure)
            inboxes.append({sender: parcels.pop(index) for sender, parcels in heard.items() if index in parcels})
        await asyncio.gather(*deliveries)
        if mailbox.failure:
            raise Refused(mailbox.failure)
        return inboxes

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


def _by_host(order: Order, round_: Round) -> dict[str, dict[int, bytes]]:
    """Group parcels by node. Every recipient's node gets a message, even an empty one."""
    messages: dict[str, dict[int, bytes]] = {order.host(to): {} for to in round_.recipients}
    for to, parcel in round_.parcels.items():
        messages[order.host(to)][to] = parcel
    return messages
