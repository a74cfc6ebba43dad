"""Saving what a running application has learnt."""

import asyncio

from aiohttp import web

from dense.node.backup.routine import gather_routine
from dense.web.access import Access
from dense.web.routing import ApiCall, route

_FILE = "application/octet-stream"
_WHICH = {"component": "The tracker, if the graph has several. Else the first."}


@route("GET", "/v1/apps/{app}/routine", Access.OPERATE, query=_WHICH, reply=_FILE)
async def routine(call: ApiCall) -> web.Response:
    """A running application's routine, as a file for `--load-routine` or `saved_routine`."""
    from dense.traces.formats.routine_file import encode_routine

    learnt = await gather_routine(call.services.peer, call.app(), call.parameter("component"))
    return web.Response(body=await asyncio.to_thread(encode_routine, learnt), content_type=_FILE)
