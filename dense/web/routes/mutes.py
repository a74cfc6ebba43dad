"""Muting the place of an event, and listing and removing mutes."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict

from dense.core.units import parse_duration_us
from dense.events.output.mutes import mute_to_json
from dense.events.published import event_name
from dense.ingest.bodies import STRICT
from dense.node import mutes
from dense.web.access import Access
from dense.web.event_query import find_event
from dense.web.routing import ApiCall, route

Muting = with_config(STRICT)(
    TypedDict(  # type: ignore[operator]
        "Muting",
        {
            "event": Annotated[str, Field(max_length=100, description="The id of the event whose place is muted.")],
            "for": NotRequired[Annotated[str | None, Field(max_length=100, description="Such as 30d. Else for good.")]],
            "name": NotRequired[Annotated[str | None, Field(description="The event's id, if absent.")]],
        },
    )
)


@route("GET", "/v1/apps/{app}/mutes", Access.READ, query={"expired": "With `yes`, also those that have expired."})
async def list_mutes(call: ApiCall) -> list[dict[str, Any]]:
    """The mutes in force, each with its `name`, `event`, `place`, `until` (null is for good) and `geometry`."""
    peer = call.services.peer
    now_us = await mutes.present_us(peer, call.app())
    held, every = mutes.stored(peer.table, call.app_name), call.choice("expired", ("yes", "no")) == "yes"
    return [mute_to_json(mute) for mute in held if every or not mute.has_expired(now_us)]


@route("POST", "/v1/apps/{app}/mutes", Access.OPERATE, body=Muting)
async def add_mute(call: ApiCall) -> dict[str, Any]:
    """Tell no sink of the events at an event's place. They are still recorded, with the mute's name as `muted`."""
    peer, asked = call.services.peer, await call.read(Muting)
    app = call.app()
    for_us = None if asked.get("for") is None else parse_duration_us(asked["for"])
    event, _ = await find_event(call, asked["event"])
    name = (asked.get("name") or "").strip() or event_name(event.event[0])
    return mute_to_json(await mutes.add(peer, app, event, name=name, for_us=for_us))


@route("DELETE", "/v1/apps/{app}/mutes/{name}", Access.OPERATE)
async def remove_mute(call: ApiCall) -> dict[str, Any]:
    """Remove a mute. Sinks are then told of any event that is still open at its place."""
    await mutes.remove(call.services.peer, call.app(), call.request.match_info["name"])
    return {}
