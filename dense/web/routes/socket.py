"""Our own API over a WebSocket, on which requests for readings are pushed at once."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, cast

from aiohttp import WSCloseCode, WSMsgType, web

from dense.core.errors import InputError
from dense.ingest import limits, wire
from dense.ingest.bodies import Item, ParsedBatch, ParsedFix
from dense.ingest.readings import ReadingRequest, request_body, take_readings
from dense.ingest.receiver import Request
from dense.ingest.refusals import Overloaded, UnknownStream
from dense.presence.settle import Reach
from dense.web.access import Access
from dense.web.routes.fixes import FIX_QUERY, store_fixes, takes_requests
from dense.web.routing import ApiCall, refuse, route

_SHAPE = 'A message is {"seq": NUMBER, "fixes": ...} or {"seq": NUMBER, "readings": ...}.'
_PING_S = 30.0
_RECHECK_S = 5.0
_SPARED_BYTES = 1 << 12  # not counted, so that a token's large messages do not cost it its other sockets
_PUSH_REQUESTS = 1_000  # in one message


@route("GET", "/v1/socket/{stream}", Access.WRITE, query=FIX_QUERY, head=False)
async def open_socket(call: ApiCall) -> web.StreamResponse:
    """Open a WebSocket for fixes, requests and readings.

    Send `{"seq": 1, "fixes": ...}` or `{"seq": 2, "readings": ...}`, as JSON text or binary msgpack, with the bodies
    of the HTTP routes. Each is answered as over HTTP, with its `seq` and a `status`, and not always in order.
    Requests come unasked, as `{"requests": [...]}`, for the token's device or every device reported on this socket.
    """
    services, stream = call.services, call.stream
    takes_requests(call)  # refuses a wrong value while the answer can still be an error
    if stream not in services.node.catalog.streams:
        raise UnknownStream(stream)
    too_long = call.body_limit + 1  # aiohttp refuses a message of exactly its limit
    socket = web.WebSocketResponse(heartbeat=_PING_S, max_msg_size=too_long, compress=False, timeout=2)
    if not socket.can_prepare(call.request):
        raise InputError("This address takes a WebSocket. For plain HTTP, POST to /v1/fixes/ instead.")
    with services.quotas.sockets.holding(call.holder), suppress(ConnectionError):
        await socket.prepare(call.request)
        if transport := call.request.transport:
            await _SocketSession(call, socket).run(_MessageLimiter(call, transport))
    return socket


class _MessageLimiter(asyncio.Protocol):
    """Wraps a connection's protocol, and cuts it off if its unfinished message no longer fits in its token's share.

    aiohttp holds each message whole before a handler sees it, so the bytes are counted here as they arrive.
    """

    def __init__(self, call: ApiCall, transport: asyncio.Transport) -> None:
        self._services, self._holder, self._transport = call.services, call.holder, transport
        self._inner = cast(asyncio.Protocol, transport.get_protocol())
        self.size = 0  # of what has arrived, and has not been handed on
        self._counted = 0
        transport.set_protocol(self)

    def release(self, size: int) -> None:
        """Stop counting so many bytes."""
        self.size = max(0, self.size - size)
        if (surplus := self._counted - max(0, self.size - _SPARED_BYTES)) > 0:
            self._services.quotas.arriving.give_back(self._holder, surplus)
            self._counted -= surplus

    def data_received(self, data: bytes) -> None:
        self.size += len(data)
        if (more := self.size - _SPARED_BYTES - self._counted) > 0:
            try:
                self._services.quotas.arriving.take(self._holder, more)
            except Overloaded as error:
                refuse(self._services, error)
                self._transport.abort()
                return
            self._counted += more
        self._inner.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self.release(self.size)
        self._inner.connection_lost(error)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


@dataclass(slots=True, eq=False)
class _Push:
    """Queues one device's requests on its socket, in a fifth of the memory that a `partial` takes."""

    session: "_SocketSession"
    device: int
    name: str | None

    def __call__(self, request: Request) -> None:
        self.session.queue(self.device, self.name, request)


class _SocketSession:
    """Answers one WebSocket's messages, several at once, and pushes the requests for its devices."""

    def __init__(self, call: ApiCall, socket: web.WebSocketResponse) -> None:
        self._services, self._token, self._device = call.services, call.token, call.bearer.device
        self._stream, self._socket, self._call, self._holder = call.stream, socket, call, call.holder
        self._takes_requests = takes_requests(call)
        self._packed = False  # whether the last message was msgpack, and so the next push will be
        self._connected: dict[int, Callable[[], object]] = {}  # by device: how to disconnect it
        self._unsent: dict[tuple[int, str], ReadingRequest] = {}
        self._wake = asyncio.Event()
        self._ended = False

    async def run(self, limiter: _MessageLimiter) -> None:
        pusher = self._services.peer.spawn(self._push())
        answering: set[asyncio.Task[None]] = set()
        try:
            if self._device is not None:
                self._connect(self._device, None)
            before = 0
            async for frame in self._socket:
                if frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    # A message that was waiting already may have the start of the next behind it.
                    limiter.release(limiter.size if limiter.size > before else len(frame.data))
                    self._packed = frame.type is WSMsgType.BINARY
                    answering.add(task := asyncio.create_task(self._answer([frame.data], self._packed)))
                    task.add_done_callback(answering.discard)
                del frame  # or an idle socket would keep its last message
                if len(answering) >= limits.SOCKET_WINDOW:
                    await asyncio.wait(answering, return_when=asyncio.FIRST_COMPLETED)
                before = limiter.size
            await asyncio.gather(*answering)
        finally:
            pusher.cancel()
            for disconnect in self._connected.values():
                disconnect()
            self._services.quotas.pushed.give_back(self._holder, len(self._connected))
            self._connected, self._ended = {}, True

    async def _answer(self, handed: list[str | bytes], packed: bool) -> None:
        """Answer a message. It is taken out of its list, so that it is gone while the answer waits to be read."""
        await self._send(wire.encode(await self._outcome(handed.pop(), packed), packed=packed), packed)

    async def _outcome(self, data: str | bytes, packed: bool) -> dict[str, Any]:
        services, quotas, seq, overload = self._services, self._services.quotas, None, ""
        with ExitStack() as held:
            try:
                held.enter_context(quotas.calls.holding(self._holder))
                held.enter_context(quotas.bodies.holding(self._holder, len(data)))
            except Overloaded as error:
                overload = str(error)  # the refusal needs the message's `seq`, so it is decoded, and does not wait
            try:
                async with quotas.decoding(self._holder, 0 if overload else len(data)):
                    message = wire.decode(data, packed=packed)
                    if isinstance(message, dict) and type(message.get("seq")) is int and abs(message["seq"]) < 2**63:
                        seq = message.pop("seq")
                    services.authorizer.admit(self._token, Access.WRITE, self._stream)
                    services.require_open()
                    if overload:
                        raise Overloaded(overload)
                    if not isinstance(message, dict) or list(message) not in (["fixes"], ["readings"]):
                        raise InputError(_SHAPE)
                    if "readings" in message:
                        self._call.require_terms()
                        receipt = take_readings(services.receiver, self._stream, message["readings"], self._device)
                        return {"seq": seq, "status": 200, **receipt}
                    item = await services.receiver.read(message.pop("fixes"), self._device)
                return {"seq": seq, "status": 200, **await self._store(item)}
            except Exception as error:
                return {"seq": seq, **refuse(services, error)}

    async def _store(self, item: Item) -> dict[str, Any]:
        services, device = self._services, self._device
        if not self._takes_requests:
            return dict(await store_fixes(self._call, item, Reach.NONE))
        if isinstance(item, ParsedBatch):
            named = list(item.named())
        else:
            named = [(services.receiver.keys.one(item.id), item.id)] if isinstance(item, ParsedFix) and item.id else []
        pushed = device is not None or all(self._connect(key, name) for key, name in named)
        return dict(await store_fixes(self._call, item, Reach.PUSHED if pushed else Reach.POLLED))

    def _connect(self, device: int, name: str | None) -> bool:
        """Have this device's requests pushed here, unless the token has too many or the socket has closed."""
        if device not in self._connected:
            if self._ended or self._socket.closed:
                return False
            try:
                self._services.quotas.pushed.take(self._holder)
            except Overloaded:
                return False
            push = _Push(self, device, name)
            self._connected[device] = self._services.receiver.dispatcher.connect(self._stream, device, push)
        return True

    def queue(self, device: int, name: str | None, request: Request) -> None:
        if len(self._unsent) < 4 * len(self._connected) + 64:
            self._unsent[device, request.id] = request_body(request, name)
            self._wake.set()

    async def _push(self) -> None:
        """Send requests as they come, and close when the token ends or the node stops."""
        with self._services.set_on_stop(self._wake):
            while not self._services.stopping:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_S):
                        await self._wake.wait()
                self._wake.clear()
                if not self._services.authorizer.is_valid(self._token):
                    await self._socket.close(code=WSCloseCode.POLICY_VIOLATION, message=b"The token has ended.")
                    return
                requests, self._unsent = list(self._unsent.values()), {}
                for start in range(0, len(requests), _PUSH_REQUESTS):
                    message, packed = {"requests": requests[start : start + _PUSH_REQUESTS]}, self._packed
                    await self._send(wire.encode(message, packed=packed), packed)
        await self._socket.close(code=WSCloseCode.GOING_AWAY, message=b"The node is stopping.")

    async def _send(self, message: bytes, packed: bool) -> None:
        """Send a message, or cut the socket off if its token leaves too much unread."""
        try:
            with suppress(ConnectionError), self._call.sending(len(message)):
                await self._socket.send_frame(message, WSMsgType.BINARY if packed else WSMsgType.TEXT)
        except Overloaded as error:
            refuse(self._services, error)
            if transport := self._call.request.transport:
                transport.abort()
