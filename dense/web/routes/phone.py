"""The phone page's files. They hold no data and need no token."""

import json
import re
from functools import cache
from importlib.resources import files

from aiohttp import web

from dense.web.access import Access
from dense.web.routing import PAGE_TYPES, ApiCall, page_response, route

_ROOT_FILES = {"/phone": "page.html", "/phone-worker.js": "worker.js"}  # a worker serves only paths beside or below it
_ORIGIN = re.compile(r"http(s?://[A-Za-z0-9.-]+(:\d+)?)(/|$)")  # a policy cannot name an IPv6 address


@cache
def _files() -> dict[str, str]:
    folder = files("dense.web").joinpath("assets", "phone")
    served = [file for file in folder.iterdir() if file.name.rpartition(".")[2] in PAGE_TYPES]
    texts = {file.name: file.read_text(encoding="utf-8") for file in served}
    return texts | {"files.json": json.dumps(sorted(texts.keys() - _ROOT_FILES.values()))}


def _policy(node_urls: list[str]) -> str:
    """Let the page load only its own files, and call only the cluster's nodes."""
    nodes = [f"{scheme}{found[1]}" for found in map(_ORIGIN.match, node_urls) if found for scheme in ("http", "ws")]
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self' {' '.join(nodes)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


async def _file(call: ApiCall) -> web.Response:
    name = _ROOT_FILES.get(call.request.path) or call.request.match_info["name"]
    return page_response(_files(), name, _policy(call.services.node_urls()))


page = route("GET", "/phone", Access.OPEN, reply="text/html")(_file)
worker = route("GET", "/phone-worker.js", Access.OPEN, reply="text/html")(_file)
asset = route("GET", "/pages/phone/{name}", Access.OPEN, reply="text/html")(_file)
