"""Documents that can be read in ranges of bytes, as GDAL reads an address."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from aiohttp import web

from dense.core.errors import InputError
from dense.ingest import wire

_KEPT = 4
_KEPT_S = 30


class RangedDocuments:
    """Keeps the last few documents that were asked for by HEAD or by range, until they have been idle for a while.

    A document may change with every period, and one reader's ranges must all come from the same one.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[bytes, asyncio.TimerHandle]] = {}

    async def answer(self, request: web.Request, token: str, make: Callable[[], Awaitable[bytes]]) -> web.Response:
        """Answer with the JSON that `make` gives, or with the range of it that the request names."""
        headers, key = {"Accept-Ranges": "bytes"}, (token, request.path_qs)
        try:
            wanted = request.http_range
        except ValueError:
            raise InputError("Give one range, such as 'Range: bytes=0-999'.") from None
        ranged = request.method == "GET" and "Range" in request.headers
        body = self._kept[key][0] if ranged and key in self._kept else await make()
        if ranged or request.method == "HEAD":
            self._keep(key, body)
        if not ranged:
            return web.Response(body=body, content_type=wire.JSON, headers=headers)
        start, stop, _ = wanted.indices(len(body))
        if start >= stop:
            return web.Response(status=416, headers={"Content-Range": f"bytes */{len(body)}"})
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(body)}"
        return web.Response(status=206, body=body[start:stop], content_type=wire.JSON, headers=headers)

    def _keep(self, key: Hashable, body: bytes) -> None:
        if key in self._kept or len(self._kept) >= _KEPT:
            self._kept.pop(key if key in self._kept else next(iter(self._kept)))[1].cancel()
        self._kept[key] = body, asyncio.get_running_loop().call_later(_KEPT_S, self._kept.pop, key)
