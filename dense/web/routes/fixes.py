"""Our own API for fixes and readings, over plain HTTP."""

import asyncio
from typing import Annotated, NotRequired

from aiohttp import web
from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from dense.ingest.bodies import Fix, FixColumns, is_one_fix
from dense.ingest.readings import ReadingBody, ReadingsReceipt, take_readings, waiting_requests
from dense.ingest.receiver import now_us
from dense.ingest.shapes import STRICT, checked
from dense.node.intake.screen import FUTURE_US
from dense.presence.latest import period_end
from dense.presence.settle import Reach
from dense.web import gaps
from dense.web.access import Access
from dense.web.receipts import Receipt, receipt
from dense.web.routing import Call, Routes, json_response

routes = Routes()

_LONGEST_WAIT_S = 5


@routes.add(
    "POST",
    "/v1/fixes/{stream}",
    Access.WRITE,
    body=Fix | list[Fix] | FixColumns,
    reply=Receipt,
    query={"requests": "`no` if these devices cannot answer requests for readings."},
)
async def send_fixes(call: Call) -> Receipt | web.Response:
    """Send one fix, a list of fixes, or columns.

    The answer comes once they are stored, and carries any requests for readings. Sending a fix again is harmless.
    A lone fix that is dropped is answered with 422.
    """
    site, stream, device = call.site, call.request.match_info["stream"], call.holder.device
    message = await call.message(call.body_limit)
    item, alone = await site.receiver.read(message, device), is_one_fix(message)
    del message  # as large again as the batch, which may wait a while for the disk
    askable = call.request.query.get("requests") != "no"
    tally = await site.receiver.store(stream, item, device=device, reach=Reach.POLLED if askable else Reach.NONE)
    answer = receipt(
        site, stream, item, tally, waiting_requests(site.receiver, stream, item, device) if askable else []
    )
    if tally.dropped and alone:
        site.refusals["dropped"] += 1
        return json_response({**answer, "code": "dropped", "error": f"The fix was dropped: {min(tally.dropped)}."}, 422)
    return answer


@routes.add("POST", "/v1/readings/{stream}", Access.WRITE, body=ReadingBody | list[ReadingBody], reply=ReadingsReceipt)
async def send_readings(call: Call) -> ReadingsReceipt:
    """Answer requests for readings, at the node that made them."""
    site, message = call.site, await call.message(call.body_limit)
    return take_readings(site.receiver, call.request.match_info["stream"], message, call.holder.device)


@with_config(STRICT)
class Completion(TypedDict):
    until_us: int
    last_us: NotRequired[Annotated[int, Field(description="The trace's last fix. Until then, exports say unfinished.")]]


_COMPLETION = TypeAdapter(Completion)


@routes.add("POST", "/v1/complete/{stream}", Access.FEED, body=Completion)
async def complete(call: Call) -> dict[str, int]:
    """Declare that a replay has sent every fix before `until_us`, so that the periods up to then may close."""
    site, stream, sent = call.site, call.request.match_info["stream"], checked(_COMPLETION, await call.message())
    for flow in site.node.catalog.streams.get(stream, ()) if "last_us" in sent else ():
        end_us = period_end(min(_in_calendar(sent["last_us"]), now_us() + FUTURE_US), flow.period_us)
        for app in flow.users if flow.replay else ():
            await gaps.mark(site.peer, app, gaps.EXPECTED, end_us)
    await site.node.complete(stream, _in_calendar(sent["until_us"]))
    return {}


@routes.add("POST", "/v1/published/{stream}", Access.FEED, body=Completion)
async def published(call: Call) -> dict[str, object]:
    """Wait a few seconds at most for a replay's periods up to `until_us`. Says if they are published, or why not."""
    node, stream = call.site.node, call.request.match_info["stream"]
    until_us = checked(_COMPLETION, await call.message())["until_us"]
    try:
        await asyncio.wait_for(node.published(stream, _in_calendar(until_us)), _LONGEST_WAIT_S)
    except TimeoutError:
        errors = (flow.error for flow in await node.progress() if flow.stream == stream and flow.error)
        return {"published": False, "error": next(errors, None)}
    return {"published": True, "error": None}


def _in_calendar(time_us: int) -> int:
    return max(-(2**60), min(time_us, 2**60))
