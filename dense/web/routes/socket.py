"""Our own API over a WebSocket, on which requests for readings are pushed at once."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from dense.core.errors import InputError
from dense.ingest import limits, wire
from dense.ingest.bodies import ParsedBatch, ParsedFix
from dense.ingest.readings import ReadingRequest, request_body, take_readings, waiting_requests
from dense.ingest.receiver import Request
from dense.ingest.refusals import Overloaded, UnknownStream
from dense.presence.settle import Reach
from dense.web.access import Access
from dense.web.failures import Rejection, failure_of
from dense.web.receipts import receipt
from dense.web.routing import FULL, Call, Routes
from dense.web.socket_limits import SocketLimits

routes = Routes()

_PING_S = 30.0
_RECHECK_S = 5.0


@routes.add("GET", "/v1/socket/{stream}", Access.WRITE)
async def open_socket(call: Call) -> web.StreamResponse:
    """Open a WebSocket for fixes, requests and readings.

    Send `{"seq": 1, "fixes": ...}` or `{"seq": 2, "readings": ...}`, as JSON text or binary msgpack, with the bodies
    of the HTTP routes. Each is answered as over HTTP, with its `seq` and a `status`, and not always in order.
    Requests come unasked, as `{"requests": [...]}`, for the token's device or every device reported on this socket.
    """
    site, stream = call.site, call.request.match_info["stream"]
    if stream not in site.node.catalog.streams:
        raise UnknownStream(stream)
    if site.sockets >= limits.SOCKETS:
        raise Overloaded(f"This node has {limits.SOCKETS:,} WebSockets open. Use another node.")
    socket = web.WebSocketResponse(heartbeat=_PING_S, max_msg_size=call.body_limit, compress=False, timeout=2)
    if not socket.can_prepare(call.request):
        raise InputError("This address takes a WebSocket. For plain HTTP, POST to /v1/fixes/ instead.")
    site.sockets += 1
    try:
        with suppress(ConnectionError):
            await socket.prepare(call.request)
            if transport := call.request.transport:
                await _Conversation(call, stream, socket).run(SocketLimits(site, transport))
    finally:
        site.sockets -= 1
    return socket


class _Conversation:
    def __init__(self, call: Call, stream: str, socket: web.WebSocketResponse) -> None:
        self._site, self._token, self._device = call.site, call.token, call.holder.device
        self._stream, self._socket = stream, socket
        self._packed = False  # whether the last message was msgpack, and so the next push will be
        self._connected: dict[int, Callable[[], object]] = {}  # by device: how to disconnect it
        self._unsent: dict[tuple[int, str], ReadingRequest] = {}
        self._wake = asyncio.Event()

    async def run(self, arrivals: SocketLimits) -> None:
        pusher = asyncio.create_task(self._push())
        answering: set[asyncio.Task[None]] = set()
        try:
            if self._device is not None:
                self._connect(self._device, None)
            async for frame in self._socket:
                arrivals.taken()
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
        site, seq = self._site, None
        site.bytes_in_flight += len(data)
        try:
            message = wire.decode(data, packed=packed)
            if isinstance(message, dict) and type(message.get("seq")) is int and abs(message["seq"]) < 2**63:
                seq = message.pop("seq")
            site.gate.admit(self._token, Access.WRITE, self._stream)
            if site.closed:
                raise Rejection(503, *site.closed)
            if site.bytes_in_flight > limits.BYTES_IN_FLIGHT:
                raise Overloaded(FULL)
            answer = {"status": 200, **await self._take(message)}
        except Exception as error:
            answer = failure_of(error)._asdict()
            site.refusals[answer["code"]] += 1
        finally:
            site.bytes_in_flight -= len(data)
        await self._send({"seq": seq, **answer}, packed)

    async def _take(self, message: object) -> dict[str, Any]:
        site, stream, device = self._site, self._stream, self._device
        if not isinstance(message, dict) or list(message) not in (["fixes"], ["readings"]):
            raise InputError('A message is {"seq": NUMBER, "fixes": ...} or {"seq": NUMBER, "readings": ...}.')
        if "readings" in message:
            return dict(take_readings(site.receiver, stream, message["readings"], device))
        item = await site.receiver.read(message["fixes"], device)
        if isinstance(item, ParsedBatch):
            named = list(zip(item.keys.tolist(), item.ids, strict=True))
        else:
            named = [(site.receiver.keys.one(item.id), item.id)] if isinstance(item, ParsedFix) and item.id else []
        pushed = device is not None or all(self._connect(key, name) for key, name in named)
        tally = await site.receiver.store(stream, item, device=device, reach=Reach.PUSHED if pushed else Reach.POLLED)
        return dict(
            receipt(site, stream, item, tally, [] if pushed else waiting_requests(site.receiver, stream, item, device))
        )

    def _connect(self, device: int, name: str | None) -> bool:
        """Have this device's requests pushed here, unless the socket has too many devices or has closed."""
        if device not in self._connected:
            if len(self._connected) >= limits.SOCKET_DEVICES or self._socket.closed:
                return False
            push = partial(self._queue, device, name)
            self._connected[device] = self._site.receiver.dispatcher.connect(self._stream, device, push)
        return True

    def _queue(self, device: int, name: str | None, request: Request) -> None:
        if len(self._unsent) < 4 * limits.SOCKET_DEVICES:
            self._unsent[device, request.id] = request_body(request, name)
            self._wake.set()

    async def _push(self) -> None:
        """Send requests as they come, and close when the token ends or the node stops."""
        with self._site.until_stopping(self._wake):
            while not self._site.stopping:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_S):
                        await self._wake.wait()
                self._wake.clear()
                if not self._site.gate.holds(self._token):
                    await self._socket.close(code=WSCloseCode.POLICY_VIOLATION, message=b"The token has ended.")
                    return
                requests, self._unsent = list(self._unsent.values()), {}
                for start in range(0, len(requests), limits.BATCH_READINGS):
                    await self._send({"requests": requests[start : start + limits.BATCH_READINGS]}, self._packed)
        await self._socket.close(code=WSCloseCode.GOING_AWAY, message=b"The node is stopping.")

    async def _send(self, message: object, packed: bool) -> None:
        with suppress(ConnectionError):
            await self._socket.send_frame(
                wire.encode(message, packed=packed), WSMsgType.BINARY if packed else WSMsgType.TEXT
            )
