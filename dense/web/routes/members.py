"""Who was in which event. Only operators are told, and only of applications that have `ids: keep`."""

import asyncio
from typing import Annotated

import numpy as np
from aiohttp import web
from pydantic import Field
from typing_extensions import TypedDict

from dense.core.errors import InputError
from dense.core.times import iso_times
from dense.events.members import MAX_LISTED
from dense.ingest import wire
from dense.ingest.device_keys import key_names
from dense.node import members, records
from dense.node.flow import members_key, members_prefix
from dense.node.history import rows_after
from dense.node.records import App
from dense.web.access import Access
from dense.web.event_query import find_event
from dense.web.routing import ApiCall, route
from dense.web.services import HttpError

MAX_PAGE = 100_000  # members in one answer
_PAGE_BYTES = 4 << 20


class Member(TypedDict):
    """One device's time in an event."""

    id: Annotated[str, Field(description="The sender's own id or, if it gave none, the device's hash.")]
    first: Annotated[str, Field(description="The end of its first period in the event.")]
    last: str
    periods: int


class Members(TypedDict):
    """Every device that has been in an event, in order of joining."""

    event: str
    last: Annotated[str, Field(description="The end of the event's latest period.")]
    total: int
    gaps: Annotated[list[str], Field(description="Why the list may lack some members, as sentences.")]
    members: list[Member]


_PAGING = {"limit": f"At most so many, up to {MAX_PAGE:,}.", "offset": "Skip so many."}


@route("GET", "/v1/apps/{app}/events/{event}/members", Access.OPERATE, query=_PAGING, reply=Members)
async def list_members(call: ApiCall) -> Members:
    """The devices that have been in an event, by their own ids. It needs `ids: keep` on the application's ingest."""
    peer, name = call.services.peer, call.request.match_info["event"]
    app, offset, limit = call.app(), call.integer("offset") or 0, call.integer("limit")
    limit = MAX_PAGE if limit is None else limit
    if offset < 0 or not 0 <= limit <= MAX_PAGE:
        raise InputError(f"offset may not be negative, and limit is from 0 to {MAX_PAGE:,}.")
    if not app.graph.keeps_ids and not await peer.read(members_prefix(app.name), limit=1):
        raise HttpError(409, "ids_not_kept", _advice(app))
    event, course = await find_event(call, name)
    ends_us = course.end_us
    span_us = int(ends_us[0]), int(ends_us[-1])
    found, whole = await members.attendance(peer, app.name, int(event.event[0]), *span_us)
    ids = await members.ids_of(peer, app, found.device, *span_us)
    gaps = []
    if whole < len(ends_us):
        gaps.append(
            f"In {len(ends_us) - whole:,} of its {len(ends_us):,} periods, not all members were listed: "
            f"ids were not kept then, or events had over {MAX_LISTED:,} members in all."
        )
    page = await asyncio.to_thread(_page, found, ids, slice(offset, offset + limit))
    return {
        "event": name,
        "last": iso_times(ends_us[-1:])[0],
        "total": len(found.device),
        "gaps": gaps,
        "members": page,
    }


def _page(found: members.Attendance, ids: dict[int, str], wanted: slice) -> list[Member]:
    names = list(map(ids.get, found.device.tolist(), key_names(found.device)))
    rows = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
    rows = rows[np.argsort(found.first_us[rows], kind="stable")][wanted]
    columns = (
        rows.tolist(),
        iso_times(found.first_us[rows]),
        iso_times(found.last_us[rows]),
        found.periods[rows].tolist(),
    )
    return [
        {"id": names[row], "first": first, "last": last, "periods": periods}
        for row, first, last, periods in zip(*columns, strict=True)
    ]


def _advice(app: App) -> str:
    return (
        f"{app.name} keeps no members, since its devices' ids are hashed. Add `ids: keep` to its component "
        f"{app.graph.ingests[0].name}, and submit it again. Members are listed from then on."
    )


_AFTER = {"after": "The last key of the page before."}


@route(
    "GET",
    "/v1/apps/{app}/members",
    Access.OPERATE,
    query=_AFTER | {"after_us": "Only later periods."},
    reply=wire.MSGPACK,
)
async def member_pages(call: ApiCall) -> web.Response:
    """A page of each period's members, for `dense export`."""
    app, after_us = call.app().name, call.integer("after_us")
    return await _stored_page(call, members_prefix(app), "" if after_us is None else members_key(app, after_us))


@route("GET", "/v1/apps/{app}/ids", Access.OPERATE, query=_AFTER, reply=wire.MSGPACK)
async def id_pages(call: ApiCall) -> web.Response:
    """A page of devices' hashes and ids, for `dense export`."""
    return await _stored_page(call, records.ids_prefix(call.app().name), "")


async def _stored_page(call: ApiCall, prefix: str, after: str) -> web.Response:
    page, size = [], 0
    async for key, packed in rows_after(call.services.peer, prefix, call.parameter("after") or after):
        page.append([key, records.end_of(key), packed])
        if (size := size + len(packed)) > _PAGE_BYTES:
            break
    return web.Response(body=wire.encode(page, packed=True), content_type=wire.MSGPACK)
