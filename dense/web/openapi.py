"""The OpenAPI description, made from the routes themselves."""

import inspect
import re
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from dense.ingest import wire
from dense.web.access import Access
from dense.web.routing import HttpRoute


class Error(TypedDict):
    """A refusal. With 429 and 503, nothing was acknowledged: wait as `Retry-After` says, and send it again."""

    error: str
    code: str


def describe(served: list[HttpRoute]) -> dict[str, Any]:
    routes = [route for route in served if route.reply != "text/html"]
    types = [Error, *(shape for route in routes for shape in (route.body, route.reply) if _is_type(shape))]
    found, definitions = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in types], ref_template="#/components/schemas/{model}"
    )
    schemas = {shape: schema for (shape, _), schema in found.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        for method in route.methods:
            paths.setdefault(route.path, {})[method.lower()] = _operation(route, method, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "DENSE", "version": version("dense-events")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "basic": {"type": "http", "scheme": "basic", "description": "The token is the password."},
                "query": {"type": "apiKey", "in": "query", "name": "token"},
            },
        },
        "security": [{"bearer": []}, {"basic": []}, {"query": []}],
    }


def _is_type(shape: object) -> bool:
    return shape is not None and not isinstance(shape, str)


def _operation(route: HttpRoute, method: str, schemas: dict[Any, Any]) -> dict[str, Any]:
    summary, _, details = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
    text = {"type": "string"}
    reply = {route.reply: {}} if isinstance(route.reply, str) else {wire.JSON: {"schema": schemas.get(route.reply, {})}}
    in_path, in_query = re.findall(r"{(\w+)}", route.path), route.query.items()
    parameters = [{"name": name, "in": "path", "required": True, "schema": text} for name in in_path]
    parameters += [{"name": name, "in": "query", "description": about, "schema": text} for name, about in in_query]
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__ + (f"_{method.lower()}" if len(route.methods) > 1 else ""),
        "summary": summary,
        "description": f"{details}\n\nTokens: {', '.join(route.access.roles) or 'none needed'}.".strip(),
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": reply},
            "default": {"description": "Refused.", "content": {wire.JSON: {"schema": schemas[Error]}}},
        },
    }
    if route.body is not None:
        content = {media: {"schema": schemas[route.body]} for media in (wire.JSON, wire.MSGPACK)}
        operation["requestBody"] = {"required": True, "content": content}
    if route.access is Access.OPEN:
        operation["security"] = []
    return operation
