"""Reading which span of history, and which events, a request asks for."""

from dense.core.errors import InputError
from dense.core.times import parse_time_us
from dense.core.units import parse_area, parse_duration_us
from dense.events.chronicle import Events
from dense.events.output.features import PATTERN_NAMES
from dense.events.published import Kind, parse_event
from dense.events.query import ORDERS, EventQuery
from dense.events.series import Course
from dense.node import records
from dense.web.routing import ApiCall
from dense.web.services import HttpError

AFTER = {"after_us": "Only what comes after this, in Unix microseconds."}
SINCE = AFTER | {"since": "Only this long back from the latest period, such as `6h`."}
SPAN = SINCE | {
    "from": "Only from this time on. ISO 8601, in the application's zone unless it has an offset.",
    "to": "Only up to this time. A date alone includes its whole day.",
}
EVENT_QUERY = SPAN | {
    "kind": "Only `unusual`, `routine` or `unknown`, or several with commas.",
    "pattern": "Only `crowd`, `arrivals`, `jam` or `moving`, or several with commas.",
    "bbox": "Only those that were ever in `west,south,east,north`.",
    "open": "With `yes`, only those that have not ended.",
    "order": "`rank` unless given, or the greatest `size` or `length`, or the earliest `start`.",
    "limit": "At most so many, the top first. All, unless given.",
    "offset": "Leave out so many from the top.",
}


def read_time(call: ApiCall, text: str, *, latest: bool) -> int:
    peer = call.services.peer
    app = records.zoned(peer.table, call.app())
    return parse_time_us(text, app.graph.tz, now_s=peer.now(), latest=latest)


async def read_after(call: ApiCall) -> int | None:
    """Return the time after which periods are wanted."""
    after_us = call.integer("after_us")
    if since := call.parameter("since"):
        back_us, latest = parse_duration_us(since), await call.services.apps.latest(call.app_name)
        after_us = latest.end_us - back_us if latest else after_us
    return after_us


async def read_span(call: ApiCall) -> tuple[int | None, int | None]:
    """Return the times after which, and up to which, periods are wanted."""
    first, last, after_us = call.parameter("from"), call.parameter("to"), await read_after(call)
    until_us = None if last is None else read_time(call, last, latest=True)
    if first is not None:
        from_us = read_time(call, first, latest=False)
        if until_us is not None and from_us > until_us:
            raise InputError(f"The span runs backwards, from {first} to {last}. Give the earlier time as `from`.")
        after_us = from_us - 1 if after_us is None else max(after_us, from_us - 1)
    return after_us, until_us


async def find_event(call: ApiCall, name: str) -> tuple[Events, Course]:
    """Look up one of the application's events by its id, or refuse with 404."""
    if (found := await call.services.apps.events.one(call.app_name, parse_event(name))) is None:
        raise HttpError(404, "unknown_event", f"{call.app_name} has no event {name} in the periods that it keeps.")
    return found


async def read_event_query(call: ApiCall) -> EventQuery:
    after_us, until_us = await read_span(call)
    kinds = call.choices("kind", [kind.name.lower() for kind in Kind])
    patterns = call.choices("pattern", dict.fromkeys(PATTERN_NAMES))
    area, limit, offset = call.parameter("bbox"), call.integer("limit"), call.integer("offset") or 0
    if offset < 0:
        raise InputError(f"offset cannot be {offset}. Give how many events to leave out, from 0 up.")
    return EventQuery(
        kinds=[Kind[word.upper()] for word in kinds] or None,
        patterns=[pattern for pattern, word in enumerate(PATTERN_NAMES) if word in patterns] or None,
        after_us=after_us,
        until_us=until_us,
        area=None if area is None else list(parse_area(area)),
        exact=call.by_operator,
        only_open=bool(call.choice("open", ["yes"])),
        order=call.choice("order", ORDERS) or "rank",
        offset=offset,
        limit=None if limit is None else max(limit, 0),
    )
