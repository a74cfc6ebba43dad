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

from dense.core.errors import DenseError
from dense.ingest import wire

_PROBE_AFTER_S = 1.5
_LONGEST_PAUSE_S = 10.0
_CHUNK_WAIT_S = 330.0


class Refused(DenseError):
    """A node's answer that a retry would not change."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(DenseError):
    """No node could take the call in the time allowed."""


class _TryAgain(Exception):
    def __init__(self, why: str, *, pause_s: float = 0.2, code: str = "") -> None:
        super().__init__(why)
        self.pause_s = pause_s
        self.code = code


class Client:
    """Stays with one node until it fails, then tries the next.

    A call gives up after `patience_s` of failures, or after `first_contact_s` if no node has ever answered. It waits
    without limit for a node that is alive and says that it is starting or overloaded.
    """

    def __init__(
        self, urls: Sequence[str], token: Callable[[], str], *, patience_s: float = 20.0, first_contact_s: float = 3.0
    ) -> None:
        self.patience_s = patience_s
        self._first_contact_s = first_contact_s
        self._urls = list(urls)
        self._token = token
        self._answered = False
        self.url = self._urls[0]

    async def __aenter__(self) -> Self:
        # aiohttp's own context knows SSL_CERT_FILE only as it was at import.
        secure = any(url.startswith("https:") for url in self._urls)
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context() if secure else True)
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=5)
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: object = None, **query: str | int) -> Any:
        """Send `body` as msgpack (bytes are taken as packed already), and return the JSON answer."""
        packed = body if body is None or isinstance(body, bytes) else wire.encode(body, packed=True)
        _, answer = await self._retried(method, path, packed, query, whole=True)
        try:
            return from_json(answer)
        except ValueError:
            raise DenseError(f"{self.url} does not answer as a DENSE node would. Check --node.") from None

    async def download(self, path: str, **query: str | int) -> bytes:
        return (await self._retried("GET", path, None, query, whole=True))[1]

    async def stream(self, path: str) -> AsyncIterator[bytes]:
        """A long answer in chunks. Once it has begun, it is not retried."""
        response, _ = await self._retried("GET", path, None, {}, whole=False)
        with contextlib.closing(response):
            try:
                while chunk := await asyncio.wait_for(response.content.readany(), _CHUNK_WAIT_S):
                    yield chunk
            except (aiohttp.ClientError, TimeoutError):
                raise Unreachable(f"The connection to {self.url} broke.") from None

    async def listen(self, path: str) -> AsyncIterator[tuple[str, Any]]:
        """Server-sent events, as (name, data), without end. After a break it resumes from the last id."""
        resume: dict[str, str | int] = {}
        while True:
            response, _ = await self._retried("GET", path, None, resume, whole=False)
            with contextlib.closing(response), contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async for fields in _server_sent_events(response.content):
                    if "id" in fields:
                        resume = {"after_us": fields["id"]}
                    if "data" in fields:
                        yield fields["event"], from_json(fields["data"])
            self._leave(self.url)
            await asyncio.sleep(0.2)

    async def _retried(
        self, method: str, path: str, body: bytes | None, query: Mapping[str, str | int], *, whole: bool
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        since = time.monotonic()
        while True:
            failures: dict[str, _TryAgain] = {}
            while (url := self.url) not in failures:
                try:
                    return await self._watched(
                        url, asyncio.create_task(self._once(method, url + path, body, query, whole))
                    )
                except _TryAgain as failure:
                    failures[url] = failure
                    if failure.code != "overloaded":
                        self._leave(url)
            if any(failure.code in ("starting", "overloaded") for failure in failures.values()):
                since = time.monotonic()
            if time.monotonic() - since > (self.patience_s if self._answered else self._first_contact_s):
                reasons = "; ".join(f"{url}: {str(failure).rstrip('.')}" for url, failure in failures.items())
                hint = "" if self._answered else " Start one with `dense node`, or name one with --node or DENSE_NODE."
                raise Unreachable(f"No node could answer ({reasons}).{hint}")
            await asyncio.sleep(min(failure.pause_s for failure in failures.values()))

    def _leave(self, url: str) -> None:
        """Calls in flight together fail together, and must not skip a node each."""
        if self.url == url:
            self.url = self._urls[(self._urls.index(url) + 1) % len(self._urls)]

    async def _once(
        self, method: str, url: str, body: bytes | None, query: Mapping[str, str | int], whole: bool
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        headers = {"Authorization": f"Bearer {self._token()}", "Content-Type": wire.MSGPACK}
        data = None if body is None else aiohttp.BytesPayload(body)
        try:
            response = await self._session.request(
                method, url, data=data, params=query, headers=headers, allow_redirects=False
            )
            content = await response.read() if whole or response.status != 200 else b""
        except aiohttp.ClientSSLError as error:
            raise DenseError(
                f"{error}. If the node's certificate is private, name its file in SSL_CERT_FILE."
            ) from None
        except aiohttp.ClientConnectorError:
            raise _TryAgain("cannot connect") from None
        except (aiohttp.ClientError, TimeoutError):
            raise _TryAgain("the connection broke") from None
        self._answered = True
        if response.status != 200:
            raise _failure(response, content)
        return response, content

    async def _watched(
        self, url: str, attempt: asyncio.Task[tuple[aiohttp.ClientResponse, bytes]]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        """A slow answer is awaited as long as the node shows life: a frozen one looks healthy to TCP."""
        probe_timeout = aiohttp.ClientTimeout(total=2.0 if len(self._urls) > 1 else self.patience_s)
        try:
            while not (await asyncio.wait([attempt], timeout=_PROBE_AFTER_S))[0]:
                try:
                    (await self._session.get(f"{url}/healthz", timeout=probe_timeout)).release()
                except (aiohttp.ClientError, TimeoutError):
                    if not attempt.done():
                        raise _TryAgain("it does not answer") from None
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
    asked = response.headers.get("Retry-After", "")
    return _TryAgain(message, pause_s=min(float(asked), _LONGEST_PAUSE_S) if asked.isdecimal() else 1.0, code=code)


async def _server_sent_events(content: aiohttp.StreamReader) -> AsyncIterator[dict[str, str]]:
    """A node sends at least a comment every `wire.KEEP_ALIVE_S`, so a longer silence is a break."""
    unread = b""
    while chunk := await asyncio.wait_for(content.readany(), 3 * wire.KEEP_ALIVE_S):
        *events, unread = (unread + chunk).split(b"\n\n")
        for event in events:
            yield dict(line.partition(": ")[::2] for line in event.decode().split("\n"))
