"""Our own API over a WebSocket, on which requests for readings are pushed at once."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from aiohttp import WSCloseCode, WSMsgType, web

from dense.core.errors import InputError
from dense.ingest import limits, wire
from dense.ingest.bodies import ParsedBatch, ParsedFix
from dense.ingest.readings import ReadingRequest, request_body, take_readings
from dense.ingest.receiver import Request
from dense.ingest.refusals import Overloaded, UnknownStream
from dense.presence.settle import Reach
from dense.web.access import Access
from dense.web.routes.fixes import store_fixes
from dense.web.routing import FULL, ApiCall, refuse, route
from dense.web.services import NodeServices

_PING_S = 30.0
_RECHECK_S = 5.0
_SPARED_BYTES = 1 << 14  # so that large messages do not cost single devices their sockets


@route("GET", "/v1/socket/{stream}", Access.WRITE)
async def open_socket(call: ApiCall) -> web.StreamResponse:
    """Open a WebSocket for fixes, requests and readings.

    Send `{"seq": 1, "fixes": ...}` or `{"seq": 2, "readings": ...}`, as JSON text or binary msgpack, with the bodies
    of the HTTP routes. Each is answered as over HTTP, with its `seq` and a `status`, and not always in order.
    Requests come unasked, as `{"requests": [...]}`, for the token's device or every device reported on this socket.
    """
    services, stream = call.services, call.stream
    if stream not in services.node.catalog.streams:
        raise UnknownStream(stream)
    if services.sockets >= limits.SOCKETS:
        raise Overloaded(f"This node has {limits.SOCKETS:,} WebSockets open. Use another node.")
    socket = web.WebSocketResponse(heartbeat=_PING_S, max_msg_size=call.body_limit, compress=False, timeout=2)
    if not socket.can_prepare(call.request):
        raise InputError("This address takes a WebSocket. For plain HTTP, POST to /v1/fixes/ instead.")
    services.sockets += 1
    try:
        with suppress(ConnectionError):
            await socket.prepare(call.request)
            if transport := call.request.transport:
                await _SocketSession(call, socket).run(_MessageLimiter(services, transport))
    finally:
        services.sockets -= 1
    return socket


class _MessageLimiter(asyncio.Protocol):
    """Wraps a connection's protocol, and cuts it off if its unfinished message no longer fits in the node.

    aiohttp holds each message whole before a handler sees it, so the bytes are counted here as they arrive.
    """

    def __init__(self, services: NodeServices, transport: asyncio.Transport) -> None:
        self._services, self._transport = services, transport
        self._inner = cast(asyncio.Protocol, transport.get_protocol())
        self._bytes = 0  # of `services.bytes_arriving`
        transport.set_protocol(self)

    def release(self) -> None:
        """Stop counting the bytes of the message that has arrived."""
        self._services.bytes_arriving -= self._bytes
        self._bytes = 0

    def data_received(self, data: bytes) -> None:
        self._bytes += len(data)
        self._services.bytes_arriving += len(data)
        if self._bytes > _SPARED_BYTES and self._services.bytes_arriving > limits.BYTES_IN_FLIGHT:
            self._services.refusals["overloaded"] += 1
            self.release()
            self._transport.abort()
        else:
            self._inner.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self.release()
        self._inner.connection_lost(error)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


class _SocketSession:
    """Answers one WebSocket's messages, several at once, and pushes the requests for its devices."""

    def __init__(self, call: ApiCall, socket: web.WebSocketResponse) -> None:
        self._services, self._token, self._device = call.services, call.token, call.bearer.device
        self._stream, self._socket = call.stream, socket
        self._packed = False  # whether the last message was msgpack, and so the next push will be
        self._connected: dict[int, Callable[[], object]] = {}  # by device: how to disconnect it
        self._unsent: dict[tuple[int, str], ReadingRequest] = {}
        self._wake = asyncio.Event()

    async def run(self, limiter: _MessageLimiter) -> None:
        pusher = asyncio.create_task(self._push())
        answering: set[asyncio.Task[None]] = set()
        try:
            if self._device is not None:
                self._connect(self._device, None)
            async for frame in self._socket:
                limiter.release()
                if frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    self._packed = frame.type is WSMsgType.BINARY
                    answering.add(task := asyncio.create_task(self._answer(frame.data, self._packed)))
                    task.add_done_callback(answering.discard)
                if len(answering) >= limits.SOCKET_WINDOW:
                    await asyncio.wait(answering, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*answering)
        finally:
            pusher.cancel()
            for disconnect in self._connected.values():
                disconnect()

    async def _answer(self, data: str | bytes, packed: bool) -> None:
        services, seq = self._services, None
        services.bytes_in_flight += len(data)
        try:
            message = wire.decode(data, packed=packed)
            if isinstance(message, dict) and type(message.get("seq")) is int and abs(message["seq"]) < 2**63:
                seq = message.pop("seq")
            services.authorizer.admit(self._token, Access.WRITE, self._stream)
            services.require_open()
            if services.bytes_in_flight > limits.BYTES_IN_FLIGHT:
                raise Overloaded(FULL)
            answer = {"status": 200, **await self._take(message)}
        except Exception as error:
            answer = refuse(services, error)
        finally:
            services.bytes_in_flight -= len(data)
        await self._send({"seq": seq, **answer}, packed)

    async def _take(self, message: object) -> dict[str, Any]:
        services, stream, device = self._services, self._stream, self._device
        if not isinstance(message, dict) or list(message) not in (["fixes"], ["readings"]):
            raise InputError('A message is {"seq": NUMBER, "fixes": ...} or {"seq": NUMBER, "readings": ...}.')
        if "readings" in message:
            return dict(take_readings(services.receiver, stream, message["readings"], device))
        item = await services.receiver.read(message["fixes"], device)
        if isinstance(item, ParsedBatch):
            named = list(zip(item.keys.tolist(), item.ids, strict=True))
        else:
            named = [(services.receiver.keys.one(item.id), item.id)] if isinstance(item, ParsedFix) and item.id else []
        pushed = device is not None or all(self._connect(key, name) for key, name in named)
        return dict(await store_fixes(services, stream, item, device, Reach.PUSHED if pushed else Reach.POLLED))

    def _connect(self, device: int, name: str | None) -> bool:
        """Have this device's requests pushed here, unless the socket has too many devices or has closed."""
        if device not in self._connected:
            if len(self._connected) >= limits.SOCKET_DEVICES or self._socket.closed:
                return False
            push = partial(self._queue, device, name)
            self._connected[device] = self._services.receiver.dispatcher.connect(self._stream, device, push)
        return True

    def _queue(self, device: int, name: str | None, request: Request) -> None:
        if len(self._unsent) < 4 * limits.SOCKET_DEVICES:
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
                for start in range(0, len(requests), limits.BATCH_READINGS):
                    await self._send({"requests": requests[start : start + limits.BATCH_READINGS]}, self._packed)
        await self._socket.close(code=WSCloseCode.GOING_AWAY, message=b"The node is stopping.")

    async def _send(self, message: object, packed: bool) -> None:
        kind = WSMsgType.BINARY if packed else WSMsgType.TEXT
        with suppress(ConnectionError):
            await self._socket.send_frame(wire.encode(message, packed=packed), kind)
