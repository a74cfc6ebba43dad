"""Stock tracking apps. They resend a message until it succeeds, so an unusable fix is counted and acknowledged."""

from collections.abc import Callable

from aiohttp import web

from dense.ingest import tracking_apps, wire
from dense.ingest.bodies import ParsedFix
from dense.ingest.receiver import now_us
from dense.ingest.tracking_apps import AppMessage, ParsedFixes
from dense.web.access import Access
from dense.web.routing import Call, Routes

routes = Routes()


def _serve(name: str, methods: str, parse: Callable[[AppMessage], ParsedFixes], success: bytes) -> None:
    async def report(call: Call) -> web.Response:
        request = call.request
        reports = parse(AppMessage(await call.body(), now_us(), request.query, request.headers))
        if named := request.query.get("id"):
            reports = [one._replace(id=named) if isinstance(one, ParsedFix) else one for one in reports]
        if reports:
            await call.site.receiver.store_many(request.match_info["stream"], reports, device=call.holder.device)
        return web.Response(body=success, content_type=wire.JSON) if success else web.Response()

    report.__name__, report.__doc__ = parse.__name__, parse.__doc__
    query = {"id": "The device's id, in place of the one in the message."}
    routes.add(methods, f"/v1/{name}/{{stream}}", Access.WRITE, query=query)(report)


_serve("traccar", "GET POST", tracking_apps.traccar, b"")
_serve("osmand", "GET POST", tracking_apps.osmand, b"")
_serve("traccar-forward", "POST", tracking_apps.traccar_forward, b"")
_serve("owntracks", "POST", tracking_apps.owntracks, b"[]")
_serve("overland", "POST", tracking_apps.overland, b'{"result":"ok"}')
