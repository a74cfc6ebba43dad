"""Submitting, listing and stopping applications."""

import base64
from typing import Annotated, Any, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict

from dense.core.errors import InputError
from dense.graph.document import MAX_GRAPH_BYTES
from dense.graph.draft import MAX_ATTACHED_BYTES
from dense.graph.registry import takes_points
from dense.ingest.bodies import STRICT
from dense.ingest.stamps import now_us
from dense.node import records
from dense.node.apps import gaps
from dense.node.delivery import spool
from dense.node.hosting.directory import find_servers
from dense.node.wall_clock import FUTURE_US
from dense.web.access import Access, check_stream
from dense.web.routing import ApiCall, route


@with_config(STRICT)
class Submission(TypedDict):
    """An application's graph, with the files that it names."""

    graph: Annotated[str, Field(description="The YAML text.")]
    source: NotRequired[Annotated[str, Field(max_length=1000, description="The file's name, for error messages.")]]
    files: NotRequired[
        Annotated[dict[str, bytes | str], Field(description="The files that the graph names. In JSON, as base64.")]
    ]


@route("POST", "/v1/apps", Access.OPERATE, body=Submission)
async def submit(call: ApiCall) -> dict[str, Any]:
    """Start an application, or update the one of that name."""
    sent = await call.read(Submission, 2 * (MAX_ATTACHED_BYTES + MAX_GRAPH_BYTES))
    try:
        files = {
            name: base64.b64decode(content, validate=True) if isinstance(content, str) else content
            for name, content in sent.get("files", {}).items()
        }
    except ValueError:
        raise InputError("In JSON, give each file's content as base64.") from None
    services, before = call.services, {app.name: app for app in _shown(call)}
    submitted = await services.apps.submit(sent["graph"], files, source=sent.get("source", "the graph"))
    app, notes = records.zoned(services.peer.table, submitted.app), list(submitted.notes)
    alike = app.graph.works_like(before.get(app.name, app).graph)
    if not alike and (latest := await services.apps.latest(app.name)):
        await gaps.record(services.peer, app.name, gaps.CHANGED, latest.end_us)
        if app.graph.replay:
            notes.append(f"Published periods stay as they are. To run afresh: dense stop {app.name}, and submit again.")
    return {"app": app.describe(), "updated": submitted.updated, "notes": notes}


@route("GET", "/v1/apps", Access.READ)
async def list_apps(call: ApiCall) -> list[dict[str, Any]]:
    """Every application, including stopped ones whose results are still kept."""
    return [app.describe() for app in _shown(call)]


def _shown(call: ApiCall) -> list[records.App]:
    table = call.services.peer.table
    return [records.zoned(table, app) for app in records.everything(table)]


@route("GET", "/v1/apps/{app}", Access.READ)
async def show_app(call: ApiCall) -> dict[str, Any]:
    """One application's graph, the `settings` behind its events, and the `nodes` that serve its stream."""
    app = records.zoned(call.services.peer.table, call.app())
    nodes = await find_servers(call.services.peer, app.graph.stream) if app.running else []
    return app.describe() | {"settings": app.graph.described(), "nodes": nodes}


@route("GET", "/v1/apps/{app}/refused", Access.OPERATE)
async def refused_notices(call: ApiCall) -> list[dict[str, Any]]:
    """The notices that receivers refused, each with its `sink` and the `reason`: the last 1,000 of each sink."""
    return await spool.refusals(call.services.peer, call.app().name)


@route("POST", "/v1/apps/{app}/test", Access.OPERATE)
async def test_messages(call: ApiCall) -> list[dict[str, str | None]]:
    """Send a test message through each `notify` sink. Each `sink` has an `error`, which is null if it was sent."""
    return await call.services.apps.test_messages(call.app_name)


@route("DELETE", "/v1/apps/{app}", Access.OPERATE, query={"purge": "`yes` to delete its history too."})
async def stop_app(call: ApiCall) -> dict[str, Any]:
    """Stop an application. Its results can still be read, unless it is purged. That answers as `/v1/forget` does."""
    if call.choice("purge", ("yes", "no")) == "yes":
        stream = call.app().graph.stream
        return dict(call.services.node.forgetting.status(stream, await call.services.apps.purge_app(call.app_name)))
    await call.services.apps.stop_app(call.app_name)
    return {}


@route("GET", "/v1/apps/{app}/input", Access.FEED)
async def app_input(call: ApiCall) -> dict[str, Any]:
    """What a sender must know of an application: its stream, clock and period, and where the future starts.

    `points` is true if it clusters one-off points, so that rows with no id are each a point of their own. If any
    application that would get its fixes has a `where`, `selections` lists theirs, this one's first.
    """
    if call.bearer.stream is not None:
        known = records.lookup(call.services.peer.table, call.app_name)
        check_stream(call.bearer, known.graph.stream if known else "")
    app = call.app()
    if not app.running:
        raise InputError(f"The application {app.name} is stopped. Submit it again first.")
    graph, flows = app.graph, call.services.node.catalog.streams.get(app.graph.stream, ())
    selections = list(dict.fromkeys([graph.where, *(flow.where for flow in flows if flow.replay == graph.replay)]))
    return {
        "stream": graph.stream,
        "replay": graph.replay,
        "period_us": graph.period_us,
        "ttl_us": graph.ttl_us,
        "future_us": now_us() + FUTURE_US,
        "points": takes_points(graph),
        "takes_zone": bool(graph.auto_tz),
    } | ({"selections": selections} if any(selections) else {})


@route("GET", "/v1/components", Access.READ)
async def list_components(call: ApiCall) -> list[dict[str, Any]]:
    """The components that the cluster's nodes have installed, with their ports and settings."""
    return await call.services.apps.components()
