"""The cluster's health, figures and members."""

from functools import cache
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from dense.core.errors import InputError
from dense.web import openapi
from dense.web.access import Access
from dense.web.failures import Rejection
from dense.web.metrics import exposition
from dense.web.routing import Call, Routes
from dense.web.server import all_routes
from dense.web.status import cluster_status

routes = Routes()


@routes.add("GET HEAD", "/healthz", Access.OPEN)
async def health(call: Call) -> dict[str, Any]:
    """200 once this node is ready, and 503 before that and while it stops."""
    if call.site.closed:
        raise Rejection(503, *call.site.closed)
    return {"ready": True}


@routes.add("GET", "/v1/status", Access.READ)
async def status(call: Call) -> dict[str, Any]:
    """Nodes, streams with their regions and counts, and applications with their rates, for the whole cluster."""
    return await cluster_status(call.site)


@routes.add("GET", "/metrics", Access.READ, reply="text/plain")
async def metrics(call: Call) -> web.Response:
    """The same figures, for Prometheus."""
    body = exposition(await cluster_status(call.site), call.site.refusals)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@routes.add("DELETE", "/v1/nodes/{node}", Access.OPERATE)
async def retire(call: Call) -> dict[str, Any]:
    """Remove a dead node for good."""
    peer, node = call.site.peer, call.request.match_info["node"]
    if node in peer.members and peer.members[node].alive and not peer.members[node].leaving:
        raise InputError(f"Node {node} is alive. Stop it first, so that it hands over its regions.")
    await peer.retire(node)
    return {}


@routes.add("GET", "/openapi.json", Access.OPEN)
async def description(call: Call) -> dict[str, Any]:
    """This description."""
    return _described()


@cache
def _described() -> dict[str, Any]:
    return openapi.describe(all_routes())
