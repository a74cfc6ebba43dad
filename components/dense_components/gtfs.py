"""The component `gtfs-realtime`, which polls a transit agency's vehicle positions."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from dense.client.failover import retry_after_s
from dense.core.errors import DenseError, import_extra
from dense.core.units import SECOND_US, parse_duration_us
from dense.graph.component import Context, Source
from dense.graph.settings import Duration, SecretName
from dense_components.webhook import WebAddress

if TYPE_CHECKING:
    import aiohttp

MAX_FEED_BYTES = 16 << 20  # once decompressed
_TIMEOUT_S = 30
_LONGEST_ASKED_PAUSE_S = 3600
_CONDITIONS = {"Last-Modified": "If-Modified-Since", "ETag": "If-None-Match"}


class GtfsRealtime(Source):
    """Polls a GTFS-realtime feed of vehicle positions."""

    url: WebAddress = Field(description="The VehiclePositions feed")
    every: Duration = Field("15s", description="The time between polls")
    key_env: SecretName | None = Field(None, description="The node's environment variable that holds the feed's key")
    key_header: str = Field("Authorization", pattern=r"^[A-Za-z0-9_-]{1,100}$", description="The header that takes it")

    @field_validator("every")
    @classmethod
    def _not_too_often(cls, every: str) -> str:
        if parse_duration_us(every) < SECOND_US:
            raise ValueError("Poll at most once a second.")
        return every

    def check(self, context: Context) -> None:
        import_extra("google.transit.gtfs_realtime_pb2", "gtfs")
        self._credentials(context)

    async def fixes(self, context: Context) -> AsyncGenerator[object, None]:
        import aiohttp

        from dense.ingest.sources import ParsedItems
        from dense_components.gtfs_feed import read_vehicles, unseen

        conditions: dict[str, str] = {}
        known: set[object] = set()
        async with aiohttp.ClientSession(
            headers=self._credentials(context), timeout=aiohttp.ClientTimeout(_TIMEOUT_S)
        ) as session:
            while True:
                next_at = time.monotonic() + parse_duration_us(self.every) / SECOND_US
                try:
                    body, conditions = await self._fetch(session, conditions)
                except (aiohttp.ClientError, TimeoutError) as error:  # their text may hold a key in the address
                    raise DenseError(f"No answer from {self._host} ({type(error).__name__})") from None
                if body is not None:
                    fresh, known = unseen(await asyncio.to_thread(read_vehicles, body, time.time()), known)
                    yield ParsedItems(fresh)
                await asyncio.sleep(next_at - time.monotonic())

    @property
    def _host(self) -> str | None:
        return urlsplit(self.url).hostname

    def _credentials(self, context: Context) -> dict[str, str]:
        return {self.key_header: context.secret(self.key_env).strip()} if self.key_env else {}

    async def _fetch(
        self, session: "aiohttp.ClientSession", conditions: dict[str, str]
    ) -> tuple[bytes | None, dict[str, str]]:
        """Fetch the feed, or None if it is unchanged, with the next poll's conditions. A key follows no redirect."""
        async with session.get(self.url, headers=conditions, allow_redirects=not self.key_env) as reply:
            if reply.status == 304:
                return None, conditions
            if reply.status != 200:
                reply.close()
                await asyncio.sleep(min(retry_after_s(reply.headers.get("Retry-After", "")), _LONGEST_ASKED_PAUSE_S))
                raise DenseError(f"{self._host} answered {reply.status}")
            body = bytearray()
            async for chunk in reply.content.iter_any():
                body += chunk
                if max(len(body), reply.content_length or 0) > MAX_FEED_BYTES:
                    raise DenseError(f"The feed at {self._host} is larger than {MAX_FEED_BYTES >> 20} MB.")
            return bytes(body), {ask: reply.headers[told] for told, ask in _CONDITIONS.items() if told in reply.headers}
