"""The cluster's backup."""

from contextlib import suppress

import msgpack
from aiohttp import web

from dense.core.errors import DenseError
from dense.ingest import wire
from dense.node.backup.taking import take
from dense.web.access import Access
from dense.web.routing import Call, Routes
from dense_overlay.errors import OverlayError

routes = Routes()


@routes.add("GET", "/v1/backup", Access.OPERATE, reply=wire.MSGPACK)
async def backup(call: Call) -> web.StreamResponse:
    """All that the cluster holds, positions included, as a stream of records for `dense backup`."""
    records = take(call.site.peer, call.site.key_file.keys)
    first = await anext(records)  # a cluster with no majority is refused in the usual way
    response = web.StreamResponse(headers={"Content-Type": wire.MSGPACK, "Cache-Control": "no-store"})
    with suppress(ConnectionError):
        await response.prepare(call.request)
        await response.write(msgpack.packb(first))
        try:
            async for record in records:
                await response.write(msgpack.packb(record))
        except (DenseError, OverlayError) as error:
            await response.write(msgpack.packb(["failure", str(error)]))
    return response
