"""Requests and replies between nodes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import msgpack

from dense_overlay.errors import Refused, Unreachable
from dense_overlay.machine import Machine
from dense_overlay.routing import Origin, Router
from dense_overlay.transport import MAX_BODY_BYTES, Lane

Handler = Callable[[str, bytes], Awaitable[bytes]]

log = logging.getLogger(__name__)


class PendingCall(NamedTuple):
    """A call that awaits its reply."""

    node_id: str
    method: str
    body: bytes
    timeout: float
    reply: asyncio.Future[bytes]

    def settle(self, refusal: str | None, reply: bytes) -> None:
        if refusal is None and not self.reply.done():
            self.reply.set_result(reply)
        elif not self.reply.done():
            self.reply.set_exception(Refused(refusal))

    def fail(self, why: str) -> None:
        if not self.reply.done():
            self.reply.set_exception(Unreachable(f"node {self.node_id} {why} ({self.method})"))


class Calls:
    """Makes and serves calls. A request is sent again when its route changes, so a handler may run more than once."""

    def __init__(self, incarnation: int, machine: Machine, router: Router) -> None:
        self._incarnation, self._machine, self._router = incarnation, machine, router
        self._handlers: dict[str, Handler] = {}
        self._pending: dict[int, PendingCall] = {}
        self._last_number = 0
        self._closed = False
        router.listen("call", self._on_call)
        router.listen("reply", self._on_reply)
        router.on_rerouted = self._resend
        router.on_lost = lambda node_id: self.abandon(node_id, "cannot be reached")

    def handle(self, method: str, handler: Handler) -> None:
        """Serve a method. Its handler may run concurrently, and more than once for one call."""
        self._handlers[method] = handler

    def serve(self, method: str, handler: Callable[..., Awaitable[Any]]) -> None:
        """Serve a method whose handler takes the sender and plain values and returns a plain value."""

        async def unpacking(sender: str, body: bytes) -> bytes:
            return bytes(msgpack.packb(await handler(sender, *msgpack.unpackb(body, use_list=False))))

        self.handle(method, unpacking)

    async def ask(self, node_id: str, method: str, *values: Any, timeout: float) -> Any:
        """Call a method that was registered with `serve`."""
        return msgpack.unpackb(await self.call(node_id, method, msgpack.packb(values), timeout), use_list=False)

    async def call(self, node_id: str, method: str, body: bytes, timeout: float) -> bytes:
        if len(body) > MAX_BODY_BYTES:
            raise Refused(f"a request may hold {MAX_BODY_BYTES} bytes, and this one holds {len(body)}")
        if self._closed:
            raise Unreachable("this node has stopped")
        loop = asyncio.get_running_loop()
        number = self._last_number = self._last_number + 1
        pending = self._pending[number] = PendingCall(node_id, method, body, timeout, loop.create_future())
        timer = loop.call_later(timeout, pending.fail, f"did not answer in {timeout:.3g} s")
        try:
            if node_id == self._router.id:
                self._machine.spawn(self._run_here(pending))
            else:
                self._send(number, pending)
            return await pending.reply
        finally:
            timer.cancel()
            del self._pending[number]

    def abandon(self, node_id: str, why: str, prefix: str = "") -> None:
        """Fail the waiting calls to a node whose method starts with `prefix`."""
        for pending in self._pending.values():
            if pending.node_id == node_id and pending.method.startswith(prefix):
                pending.fail(why)

    def tick(self) -> None:
        for node_id in {pending.node_id: None for pending in self._pending.values()}:
            if node_id != self._router.id:
                self._router.check(node_id)

    def close(self) -> None:
        self._closed = True
        for pending in self._pending.values():
            pending.fail("had not answered when this node stopped")

    def _send(self, number: int, pending: PendingCall) -> None:
        fields = (self._incarnation, number, pending.method, pending.timeout)
        self._router.send(pending.node_id, "call", fields, pending.body, Lane.for_body(pending.body), pending.timeout)

    def _resend(self, node_id: str) -> None:
        for number, pending in self._pending.items():
            if pending.node_id == node_id:
                self._send(number, pending)

    def _on_call(self, origin: Origin, fields: Sequence[Any], body: bytes) -> None:
        if not self._closed:
            self._machine.spawn(self._run_for(origin, fields, body))

    async def _run_for(self, origin: Origin, fields: Sequence[Any], body: bytes) -> None:
        incarnation, number, method, timeout = fields
        refusal, reply = await self._run(origin.node_id, method, body)
        self._router.answer(origin, "reply", (incarnation, number, refusal), reply, timeout)

    async def _run_here(self, pending: PendingCall) -> None:
        pending.settle(*await self._run(pending.node_id, pending.method, pending.body))

    async def _run(self, sender: str, method: str, body: bytes) -> tuple[str | None, bytes]:
        """Run a handler, and return the reason for a refusal, or None and the reply."""
        if method not in self._handlers:
            return f"node {self._router.id} has no method {method!r}", b""
        try:
            reply = await self._handlers[method](sender, body)
            if len(reply) > MAX_BODY_BYTES:
                raise Refused(f"a reply may hold {MAX_BODY_BYTES} bytes, and this one holds {len(reply)}")
        except Refused as refusal:
            return str(refusal)[:4096], b""
        except Exception as error:
            log.exception("The handler of %s failed", method)
            return f"{method} failed on node {self._router.id}: {error!r}"[:4096], b""
        return None, reply

    def _on_reply(self, origin: Origin, fields: Sequence[Any], body: bytes) -> None:
        incarnation, number, refusal = fields
        if incarnation == self._incarnation and (pending := self._pending.get(number)):
            pending.settle(refusal, body)
