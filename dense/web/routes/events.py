"""Looking back over all that an application has kept: its events, its timeline, and any one moment."""

import asyncio
from typing import Any

import numpy as np
from aiohttp import web
from numpy.typing import NDArray

from dense.core.errors import InputError
from dense.core.gazetteer import CREDIT
from dense.core.times import iso_time
from dense.events.chronicle import Events
from dense.events.output.features import FEATURES_AT_ONCE, history_note
from dense.events.published import Kind, Samples, event_names
from dense.graph.notices import shown_features
from dense.ingest import wire
from dense.node import mutes
from dense.node.history import FOR_EVER_US
from dense.node.index.segments import Segments
from dense.web.access import Access
from dense.web.event_query import EVENT_QUERY, SPAN, find_event, read_event_query, read_span, read_time
from dense.web.routing import ApiCall, route
from dense.web.services import HttpError

_ESTIMATED_PERIODS = 1000
_BUCKETS, _MOST_BUCKETS = 500, 10_000
_REPRESENTATIVES = 3_000
_KIND_NAMES = np.array([kind.name.lower() for kind in Kind], object)


async def _shown(call: ApiCall, events: Events) -> list[dict[str, Any]]:
    """Make the features that the caller may see."""
    held = mutes.stored(call.services.peer.table, call.app_name)
    return await asyncio.to_thread(shown_features, events, held, exact=call.by_operator)


@route("GET", "/v1/apps/{app}/events", Access.READ, query=EVENT_QUERY)
async def events(call: ApiCall) -> web.Response:
    """Events as a GeoJSON FeatureCollection, ranked, each with its outline at its peak.

    An event that overlaps the span is given whole. `total` ignores `limit` and `offset`. `open` has the ids of those on
    the page that have not ended.
    """
    return await call.services.ranged.answer(call.request, call.token, lambda: _collection(call))


async def _collection(call: ApiCall) -> bytes:
    page, total = await call.services.apps.events.page(call.app_name, await read_event_query(call))
    head = {"type": "FeatureCollection", "total": total, "open": event_names(page.event[~page.ended])}
    head["attribution"] = CREDIT
    parts = [
        wire.encode(await _shown(call, page.take(slice(first, first + FEATURES_AT_ONCE))), packed=False)[1:-1]
        for first in range(0, len(page), FEATURES_AT_ONCE)
    ]
    return b'%b,"features":[%b]}' % (wire.encode(head, packed=False)[:-1], b",".join(parts))


@route("GET", "/v1/apps/{app}/events/{event}", Access.READ, query={"to": "Only the estimates up to this time."})
async def event(call: ApiCall) -> dict[str, Any]:
    """One event as a GeoJSON Feature, with its size in each of its `periods`, and its `estimates`.

    Those are of its last 1,000 periods. If it has more, `earlier_estimates` is the `to` that gives the next.
    """
    apps, name, wanted = call.services.apps, call.app_name, call.request.match_info["event"]
    _, until_us = await read_span(call)
    one, course = await find_event(call, wanted)
    ends = course.end_us if until_us is None else course.end_us[course.end_us <= until_us]
    earlier, ends = ends[:-_ESTIMATED_PERIODS], ends[-_ESTIMATED_PERIODS:].tolist()
    estimates = await apps.estimates(name, ends[0] - 1, ends[-1], wanted) if ends else []
    has_earlier = len(earlier) and await apps.has_estimates(name, int(earlier[-1]))
    columns = vars(course) | {"kind": _KIND_NAMES[course.kind]}
    return (await _shown(call, one))[0] | {
        "open": not one.ended[0],
        "periods": {name: column.tolist() for name, column in columns.items()},
        "estimates": estimates,
        "earlier_estimates": iso_time(int(earlier[-1])) if has_earlier else None,
    }


@route("GET", "/v1/apps/{app}/timeline", Access.READ, query=SPAN | {"buckets": "At most so many. 500, unless given."})
async def timeline(call: ApiCall) -> dict[str, Any]:
    """Devices and events over time, as columns. A bucket has the greatest count of any of its periods.

    A bucket with no period is left out. `first_us` and `last_us` are the ends of the oldest and newest periods kept.
    """
    peer, most = call.services.peer, call.integer("buckets")
    if most is not None and not 2 <= most <= _MOST_BUCKETS:
        raise InputError(f"buckets cannot be {most}. Give a number from 2 to {_MOST_BUCKETS:,}.")
    app, (after_us, until_us) = call.app(), await read_span(call)
    kept = await Segments(peer, app).kept()
    first_us, last_us = kept or (0, 0)
    after_us = first_us - 1 if after_us is None else max(after_us, first_us - 1)
    until_us = last_us if until_us is None else min(until_us, last_us)
    period_us = app.graph.period_us
    bucket_us = max(1, -((after_us + 1 - until_us) // (period_us * ((most or _BUCKETS) - 1)))) * period_us
    counts = await call.services.apps.events.timeline(app.name, after_us, until_us, bucket_us)
    return {
        "first_us": first_us if kept else None,
        "last_us": last_us if kept else None,
        "period_us": period_us,
        "bucket_us": bucket_us,
        "buckets": {name: _listed(column) for name, column in vars(counts).items()},
    }


def _listed(counts: NDArray[Any]) -> object:
    return counts.tolist() if counts.ndim == 1 else dict(zip(_KIND_NAMES, counts.T.tolist(), strict=True))


@route("GET", "/v1/apps/{app}/periods/{time}", Access.READ, query={"limit": "At most so many events, the top first."})
async def period(call: ApiCall) -> dict[str, Any]:
    """The last period that had ended by a time, or else the first, with its events as they were then.

    The time may be `latest`. Only an operator is given the places of representatives.
    """
    time, limit = call.request.match_info["time"], call.integer("limit")
    time_us = FOR_EVER_US - 1 if time == "latest" else read_time(call, time, latest=True)
    previous_us, published, next_us = await call.services.apps.around(call.app_name, time_us)
    if published is None or published.period is None:
        raise HttpError(404, "no_period", f"{call.app_name} had published no events by then.")
    period, samples, seen = published.period, published.samples, Events.of(published.period)
    top = seen.take(seen.ranking(np.arange(len(seen)), None if limit is None else max(limit, 0)))
    return {
        "end_us": period.end_us,
        "period_end": iso_time(period.end_us),
        "previous_us": previous_us,
        "next_us": next_us,
        "online": period.online,
        "points": bool(period.points),
        "partial": period.partial,
        "total": len(seen),
        "events": await _shown(call, top),
        "note": history_note(period.history_needed_us),
        "chosen": 0 if samples is None else len(samples),
        "representatives": _representatives(samples) if samples is not None and call.by_operator else None,
    }


def _representatives(samples: Samples) -> list[dict[str, Any]]:
    some = samples.take(slice(None, None, len(samples) // _REPRESENTATIVES + 1))
    columns = some.lat.round(6).tolist(), some.lon.round(6).tolist(), some.weight.round(1).tolist()
    rows = zip(event_names(some.event), *columns, strict=True)
    return [dict(zip(("event", "lat", "lon", "weight"), row, strict=True)) for row in rows]
