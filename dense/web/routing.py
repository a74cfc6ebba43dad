"""The HTTP application, and what all its routes share: credentials, limits on the body, and errors as JSON."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from aiohttp import BasicAuth, web
from pydantic import TypeAdapter

from dense.core.errors import DenseError, InputError
from dense.core.tokens import BadToken, Bearer, TokenRole
from dense.ingest import limits, wire
from dense.ingest.bodies import checked
from dense.ingest.refusals import status_and_code
from dense.node import records
from dense.node.failures import NoSuchApp, NoSuchMute
from dense.web.access import Access
from dense.web.quotas import Holder
from dense.web.services import HttpError, NodeServices
from dense_overlay.errors import OverlayError, Refused

log = logging.getLogger(__name__)

_NOBODY = Bearer(TokenRole.DEVICE, stream="", device=0)  # on an open route
_NO_HOLDER = Holder(_NOBODY.role, "")
_FIRST_PACKET_BYTES = 1 << 16
_SPARED_BYTES = 1 << 10  # a body this small is taken whatever else its token holds
_SMALL_ANSWER_BYTES = 1 << 16  # the connection's own buffer takes this much
PAGE_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "json": "application/json"}
_OTHER_CODES = {
    BadToken: (401, "bad_token"),
    NoSuchApp: (404, "unknown_app"),
    NoSuchMute: (404, "unknown_mute"),
    Refused: (409, "refused"),
}
_CROSS_ORIGIN = {"Access-Control-Allow-Origin": "*"}  # safe, since a token is never sent unasked as a cookie is
_PREFLIGHT = {"Access-Control-Allow-Headers": "Authorization, Content-Type", "Access-Control-Max-Age": "7200"}

T = TypeVar("T")
adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class ApiCall:
    """One admitted request."""

    __slots__ = ("app_name", "bearer", "held_bytes", "holder", "request", "services", "stream", "token")

    def __init__(self, services: NodeServices, request: web.Request) -> None:
        self.services, self.request, path = services, request, request.match_info
        self.token, self.bearer, self.holder = "", _NOBODY, _NO_HOLDER
        self.stream, self.app_name = path.get("stream", ""), path.get("app", "")
        self.held_bytes = 0  # of the quota for bodies, until the answer is made

    @property
    def by_operator(self) -> bool:
        """Whether the caller may see what could place one person."""
        return self.bearer.role is TokenRole.OPERATOR

    def app(self) -> records.App:
        """Look up the application that the path names, or raise `NoSuchApp`."""
        return records.find(self.services.peer.table, self.app_name)

    def sending(self, size: int) -> AbstractContextManager[None]:
        """Count so many bytes as unread while the block writes them, and cut the caller off if it stops reading."""
        return self.services.quotas.sending(self.holder, self.request.transport, size)

    @property
    def body_limit(self) -> int:
        return limits.SMALL_BODY_BYTES if self.bearer.role is TokenRole.DEVICE else limits.BODY_BYTES

    async def body(self, limit: int = limits.SMALL_BODY_BYTES) -> bytes:
        """Read the body, within its own limit and the token's share of all bodies together."""
        content, length = self.request.content, self.request.content_length or 0
        if length > limit:
            raise _too_large(limit)
        whole = b""
        if content.is_eof() and content.total_bytes <= _FIRST_PACKET_BYTES:
            whole = content.read_nowait()
            if content.at_eof():
                if len(whole) > _SPARED_BYTES:
                    self._hold(len(whole))
                return whole
        self.services.quotas.bodies.check(self.holder, length)
        chunks = [whole]
        try:
            async with asyncio.timeout(limits.BODY_WAIT_S):
                async for chunk in content.iter_any():
                    if self.held_bytes + len(chunk) > limit:
                        raise _too_large(limit)
                    self._hold(len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise HttpError(408, "too_slow", f"A body must arrive within {limits.BODY_WAIT_S:.0f} s.") from None
        except (ConnectionError, web.RequestPayloadError):
            raise InputError("The body was cut short, or is not in the encoding that it states.") from None
        return b"".join(chunks)

    def _hold(self, size: int) -> None:
        self.services.quotas.bodies.take(self.holder, size)
        self.held_bytes += size

    async def message(self, limit: int = limits.SMALL_BODY_BYTES) -> Any:
        """The body, decoded as msgpack if its type says so, else as JSON."""
        return self.decode(await self.body(limit))

    def decode(self, body: bytes) -> Any:
        return wire.decode(body, packed="msgpack" in self.request.headers.get("Content-Type", ""))

    async def read(self, shape: type[T], limit: int = limits.SMALL_BODY_BYTES) -> T:
        """The body, decoded and checked against a type."""
        body: T = checked(adapter(shape), await self.message(limit))
        return body

    def parameter(self, name: str) -> str | None:
        """An optional query parameter. Most requests have no query, and parsing an empty one takes time."""
        return self.request.query.get(name) if self.request.query_string else None

    def require_terms(self) -> None:
        """Refuse data whose user agreed to other terms than the stream's current ones."""
        self.services.consents.require(self.stream, self.parameter("terms"))

    def choice(self, name: str, allowed: Collection[str]) -> str | None:
        """An optional query parameter that is one of some words."""
        text = self.parameter(name)
        return None if text is None else _one_of(name, text, allowed)

    def choices(self, name: str, allowed: Collection[str]) -> list[str]:
        """An optional query parameter that is any number of those words, with commas between them."""
        text = self.parameter(name)
        return [] if text is None else [_one_of(name, word, allowed) for word in text.split(",")]

    def integer(self, name: str) -> int | None:
        """An optional query parameter that is a whole number."""
        text = self.parameter(name)
        if text is not None and not (text.removeprefix("-").isdecimal() and len(text) <= 18):
            raise InputError(f"{name} must be a whole number, not {text!r}.")
        return None if text is None else int(text)


def _one_of(name: str, word: str, allowed: Collection[str]) -> str:
    if word not in allowed:
        raise InputError(f"{name} cannot be {word[:40]!r}. It can be: {', '.join(allowed)}.")
    return word


Handler = Callable[[ApiCall], Awaitable[Any]]


@dataclass(frozen=True)
class HttpRoute:
    """A path and its handler, which returns a response or a value to send as JSON.

    The handler's docstring and the other fields describe the route in OpenAPI.
    """

    methods: list[str]
    path: str
    access: Access
    handler: Handler
    body: Any = None  # a type
    reply: Any = None  # a type, or the media type of an answer that is not JSON
    query: dict[str, str] = field(default_factory=dict)  # its parameters besides `token`, each with its meaning
    any_query: bool = False  # for a stock app, which adds parameters of its own
    head: bool = True  # whether a HEAD is answered as the GET is. Not if that streams or writes
    retried: tuple[int, ...] = ()  # statuses that are sent as 503, for a sender that retries no other

    @property
    def cross_origin(self) -> bool:
        """Whether a page from elsewhere may call it, as the phone page does when it moves to another node."""
        return not {TokenRole.DEVICE, TokenRole.JOIN}.isdisjoint(self.access.roles)

    def check_query(self, query: Mapping[str, str]) -> None:
        """Refuse a parameter that would be ignored, since the answer would not be what was asked for."""
        if self.any_query or self.reply == "text/html":  # chat tools and mailers add parameters to a page's link
            return
        seen = set()
        for name, _ in query.items():
            if name != "token" and name not in self.query:
                known = ", ".join([*self.query, "token"])
                raise InputError(f"{self.path} has no parameter {name[:40]!r}. It takes: {known}.")
            if name in seen:
                raise InputError(f"Give the parameter {name} only once.")
            seen.add(name)

    def bind(self, services: NodeServices) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        access, handler, quotas, cross_origin = self.access, self.handler, services.quotas, self.cross_origin
        reads_history = access is Access.READ and "{app}/" in self.path and self.reply != "text/event-stream"

        async def handle(request: web.Request) -> web.StreamResponse:
            call = ApiCall(services, request)
            holder = None
            services.calls += 1
            try:
                if access is not Access.OPEN:
                    call.token = _token(request)
                    call.bearer = services.authorizer.admit(call.token, access, call.stream or None)
                    services.connections.note_token(request.transport)
                    services.require_open()
                    quotas.calls.take(admitted := Holder(call.bearer.role, call.token))
                    call.holder = holder = admitted
                if request.query_string:
                    self.check_query(request.query)
                if reads_history:
                    async with quotas.reading(call.holder):
                        response = _as_response(await handler(call))
                else:
                    response = _as_response(await handler(call))
                if cross_origin and "Origin" in request.headers:
                    response.headers.update(_CROSS_ORIGIN)
                if (
                    holder
                    and isinstance(response, web.Response)
                    and (response.content_length or 0) > _SMALL_ANSWER_BYTES
                ):
                    await _send_large(call, response)
                return response
            except Exception as error:
                refusal = _error_response(services, error, self.retried)
                refusal.headers.update(_CROSS_ORIGIN if cross_origin else {})
                return refusal
            finally:
                services.calls -= 1
                if holder:
                    quotas.calls.give_back(holder)
                if call.held_bytes:
                    quotas.bodies.give_back(call.holder, call.held_bytes)

        return handle


def _as_response(answer: object) -> web.StreamResponse:
    return answer if isinstance(answer, web.StreamResponse) else json_response(answer)


async def _send_large(call: ApiCall, response: web.Response) -> None:
    """Send an answer within the token's share, and let go of it: aiohttp keeps a response until the next request."""
    with suppress(ConnectionError), call.sending(response.content_length or 0):
        await response.prepare(call.request)
        await response.write_eof()
    response.body = None


def route(methods: str, path: str, access: Access, **description: Any) -> Callable[[Handler], HttpRoute]:
    """Make a route of the decorated handler."""
    return lambda handler: HttpRoute(methods.split(), path, access, handler, **description)


def application(services: NodeServices, routes: list[HttpRoute]) -> web.Application:
    app = web.Application()
    for each in routes:
        for method in {*each.methods, *["HEAD"] * (each.head and "GET" in each.methods)}:
            app.router.add_route(method, each.path, each.bind(services))
    for path in {each.path for each in routes if each.cross_origin}:
        app.router.add_route("OPTIONS", path, _preflight)

    async def unknown(request: web.Request) -> web.Response:
        error = f"There is no {request.method} {request.path[:100]}. See /openapi.json."
        return _error_response(services, HttpError(404, "unknown_route", error))

    app.router.add_route("*", "/{path:.*}", unknown)
    return app


async def _preflight(request: web.Request) -> web.Response:
    return web.Response(status=204, headers=_CROSS_ORIGIN | _PREFLIGHT)


def json_response(answer: object, status: int = 200) -> web.Response:
    return web.Response(body=wire.encode(answer, packed=False), status=status, content_type=wire.JSON)


def page_response(files: Mapping[str, str], name: str, policy: str) -> web.Response:
    """Answer with one of a page's files, under a Content-Security-Policy."""
    if name not in files:
        raise HttpError(404, "unknown_route", "There is no such page.")
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
    response = web.Response(text=files[name], content_type=PAGE_TYPES[name.rpartition(".")[2]], headers=headers)
    response.enable_compression()
    return response


def refuse(services: NodeServices, error: Exception) -> dict[str, Any]:
    """Count an error, and describe it for the sender. An unexpected one is logged, and its text is withheld."""
    if not isinstance(error, DenseError | OverlayError):
        log.error("A request failed", exc_info=error)
        error = HttpError(500, "internal", "The node failed at this. Its log has the details.")
    status, code = _OTHER_CODES.get(type(error)) or status_and_code(error)
    services.refusals[code] += 1
    return {"status": status, "code": code, "error": str(error), "retry_after_s": 1 if status in (429, 503) else None}


def _error_response(services: NodeServices, error: Exception, retried: tuple[int, ...] = ()) -> web.Response:
    refusal = refuse(services, error)
    if refusal["status"] in retried:
        refusal["status"] = 503
    response = json_response({"error": refusal["error"], "code": refusal["code"]}, refusal["status"])
    if refusal["retry_after_s"]:
        response.headers["Retry-After"] = str(refusal["retry_after_s"])
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _token(request: web.Request) -> str:
    if "token" in request.match_info:
        return request.match_info["token"]
    header = request.headers.get("Authorization", "")
    if header[:7].lower() == "bearer ":
        return header[7:].strip()
    if "token" in request.query or not header:
        return request.query.get("token", "")
    try:
        return str(BasicAuth.decode(header).password)
    except ValueError:
        return ""


def _too_large(limit: int) -> HttpError:
    return HttpError(413, "too_large", f"A body may have {limit >> 20} MB here. Send it in parts.")
