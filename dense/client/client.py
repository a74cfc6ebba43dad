"""Calls to whichever of a cluster's nodes will answer. Every call may be repeated safely, so each is retried."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from pydantic_core import from_json

from dense.client.failover import Failover, Refused, TryLater, retry_after_s
from dense.core.errors import DenseError
from dense.core.proxy import proxy_for
from dense.ingest import wire

_FIRST_CONTACT_S = 3.0
_PROBE_AFTER_S = 1.5
_PAUSE_S, _LONGEST_PAUSE_S = 0.2, 10.0
_CHUNK_WAIT_S = 330.0

_Reply = tuple[aiohttp.ClientResponse, bytes]  # with its content, if that was read


class NoNodeAnswered(DenseError):
    """No node could take the call in the time allowed."""


class Client(Failover):
    """Makes calls to the API, and retries each on one node after another.

    A call gives up after `patience_s` of failures, or after a few seconds if no node has ever answered. It waits
    without limit for a node that is alive and says that it is starting or overloaded.
    """

    def __init__(self, urls: Sequence[str], token: Callable[[], str], *, patience_s: float = 20.0) -> None:
        super().__init__(urls)
        self.patience_s = patience_s
        self._token = token
        self._answered = False

    async def __aenter__(self) -> Self:
        # aiohttp's own context knows SSL_CERT_FILE only as it was at import.
        secure = any(url.startswith("https:") for url in self.urls)
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context() if secure else True)
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=5)
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: object = None, **query: str | int) -> Any:
        """Send `body` as msgpack (bytes are taken as packed already), and return the JSON answer."""
        packed = body if body is None or isinstance(body, bytes) else wire.encode(body, packed=True)
        _, answer = await self._retried(method, path, packed, query)
        try:
            return from_json(answer)
        except ValueError:
            raise DenseError(f"{self.url} does not answer as a DENSE node would. Check --node.") from None

    async def download(self, path: str, **query: str | int) -> bytes:
        return (await self._retried("GET", path, None, query))[1]

    async def stream(self, path: str) -> AsyncIterator[bytes]:
        """Yield a long answer in chunks. Once it has begun, it is not retried."""
        response, _ = await self._retried("GET", path, None, {}, whole=False)
        with contextlib.closing(response):
            try:
                while chunk := await asyncio.wait_for(response.content.readany(), _CHUNK_WAIT_S):
                    yield chunk
            except (aiohttp.ClientError, TimeoutError):
                raise NoNodeAnswered(f"The connection to {self.url} broke.") from None

    async def listen(self, path: str) -> AsyncIterator[tuple[str, Any]]:
        """Yield server-sent events, as (name, data), without end. After a break it resumes from the last id."""
        resume: dict[str, str | int] = {}
        while True:
            response, _ = await self._retried("GET", path, None, resume, whole=False)
            with contextlib.closing(response), contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async for fields in _server_sent_events(response.content):
                    if "id" in fields:
                        resume = {"after_us": fields["id"]}
                    if "data" in fields:
                        yield fields["event"], from_json(fields["data"])
            self.leave(self.url)
            await asyncio.sleep(_PAUSE_S)

    async def _retried(
        self, method: str, path: str, body: bytes | None, query: Mapping[str, str | int], *, whole: bool = True
    ) -> _Reply:
        since = time.monotonic()
        while True:
            failures: dict[str, TryLater] = {}
            while (url := self.url) not in failures:
                attempt = asyncio.create_task(self._once(method, url + path, body, query, whole))
                try:
                    return await self._watched(url, attempt)
                except TryLater as failure:
                    failures[url] = failure
                    if failure.code != "overloaded":
                        self.leave(url)
            if any(failure.code in ("starting", "overloaded") for failure in failures.values()):
                since = time.monotonic()
            if time.monotonic() - since > (self.patience_s if self._answered else _FIRST_CONTACT_S):
                reasons = "; ".join(f"{url}: {str(failure).rstrip('.')}" for url, failure in failures.items())
                hint = "" if self._answered else " Start one with `dense node`, or name one with --node or DENSE_NODE."
                raise NoNodeAnswered(f"No node could answer ({reasons}).{hint}")
            await asyncio.sleep(min(failure.pause_s for failure in failures.values()))

    async def _once(
        self, method: str, url: str, body: bytes | None, query: Mapping[str, str | int], whole: bool
    ) -> _Reply:
        headers = {"Authorization": f"Bearer {self._token()}", "Content-Type": wire.MSGPACK}
        data = None if body is None else aiohttp.BytesPayload(body)
        try:
            response = await self._session.request(
                method, url, data=data, params=query, headers=headers, allow_redirects=False, proxy=proxy_for(url)
            )
            content = await response.read() if whole or response.status != 200 else b""
        except aiohttp.ClientSSLError as error:
            raise DenseError(
                f"{error}. If the node's certificate is private, name its file in SSL_CERT_FILE."
            ) from None
        except aiohttp.ClientConnectorError:
            raise TryLater("cannot connect", _PAUSE_S) from None
        except (aiohttp.ClientError, TimeoutError):
            raise TryLater("the connection broke", _PAUSE_S) from None
        self._answered = True
        if response.status != 200:
            raise _failure(response, content)
        return response, content

    async def _watched(self, url: str, attempt: asyncio.Task[_Reply]) -> _Reply:
        """Await an attempt for as long as the node answers health checks. A frozen node looks healthy to TCP."""
        probe_timeout = aiohttp.ClientTimeout(total=2.0 if len(self.urls) > 1 else self.patience_s)
        try:
            while not (await asyncio.wait([attempt], timeout=_PROBE_AFTER_S))[0]:
                try:
                    (await self._session.get(f"{url}/healthz", timeout=probe_timeout, proxy=proxy_for(url))).release()
                except (aiohttp.ClientError, TimeoutError):
                    if not attempt.done():
                        raise TryLater("it does not answer", _PAUSE_S) from None
            return attempt.result()
        finally:
            attempt.cancel()


def app_path(name: str) -> str:
    return f"/v1/apps/{quote(name, safe='')}"


def _failure(response: aiohttp.ClientResponse, content: bytes) -> Exception:
    try:
        answer = from_json(content)
        message, code = answer["error"], answer["code"]
    except (ValueError, TypeError, KeyError):
        message, code = f"{response.url.origin()} answered {response.status}, and not as a DENSE node would.", ""
    if response.status not in (429, 502, 503, 504):
        return Refused(message, response.status)
    return TryLater(message, min(retry_after_s(response.headers.get("Retry-After", ""), 1.0), _LONGEST_PAUSE_S), code)


async def _server_sent_events(content: aiohttp.StreamReader) -> AsyncIterator[dict[str, str]]:
    """Yield each event's fields. A node sends a comment every `wire.KEEP_ALIVE_S`, so a longer silence is a break."""
    unread = b""
    while chunk := await asyncio.wait_for(content.readany(), 3 * wire.KEEP_ALIVE_S):
        *events, unread = (unread + chunk).split(b"\n\n")
        for event in events:
            yield dict(line.partition(": ")[::2] for line in event.decode().split("\n"))
