"""One sender's connection to a stream, over a WebSocket or plain HTTP. It moves to the next node when one fails."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, Literal
from urllib.parse import quote

import aiohttp
import msgpack

from dense.client.failover import Failover, Refused, TryLater, retry_after_s
from dense.core.proxy import proxy_for

Answer = dict[str, Any]
RequestMessage = dict[str, Any]

_TIMEOUT_S = 20.0
_PING_S = 20.0
_LONGEST_ASKED_PAUSE_S = 300.0


class StreamConnection:
    """Sends fixes and readings, and gives each request for a reading to `on_request`.

    With no `on_request`, it uses plain HTTP and declines requests.
    """

    def __init__(
        self,
        urls: Sequence[str],
        stream: str,
        token: str,
        *,
        websocket: bool = True,
        on_request: Callable[[RequestMessage], object] | None = None,
        on_break: Callable[[], object] = lambda: None,
    ) -> None:
        self._nodes, self._stream = Failover([url.rstrip("/") for url in urls]), quote(stream, safe="")
        self._websocket, self._on_request, self._on_break = websocket and on_request is not None, on_request, on_break
        self._session = aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"})
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._listener: asyncio.Task[None] | None = None
        self._opening, self._numbers = asyncio.Lock(), count()
        self._awaited: dict[int, asyncio.Future[Answer | None]] = {}

    async def send(self, kind: Literal["fixes", "readings"], body: object) -> Answer:
        """Try once, and return the node's answer. Raises `Refused`, or `TryLater` having chosen the next node."""
        url = self._nodes.url
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                answer = await (self._over_socket if self._websocket else self._over_http)(url, kind, body)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            await self._leave(url)
            raise TryLater(f"No answer from {url} ({type(error).__name__}).") from None
        status = answer["status"]
        if status == 200:
            self._pass_on_requests(answer)
            return answer
        reason = str(answer.get("error", f"{url} answered {status}."))
        if status in (400, 401, 403, 409, 413, 422):
            raise Refused(reason, status)
        if status != 429:
            await self._leave(url)
        raise TryLater(reason, min(answer.get("retry_after_s") or 0.0, _LONGEST_ASKED_PAUSE_S))

    async def close(self) -> None:
        await self._close_socket()
        await self._session.close()

    async def _over_http(self, url: str, kind: str, body: object) -> Answer:
        async with self._session.post(
            f"{url}/v1/{kind}/{self._stream}",
            data=msgpack.packb(body),
            proxy=proxy_for(url),
            params={} if self._on_request else {"requests": "no"},
            headers={"Content-Type": "application/msgpack"},
            allow_redirects=False,
        ) as response:
            answer, pause = json.loads(await response.read()), response.headers.get("Retry-After", "")
            if not isinstance(answer, dict) or not answer.keys() & {"accepted", "error"}:
                raise ValueError("not a node's answer")
            return answer | {"status": response.status, "retry_after_s": retry_after_s(pause)}

    async def _over_socket(self, url: str, kind: str, body: object) -> Answer:
        async with self._opening:
            if self._socket is None:
                try:
                    self._socket = await self._session.ws_connect(
                        f"{url}/v1/socket/{self._stream}",
                        heartbeat=_PING_S,
                        timeout=aiohttp.ClientWSTimeout(ws_close=1),
                        proxy=proxy_for(url),
                    )
                except aiohttp.WSServerHandshakeError:  # over HTTP, the node says why, or a proxy lets it through
                    return await self._over_http(url, kind, body)
                self._listener = asyncio.create_task(self._listen(self._socket))
        number = next(self._numbers)
        awaited: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
        self._awaited[number] = awaited
        try:
            await self._socket.send_bytes(msgpack.packb({"seq": number, kind: body}))
            if (answer := await awaited) is None:
                raise ConnectionResetError
            return answer
        finally:
            del self._awaited[number]

    async def _listen(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        try:
            async for frame in socket:
                if frame.type in (aiohttp.WSMsgType.BINARY, aiohttp.WSMsgType.TEXT):
                    message = json.loads(frame.data) if isinstance(frame.data, str) else msgpack.unpackb(frame.data)
                    if "seq" not in message:
                        self._pass_on_requests(message)
                    elif (awaited := self._awaited.get(message["seq"])) and not awaited.done():
                        awaited.set_result(message)
        finally:
            self._socket = None
            for awaited in self._awaited.values():
                if not awaited.done():
                    awaited.set_result(None)
            self._on_break()

    def _pass_on_requests(self, message: Answer) -> None:
        for request in message.get("requests", ()):
            if self._on_request:
                self._on_request(request)

    async def _leave(self, url: str) -> None:
        if self._nodes.leave(url):
            await self._close_socket()

    async def _close_socket(self) -> None:
        socket, listener = self._socket, self._listener
        if socket is not None and listener is not None:
            with suppress(aiohttp.ClientError, OSError):
                await socket.close()
            listener.cancel()
            await asyncio.wait([listener])
            if self._socket is socket:  # the listener had not begun
                self._socket = None
