"""The component `gtfs-realtime`, which polls a transit agency's vehicle positions."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from dense.client.failover import retry_after_s
from dense.core.errors import DenseError, import_extra
from dense.core.proxy import proxy_for
from dense.core.units import SECOND_US, parse_duration_us
from dense.graph.component import Context, Source
from dense.graph.settings import Duration, SecretName
from dense.ingest.stamps import stamp_us
from dense_components.webhook import WebAddress

if TYPE_CHECKING:
    import aiohttp

    from dense_components.gtfs_feed import Fleet

MAX_FEED_BYTES = 16 << 20  # once decompressed
_TIMEOUT_S = 30
_LONGEST_ASKED_PAUSE_S = 3600
_CONDITIONS = {"Last-Modified": "If-Modified-Since", "ETag": "If-None-Match"}
_QUIET_S = 5  # the longest that a failed source waits without saying so
_FORGOTTEN_S = 3600


@dataclass
class _Polling:
    """One source's state. A component is built afresh after each failure, and must neither hurry nor forget."""

    fleet: "Fleet"
    due_at: float = 0.0  # of the next poll, on the monotonic clock
    error: str | None = None  # of the last


_pollings: dict[object, _Polling] = {}


class GtfsRealtime(Source):
    """Polls a GTFS-realtime feed of vehicle positions."""

    unread_settings = Source.unread_settings - {"ttl"}

    url: WebAddress = Field(description="The VehiclePositions feed")
    every: Duration = Field("15s", description="The time between polls")
    key_env: SecretName | None = Field(None, description="The node's environment variable that holds the feed's key")
    key_header: str = Field("Authorization", pattern=r"^[A-Za-z0-9_-]{1,100}$", description="The header that takes it")
    key_query: str | None = Field(None, pattern=r"^[\w.-]{1,100}$", description="Or the query parameter that does")

    @field_validator("every")
    @classmethod
    def _not_too_often(cls, every: str) -> str:
        if parse_duration_us(every) < SECOND_US:
            raise ValueError("Poll at most once a second.")
        return every

    @model_validator(mode="after")
    def _key_is_named(self) -> Self:
        if self.key_query and not self.key_env:
            raise ValueError("key_query needs key_env, the variable that holds the key.")
        return self

    def check(self, context: Context) -> None:
        import_extra("google.transit.gtfs_realtime_pb2", "gtfs")
        self._key(context)

    async def fixes(self, context: Context) -> AsyncGenerator[object, None]:
        import aiohttp

        from dense.ingest.sources import ParsedItems

        polling, conditions = self._resume(context), dict[str, str]()
        if polling.error and polling.due_at - time.monotonic() > _QUIET_S:
            raise DenseError(polling.error)  # again, so that the status shows it until the next poll
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S)) as session:
            while True:
                await asyncio.sleep(polling.due_at - time.monotonic())
                polling.due_at, polling.error = time.monotonic() + parse_duration_us(self.every) / SECOND_US, None
                try:
                    body, conditions = await self._fetch(session, conditions, polling, context)
                    if body is None:
                        continue
                    items, fleet = await asyncio.to_thread(polling.fleet.after, body, stamp_us(time.time()))
                except (aiohttp.ClientError, TimeoutError) as error:  # their text may hold a key in the address
                    polling.error = f"No answer from {self._host} ({type(error).__name__})"
                except DenseError as error:
                    polling.error = str(error)
                if polling.error:
                    raise DenseError(polling.error)
                yield ParsedItems(items)
                polling.fleet = fleet

    @property
    def _host(self) -> str | None:
        return urlsplit(self.url).hostname

    def _resume(self, context: Context) -> _Polling:
        """Find this source's state from before it was restarted. Its first poll then sends every fix again."""
        from dense_components.gtfs_feed import Fleet

        for key in [key for key, each in _pollings.items() if each.due_at < time.monotonic() - _FORGOTTEN_S]:
            del _pollings[key]
        ttl_us, key = parse_duration_us(self.ttl), (context.folder, context.app, context.component, self.url)
        polling = _pollings.setdefault(key, _Polling(Fleet(self.url, ttl_us)))
        polling.fleet = replace(polling.fleet, ttl_us=ttl_us, known=frozenset())
        return polling

    def _key(self, context: Context) -> str | None:
        return context.secret(self.key_env).strip() if self.key_env else None

    async def _fetch(
        self, session: "aiohttp.ClientSession", conditions: dict[str, str], polling: _Polling, context: Context
    ) -> tuple[bytes | None, dict[str, str]]:
        """Fetch the feed, or None if it is unchanged, with the next poll's conditions. A key follows no redirect."""
        key, headers, query = self._key(context), dict(conditions), dict[str, str]()
        if key is not None and self.key_query:
            query[self.key_query] = key
        elif key is not None:
            headers[self.key_header] = key
        async with session.get(
            self.url, params=query, headers=headers, proxy=proxy_for(self.url), allow_redirects=key is None
        ) as reply:
            if reply.status == 304:
                return None, conditions
            if reply.status != 200:
                asked_s = min(retry_after_s(reply.headers.get("Retry-After", "")), _LONGEST_ASKED_PAUSE_S)
                polling.due_at = max(polling.due_at, time.monotonic() + asked_s)
                raise DenseError(f"{self._host} answered {reply.status}")
            body = bytearray()
            async for chunk in reply.content.iter_any():
                body += chunk
                if max(len(body), reply.content_length or 0) > MAX_FEED_BYTES:
                    raise DenseError(f"The feed at {self._host} is larger than {MAX_FEED_BYTES >> 20} MB.")
            return bytes(body), {ask: reply.headers[told] for told, ask in _CONDITIONS.items() if told in reply.headers}
