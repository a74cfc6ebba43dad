"""The routes, by subject. The server finds every module here, and serves the routes that it defines."""

import pkgutil
from importlib import import_module

from dense.web.routing import HttpRoute


def all_routes() -> list[HttpRoute]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [value for module in modules for value in vars(module).values() if isinstance(value, HttpRoute)]
