"""Taking fixes and readings over plain HTTP: our own API, stock tracking apps, and the progress of a replay."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b
from typing import Annotated, NotRequired

from aiohttp import web
from pydantic import Field, with_config
from typing_extensions import TypedDict

from dense.core.fixes import Drop, drop_advice
from dense.core.times import check_zone
from dense.core.tokens import TokenRole
from dense.core.units import DAY_US, SECOND_US
from dense.ingest import tracking_apps, wire
from dense.ingest.bodies import STRICT, Fix, FixColumns, Item, ParsedBatch, ParsedFix, is_one_fix, sent_by
from dense.ingest.readings import ReadingBody, ReadingRequest, ReadingsReceipt, take_readings, waiting_requests
from dense.ingest.receiver import Sender
from dense.ingest.stamps import now_us
from dense.ingest.tracking_apps import AppMessage, ParsedFixes
from dense.node.apps import gaps
from dense.node.wall_clock import FUTURE_US
from dense.presence.latest import period_end
from dense.presence.settle import Reach
from dense.web.access import Access
from dense.web.quotas import Holder
from dense.web.routing import ApiCall, HttpRoute, json_response, route

_LONGEST_WAIT_S = 5
TERMS_QUERY = {
    "terms": "The `version` of the consent text that the user agreed to. Under any other, the answer is 409."
}
FIX_QUERY = TERMS_QUERY | {
    "requests": "`no` if these devices cannot answer requests for readings.",
    "clock": "`wall` or `replay`: which of the stream's applications the fixes are for, if it has both kinds.",
}


class Receipt(TypedDict):
    """What a sender is told about its fixes."""

    received: int
    accepted: Annotated[int, Field(description="Stored on disk, and on a standby if the cluster has one.")]
    late: Annotated[int, Field(description="Of a batch's accepted fixes, those whose period was sealed already.")]
    dropped: Annotated[dict[str, int], Field(description="By reason.")]
    owner: Annotated[str | None, Field(description="The node that clusters the last fix's place: the best to use.")]
    requests: list[ReadingRequest]
    now: NotRequired[Annotated[float, Field(description="If any was dropped: the node's clock, in Unix seconds.")]]


@lru_cache(maxsize=20_000)
def _sender(holder: Holder, replay: bool | None) -> Sender:
    """Name a token's sender. The name is stored, so it does not give the token away."""
    if holder.role is TokenRole.OPERATOR:  # each command makes a token of its own
        return Sender("operator", "operator", replay)
    digest = blake2b(holder.token.encode(), digest_size=8).hexdigest()
    return Sender("devices" if holder.role is TokenRole.DEVICE else digest, digest, replay)


def _is_for_replay(call: ApiCall, item: Item) -> bool | None:
    """Whether fixes are for a stream's replays. Unless the sender says, a batch too old to be live is."""
    if clock := call.choice("clock", ("wall", "replay")):
        return clock == "replay"
    flows = call.services.node.catalog.streams.get(call.stream, [])
    if len(flows) > 1 and isinstance(item, ParsedBatch) and call.bearer.device is None and len(item.fixes):
        spans_us = [flow.period_us + flow.ttl_us for flow in flows if not flow.replay]
        if len(spans_us) < len(flows) and item.fixes.time_us.max() < now_us() - DAY_US - max(spans_us, default=0):
            return True
    return None


def _own_id(call: ApiCall) -> tuple[str, int] | None:
    """Return the id and the key that a device's token carries, if an application on the stream keeps ids."""
    services, device = call.services, call.bearer.device
    if device is None or not any(flow.keeping for flow in services.node.catalog.streams.get(call.stream, ())):
        return None
    sealed = services.authorizer.grant(call.token).sealed_id
    return (services.receiver.keys.unseal(sealed, device), device) if sealed else None


def takes_requests(call: ApiCall) -> bool:
    return call.choice("requests", ("yes", "no")) != "no"


async def store_fixes(call: ApiCall, item: Item, reach: Reach) -> Receipt:
    """Store what was sent, and make its receipt. For devices that poll, that carries their requests for readings."""
    services, stream, device = call.services, call.stream, call.bearer.device
    call.require_terms()
    receiver = services.receiver.used_by(_sender(call.holder, _is_for_replay(call, item)))
    own = _own_id(call)
    tally = await receiver.store(stream, sent_by(item, *own) if own else item, device=device, reach=reach)
    lat = lon = None
    if isinstance(item, ParsedFix):
        lat, lon = item.lat, item.lon
    elif isinstance(item, ParsedBatch) and len(item.fixes):
        lat, lon = float(item.fixes.lat[-1]), float(item.fixes.lon[-1])
    receipt: Receipt = {
        "received": tally.received,
        "accepted": tally.accepted,
        "late": tally.late,
        "dropped": tally.dropped,
        "owner": services.owner_url(stream, lat, lon),
        "requests": waiting_requests(services.receiver, stream, item, device) if reach is Reach.POLLED else [],
    }
    if tally.dropped:
        receipt["now"] = now_us() / SECOND_US
    return receipt


@route(
    "POST",
    "/v1/fixes/{stream}",
    Access.WRITE,
    body=Fix | list[Fix] | FixColumns,
    reply=Receipt,
    query=FIX_QUERY,
)
async def send_fixes(call: ApiCall) -> Receipt | web.Response:
    """Send one fix, a list of fixes, or columns.

    The answer comes once they are stored, and carries any requests for readings. Sending a fix again is harmless.
    A lone fix that is dropped is answered with 422, unless an application's `where` left it out.
    """
    services, device = call.services, call.bearer.device
    body = await call.body(call.body_limit)
    async with services.quotas.decoding(call.holder, len(body)):
        message = call.decode(body)
        item, alone = await services.receiver.read(message, device), is_one_fix(message)
        del body, message  # larger than the batch, which may wait a while for the disk
    reach = Reach.POLLED if takes_requests(call) else Reach.NONE
    answer = await store_fixes(call, item, reach)
    if alone and (dropped := answer["dropped"]) and Drop.FILTERED not in dropped:
        services.refusals["dropped"] += 1
        error = drop_advice(min(dropped)) or f"The fix was dropped: {min(dropped)}."
        return json_response({**answer, "code": "dropped", "error": error}, 422)
    return answer


@route(
    "POST",
    "/v1/readings/{stream}",
    Access.WRITE,
    body=ReadingBody | list[ReadingBody],
    reply=ReadingsReceipt,
    query=TERMS_QUERY,
)
async def send_readings(call: ApiCall) -> ReadingsReceipt:
    """Answer requests for readings, at the node that made them."""
    call.require_terms()
    return take_readings(call.services.receiver, call.stream, await call.message(call.body_limit), call.bearer.device)


def _tracking_app(
    name: str, methods: str, parse: Callable[[AppMessage], ParsedFixes], success: bytes, retried: tuple[int, ...] = ()
) -> tuple[HttpRoute, HttpRoute]:
    """The routes for a stock app. An error would jam its queue, so an unusable fix is counted and acknowledged.

    The second has the token in its path, for apps that replace or strip an address's query. With a device's token
    there, the token alone says who the device is, since the app may add an id of its own.
    """

    def routed(suffix: str, label: str) -> HttpRoute:
        async def handle(call: ApiCall) -> web.Response:
            body, stamp_us = await call.body(), call.services.receiver.writer.stamp_us()
            fixes = parse(AppMessage(body, stamp_us, call.request.query, call.request.headers))
            by_token = bool(suffix) and call.bearer.device is not None
            if (named := call.parameter("id")) or by_token:
                name = None if by_token else named
                fixes = [one._replace(id=name) if isinstance(one, ParsedFix) else one for one in fixes]
            if body and (query := call.request.query_string and call.request.query):  # the address may add fields
                fixes = [
                    one._replace(fields={**query, **(one.fields or {})}) if isinstance(one, ParsedFix) else one
                    for one in fixes
                ]
            if own := _own_id(call):
                fixes = [one._replace(id=one.id or own[0]) if isinstance(one, ParsedFix) else one for one in fixes]
            if fixes:
                receiver = call.services.receiver.used_by(_sender(call.holder, None))
                await receiver.store_many(call.stream, fixes, device=call.bearer.device)
            return web.Response(body=success, content_type=wire.JSON) if success else web.Response()

        handle.__name__, handle.__doc__ = parse.__name__ + label, parse.__doc__
        path, query = f"/v1/{name}/{{stream}}{suffix}", {"id": "The device's id, in place of the one in the message."}
        return HttpRoute(
            methods.split(), path, Access.WRITE, handle, query=query, any_query=True, head=False, retried=retried
        )

    return routed("", ""), routed("/{token}", "_with_token")


traccar, traccar_with_token = _tracking_app("traccar", "GET POST", tracking_apps.traccar, b"")
osmand, osmand_with_token = _tracking_app("osmand", "GET POST", tracking_apps.osmand, b"")
gpslogger, gpslogger_with_token = _tracking_app("gpslogger", "GET POST", tracking_apps.gpslogger, b"")
forward, forward_with_token = _tracking_app("traccar-forward", "GET POST", tracking_apps.traccar_forward, b"")
overland, overland_with_token = _tracking_app("overland", "POST", tracking_apps.overland, b'{"result":"ok"}')
# On iOS, OwnTracks deletes a message that is answered with any 4xx.
owntracks, owntracks_with_token = _tracking_app("owntracks", "POST", tracking_apps.owntracks, b"[]", (404, 408, 429))


@with_config(STRICT)
class Completion(TypedDict):
    """How far a replay has been sent."""

    until_us: int
    last_us: NotRequired[Annotated[int, Field(description="The trace's last fix. Until then, exports say unfinished.")]]
    tz: NotRequired[Annotated[str, Field(description="The trace's time zone, for graphs that have none yet.")]]


@route("POST", "/v1/complete/{stream}", Access.FEED, body=Completion)
async def complete(call: ApiCall) -> dict[str, int]:
    """Declare that a replay has sent every fix before `until_us`, so that the periods up to then may close."""
    services, stream, sent = call.services, call.stream, await call.read(Completion)
    if "last_us" in sent:
        last_us = min(_in_calendar(sent["last_us"]), now_us() + FUTURE_US)
        for flow in [flow for flow in services.node.catalog.streams.get(stream, ()) if flow.replay]:
            for app in flow.users:
                await gaps.record(services.peer, app, gaps.EXPECTED, period_end(last_us, flow.period_us))
    if "tz" in sent:
        await services.node.offer_zone(stream, check_zone(sent["tz"]))
    await services.node.complete(stream, _in_calendar(sent["until_us"]))
    return {}


@route("POST", "/v1/published/{stream}", Access.FEED, body=Completion)
async def published(call: ApiCall) -> dict[str, object]:
    """Wait a few seconds at most for a replay's periods up to `until_us`. Says if they are published, or why not."""
    node, stream = call.services.node, call.stream
    until_us = (await call.read(Completion))["until_us"]
    try:
        await asyncio.wait_for(node.published(stream, _in_calendar(until_us)), _LONGEST_WAIT_S)
    except TimeoutError:
        errors = (flow.error for flow in await node.progress() if flow.stream == stream and flow.error)
        return {"published": False, "error": next(errors, None)}
    return {"published": True, "error": None}


def _in_calendar(time_us: int) -> int:
    return max(-(2**60), min(time_us, 2**60))
