"""What each token holds of a node's buffers and connections. Each role has its own, so the operator gets through."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import NamedTuple
from weakref import WeakValueDictionary

from dense.core.tokens import TokenRole
from dense.ingest import limits
from dense.ingest.refusals import Overloaded

_LARGE_BYTES = 1 << 18


class Holder(NamedTuple):
    """A token, and its role."""

    role: TokenRole
    token: str


class Quota:
    """Counts one thing by token, and refuses a token that would pass its share."""

    def __init__(self, what: str, bounds: Mapping[TokenRole, limits.Bound]) -> None:
        self._what, self._bounds = what, bounds
        self._by_token: dict[str, int] = {}
        self._by_role = dict.fromkeys(TokenRole, 0)

    @property
    def held(self) -> int:
        return sum(self._by_role.values())

    def check(self, holder: Holder, amount: int) -> None:
        """Raise `Overloaded` unless the token has room for so much more."""
        own, (total, each) = self._by_token.get(holder.token, 0), self._bounds[holder.role]
        most = min(each, limits.share(total, self._by_role[holder.role] - own))
        if own + amount > most:
            raise Overloaded(
                f"This token may have {most:,} {self._what} on this node just now, and has {own:,}. "
                "Wait, or use another node."
            )

    def take(self, holder: Holder, amount: int = 1) -> None:
        self.check(holder, amount)
        self.give_back(holder, -amount)

    def give_back(self, holder: Holder, amount: int = 1) -> None:
        self._by_role[holder.role] -= amount
        if left := self._by_token.pop(holder.token, 0) - amount:
            self._by_token[holder.token] = left

    @contextmanager
    def holding(self, holder: Holder, amount: int = 1) -> Iterator[None]:
        self.take(holder, amount)
        try:
            yield
        finally:
            self.give_back(holder, amount)


class Quotas:
    """All of one node's quotas."""

    def __init__(self) -> None:
        self.calls = Quota("unanswered requests and messages", limits.CALLS)
        self.bodies = Quota("bytes of unanswered bodies", limits.BODIES)
        self.arriving = Quota("bytes of unfinished messages", limits.BODIES)
        self.unread = Quota("bytes of unread answers", limits.UNREAD)
        self.sockets = Quota("WebSockets", limits.SOCKETS)
        self.pushed = Quota("devices that are pushed requests", limits.PUSHED_DEVICES)
        self.feeds = Quota("live feeds", limits.FEEDS)
        self.backups = Quota("backups under way", limits.BACKUPS)
        self._token_turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._decoders = {role: asyncio.Lock() for role in TokenRole}
        self._role_turns = {role: asyncio.Semaphore(limits.READS.total) for role in TokenRole}

    def decoding(self, holder: Holder, size: int) -> AbstractAsyncContextManager[None]:
        """Wait for a turn to decode a large body, which takes up to ten times its size until it is columns."""
        return self._decoders[holder.role] if size > _LARGE_BYTES else nullcontext()

    @asynccontextmanager
    async def reading(self, holder: Holder) -> AsyncIterator[None]:
        """Wait for a turn to read history, which takes memory in proportion to the answer."""
        own = self._token_turns.setdefault(holder.token, asyncio.Semaphore(limits.READS.each))
        async with own, self._role_turns[holder.role]:
            yield

    @contextmanager
    def sending(self, holder: Holder, transport: asyncio.Transport | None, size: int) -> Iterator[None]:
        """Count an answer while the block sends it, and cut off a connection that has stopped reading.

        An answer that is larger than a token's share counts as the whole share, so it goes out alone.
        """
        if transport is None:
            raise ConnectionResetError
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look(before: int | None) -> None:
            nonlocal timer
            waiting = 0 if transport.is_closing() else transport.get_write_buffer_size()
            if transport.is_closing() or (before is not None and waiting >= before):
                transport.abort()  # merely closed, it would wait for its buffer to be read
            else:
                timer = loop.call_later(limits.UNREAD_WAIT_S / 2, look, waiting)

        with self.unread.holding(holder, min(size, limits.UNREAD[holder.role].each)):
            timer = loop.call_later(limits.UNREAD_WAIT_S / 2, look, None)
            try:
                yield
            finally:
                timer.cancel()
