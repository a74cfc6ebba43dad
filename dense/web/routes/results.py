"""What applications have published: as documents, and as a live feed."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import web

from dense.core import codec
from dense.core.errors import DenseError
from dense.core.times import iso_time
from dense.events.chronicle import Events
from dense.events.output.privacy import blur_period
from dense.events.published import Period
from dense.graph.notices import Announcer, shown_features
from dense.ingest import wire
from dense.node import mutes
from dense.node.apps import gaps
from dense.web.access import Access
from dense.web.event_query import AFTER, EVENT_QUERY, SINCE, SPAN, read_after, read_span
from dense.web.routing import ApiCall, route
from dense.web.services import HttpError
from dense_overlay.errors import OverlayError

_PAGE_BYTES = 4 << 20
_PAGE_PERIODS = 500


@route(
    "GET",
    "/v1/apps/{app}/gaps",
    Access.READ,
    query=dict.fromkeys(EVENT_QUERY, "Ignored, so that the query for the events can be reused.") | SPAN,
)
async def list_gaps(call: ApiCall) -> list[str]:
    """What the history lacks, as sentences: deleted periods, changed settings, or an unfinished replay."""
    services, (after_us, _) = call.services, await read_span(call)
    return await gaps.describe(services.peer, services.apps, services.node, call.app_name, after_us)


@route("GET", "/v1/apps/{app}/estimates", Access.READ, query=SPAN)
async def estimates(call: ApiCall) -> list[dict[str, Any]]:
    """One estimate for each event, period and aggregate, with its 95% interval."""
    return await call.services.apps.estimates(call.app_name, *await read_span(call))


@route("GET", "/v1/apps/{app}/history", Access.READ, query=SINCE, reply=wire.MSGPACK)
async def history(call: ApiCall) -> web.Response:
    """A page of whole periods, for `dense export`. Only an operator is given representatives and exact centres."""
    page: list[bytes] = []
    size = 0
    async for one in call.services.apps.history(call.app_name, await read_after(call)):
        period, samples = one.period, one.samples
        if not call.by_operator:
            period, samples = period and await asyncio.to_thread(blur_period, period), None
        page.append(codec.pack([one.end_us, period, samples, one.samples is not None, one.tally]))
        if (size := size + len(page[-1])) > _PAGE_BYTES or len(page) >= _PAGE_PERIODS:
            break
    return web.Response(body=wire.encode(page, packed=True), content_type=wire.MSGPACK)


@route("GET", "/v1/apps/{app}/feed", Access.READ, query=AFTER, reply="text/event-stream", head=False)
async def feed(call: ApiCall) -> web.StreamResponse:
    """Server-sent events, from the latest period on, or from `after_us` or `Last-Event-ID`.

    `period` gives each period's events as GeoJSON features, and under `news` those that started, changed or ended.
    `estimates` gives the estimates of a period as they become final.
    """
    services, name = call.services, call.app_name
    if not call.app().running:
        raise HttpError(410, "stopped", f"The application {name} has been stopped.")
    resumed = call.request.headers.get("Last-Event-ID", "")
    after_us = int(resumed[:19]) if resumed.removeprefix("-").isdecimal() else call.integer("after_us")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    ended = asyncio.Event()

    async def relay() -> None:
        with suppress(ConnectionError, DenseError, OverlayError):
            async with aclosing(_feed(call, name, after_us)) as messages:
                async for message in messages:
                    with call.sending(len(message)):
                        await response.write(message)

    with services.quotas.feeds.holding(call.holder), suppress(ConnectionError), services.set_on_stop(ended):
        await response.prepare(call.request)
        relaying = services.peer.spawn(relay())
        relaying.add_done_callback(lambda _: ended.set())
        try:
            while not ended.is_set() and services.authorizer.is_valid(call.token):
                await response.write(b": alive\n\n")
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), wire.KEEP_ALIVE_S)
        finally:
            relaying.cancel()
    return response


async def _feed(call: ApiCall, name: str, seen_us: int | None) -> AsyncGenerator[bytes, None]:
    """Yield the feed's messages. It reads one period early, so a client that resumes gets no old news."""
    latest = await call.services.apps.latest(name) if seen_us is None else None
    first_us = latest.end_us if latest else seen_us
    announcer = Announcer(muted=True, exact=call.by_operator)
    async for item in call.services.apps.follow(name, -(2**62) if first_us is None else first_us - 1):
        if isinstance(item, list):
            yield b"event: estimates\ndata: %b\n\n" % wire.encode(item, packed=False)
        elif item.period is not None:
            announcer.mutes = mutes.stored(call.services.peer.table, name)
            data = await asyncio.to_thread(_describe, item.period, announcer, exact=call.by_operator)
            if item.end_us != seen_us:
                yield b"id: %d\nevent: period\ndata: %b\n\n" % (item.end_us, data)


def _describe(period: Period, announcer: Announcer, *, exact: bool) -> bytes:
    events = shown_features(Events.of(period), announcer.mutes, exact=exact)
    news = [{"what": what, "event": feature} for what, feature in announcer.advance(period)]
    described = {"period_end": iso_time(period.end_us), "online": period.online, "partial": period.partial}
    return wire.encode(described | {"events": events, "news": news}, packed=False)
