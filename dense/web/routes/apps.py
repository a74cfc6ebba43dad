"""Submitting, listing and stopping applications."""

import base64
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from dense.core.errors import InputError
from dense.graph.attachments import MAX_ATTACHED_BYTES
from dense.graph.document import MAX_GRAPH_BYTES
from dense.ingest.receiver import now_us
from dense.ingest.shapes import STRICT, checked
from dense.node import records
from dense.node.hosting.directory import find_servers
from dense.node.intake.screen import FUTURE_US
from dense.web import gaps
from dense.web.access import Access, check_stream
from dense.web.routing import Call, Routes

routes = Routes()


@with_config(STRICT)
class Submission(TypedDict):
    graph: Annotated[str, Field(description="The YAML text.")]
    source: NotRequired[Annotated[str, Field(max_length=1000, description="The file's name, for error messages.")]]
    files: NotRequired[
        Annotated[dict[str, bytes | str], Field(description="The files that the graph names. In JSON, as base64.")]
    ]


_SUBMISSION = TypeAdapter(Submission)


@routes.add("POST", "/v1/apps", Access.OPERATE, body=Submission)
async def submit(call: Call) -> dict[str, Any]:
    """Start an application, or update the one of that name."""
    sent = checked(_SUBMISSION, await call.message(2 * (MAX_ATTACHED_BYTES + MAX_GRAPH_BYTES)))
    try:
        files = {
            name: base64.b64decode(content, validate=True) if isinstance(content, str) else content
            for name, content in sent.get("files", {}).items()
        }
    except ValueError:
        raise InputError("In JSON, give each file's content as base64.") from None
    site, before = call.site, {app.name: app for app in records.everything(call.site.peer.table)}
    submitted = await site.apps.submit(sent["graph"], files, source=sent.get("source", "the graph"))
    app, notes = submitted.app, list(submitted.notes)
    if before.get(app.name, app).settings() != app.settings() and (latest := await site.apps.latest(app.name)):
        await gaps.mark(site.peer, app.name, gaps.CHANGED, latest.end_us)
        if app.graph.replay:
            notes.append(f"Published periods stay as they are. To run afresh: dense stop {app.name}, and submit again.")
    return {"app": app.describe(), "updated": submitted.updated, "notes": notes}


@routes.add("GET", "/v1/apps", Access.READ)
async def list_apps(call: Call) -> list[dict[str, Any]]:
    """Every application, including stopped ones whose results are still kept."""
    return [app.describe() for app in records.everything(call.site.peer.table)]


@routes.add("GET", "/v1/apps/{app}", Access.READ)
async def show_app(call: Call) -> dict[str, Any]:
    """One application's graph, the `settings` behind its events, and the `nodes` that serve its stream."""
    app = records.find(call.site.peer.table, call.request.match_info["app"])
    nodes = await find_servers(call.site.peer, app.graph.stream) if app.running else []
    return app.describe() | {"settings": app.settings(), "nodes": nodes}


@routes.add("DELETE", "/v1/apps/{app}", Access.OPERATE)
async def stop_app(call: Call) -> dict[str, Any]:
    """Stop an application. Its results can still be read."""
    await call.site.apps.stop_app(call.request.match_info["app"])
    return {}


@routes.add("GET", "/v1/apps/{app}/input", Access.FEED)
async def app_input(call: Call) -> dict[str, Any]:
    """What a sender must know of an application: its stream, clock and period, and where the future starts.

    `points` is true if it clusters one-off points, so that rows with no id are each a point of their own.
    """
    name = call.request.match_info["app"]
    if call.holder.stream is not None:
        known = records.lookup(call.site.peer.table, name)
        check_stream(call.holder, known.graph.stream if known else "")
    app = records.find(call.site.peer.table, name)
    if not app.running:
        raise InputError(f"The application {name} is stopped. Submit it again first.")
    graph = app.graph
    return {
        "stream": graph.stream,
        "replay": graph.replay,
        "period_us": graph.period_us,
        "ttl_us": graph.ttl_us,
        "future_us": now_us() + FUTURE_US,
        "points": any(part.use == "stream-clustering" for part in graph.parts),
    }


@routes.add("GET", "/v1/components", Access.READ)
async def list_components(call: Call) -> list[dict[str, Any]]:
    """The components that the cluster's nodes have installed, with their ports and settings."""
    return await call.site.apps.components()
