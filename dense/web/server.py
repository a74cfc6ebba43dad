"""The HTTP application: every route that a module of `dense.web.routes` declares."""

import pkgutil
from importlib import import_module

from aiohttp import web

from dense.web import routes
from dense.web.failures import Failure
from dense.web.routing import Route, refusal
from dense.web.services import NodeServices


def all_routes() -> list[Route]:
    modules = (import_module(f"{routes.__name__}.{module.name}") for module in pkgutil.iter_modules(routes.__path__))
    return [route for module in modules for route in module.routes]


def application(site: NodeServices) -> web.Application:
    app = web.Application()
    for route in all_routes():
        for method in route.methods:
            app.router.add_route(method, route.path, route.bind(site))

    async def unknown(request: web.Request) -> web.Response:
        error = f"There is no {request.method} {request.path[:100]}. See /openapi.json."
        return refusal(site, Failure(404, "unknown_route", error))

    app.router.add_route("*", "/{path:.*}", unknown)
    return app
