"""The dashboard, and what only it asks for.

The page holds no data and needs no token. It takes one from the address's fragment, which is never sent.
"""

import asyncio
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from aiohttp import web

from dense.core.gazetteer import towns_within
from dense.core.units import parse_area
from dense.events.published import event_names
from dense.node.history import FOR_EVER_US
from dense.results.base_map import TILE_POLICY, BaseMap, chosen_base_map
from dense.results.report import bundle
from dense.web import live_backdrop
from dense.web.access import Access
from dense.web.routing import ApiCall, page_response, route

_ASSETS = Path(__file__).parents[1] / "assets/dashboard"
_TOWNS = 200
_BBOX = {"bbox": "`west,south,east,north`. The world, unless given."}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; "
    f"{TILE_POLICY}; form-action 'none'; frame-ancestors 'none'"
)


@cache
def _files(base_map: BaseMap) -> dict[str, str]:
    page = Template(bundle.asset(_ASSETS / "dashboard.html"))
    viewer, settings = bundle.asset("viewer/viewer.html"), bundle.inert_json(base_map.settings())
    return {
        "dashboard.html": page.substitute(viewer=viewer, base_map=settings),
        "dashboard.js": bundle.script(_ASSETS / "main.js"),
        "dashboard.css": bundle.style(_ASSETS / "dashboard.css"),
    }


async def _file(call: ApiCall) -> web.Response:
    return page_response(_files(chosen_base_map()), call.request.match_info.get("name", "dashboard.html"), _POLICY)


dashboard = route("GET", "/", Access.OPEN, reply="text/html")(_file)
asset = route("GET", "/pages/{name}", Access.OPEN, reply="text/html")(_file)


@route("GET", "/v1/apps/{app}/backdrop", Access.READ)
async def backdrop(call: ApiCall) -> dict[str, Any]:
    """For the dashboard: the cells of the map in which at least five different devices have been seen."""
    return await live_backdrop.backdrop(call.services.peer, call.app().graph.stream)


def _area(call: ApiCall) -> list[float]:
    return list(parse_area(call.parameter("bbox") or "-180,-90,180,90"))


@route("GET", "/v1/apps/{app}/area", Access.READ, query=_BBOX | {"after_us": "Earlier periods need not be searched."})
async def area(call: ApiCall) -> list[str | None]:
    """For the dashboard's filter: the ids of the events that were ever in an area."""
    after_us = call.integer("after_us") or -FOR_EVER_US
    return event_names(await call.services.apps.events.in_area(call.app_name, _area(call), call.by_operator, after_us))


@route("GET", "/v1/towns", Access.READ, query=_BBOX)
async def towns(call: ApiCall) -> list[dict[str, Any]]:
    """For the dashboard's labels: the 200 largest towns in an area. They are from GeoNames, under CC BY 4.0."""
    west, south, east, north = _area(call)
    return await asyncio.to_thread(towns_within, south=south, west=west, north=north, east=east, limit=_TOWNS)
