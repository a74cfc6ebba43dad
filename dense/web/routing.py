"""Declaring routes, and what all of them share: credentials, limits on the body, and errors as JSON."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import BasicAuth, web

from dense.core.errors import InputError
from dense.ingest import limits, wire
from dense.ingest.refusals import Overloaded
from dense.web.access import Access
from dense.web.failures import Failure, Rejection, failure_of
from dense.web.services import NodeServices
from dense.web.tokens import Bearer, TokenRole

FULL = "This node holds as many unanswered batches as it can."
_NOBODY = Bearer(TokenRole.DEVICE, stream="", device=0)  # on an open route
_FIRST_PACKET_BYTES = 1 << 16


class Call:
    """One admitted request."""

    __slots__ = ("held_bytes", "holder", "request", "site", "token")

    def __init__(self, site: NodeServices, request: web.Request, token: str, holder: Bearer) -> None:
        self.site, self.request, self.token, self.holder = site, request, token, holder
        self.held_bytes = 0  # of `site.bytes_in_flight`, until the answer is made

    @property
    def body_limit(self) -> int:
        return limits.SMALL_BODY_BYTES if self.holder.role is TokenRole.DEVICE else limits.BODY_BYTES

    async def body(self, limit: int = limits.SMALL_BODY_BYTES) -> bytes:
        content, length = self.request.content, self.request.content_length or 0
        if length > limit:
            raise _too_large(limit)
        if content.is_eof() and content.total_bytes <= _FIRST_PACKET_BYTES:
            whole = content.read_nowait()
            if content.at_eof():
                return whole
        else:
            whole = b""
        if self.site.bytes_in_flight + length > limits.BYTES_IN_FLIGHT:
            raise Overloaded(FULL)
        chunks = [whole]
        try:
            async with asyncio.timeout(limits.BODY_WAIT_S):
                async for chunk in content.iter_any():
                    if self.held_bytes + len(chunk) > limit:
                        raise _too_large(limit)
                    self.held_bytes += len(chunk)
                    self.site.bytes_in_flight += len(chunk)
                    if self.site.bytes_in_flight > limits.BYTES_IN_FLIGHT:
                        raise Overloaded(FULL)
                    chunks.append(chunk)
        except TimeoutError:
            raise Rejection(408, "too_slow", f"A body must arrive within {limits.BODY_WAIT_S:.0f} s.") from None
        except (ConnectionError, web.RequestPayloadError):
            raise InputError("The body was cut short, or is not in the encoding that it states.") from None
        return b"".join(chunks)

    async def message(self, limit: int = limits.SMALL_BODY_BYTES) -> Any:
        """The body, decoded as msgpack if its type says so, else as JSON."""
        return wire.decode(await self.body(limit), packed="msgpack" in self.request.headers.get("Content-Type", ""))

    def integer(self, name: str) -> int | None:
        """An optional query parameter."""
        text = self.request.query.get(name)
        if text is not None and not (text.removeprefix("-").isdecimal() and len(text) <= 18):
            raise InputError(f"{name} must be a whole number, not {text!r}.")
        return None if text is None else int(text)


Handler = Callable[[Call], Awaitable[Any]]


@dataclass(frozen=True)
class Route:
    """The handler returns a response, or a value to send as JSON. Its docstring and the rest describe it in OpenAPI."""

    methods: list[str]
    path: str
    access: Access
    handler: Handler
    body: Any = None  # a type
    reply: Any = None  # a type, or the media type of an answer that is not JSON
    query: dict[str, str] = field(default_factory=dict)

    def bind(self, site: NodeServices) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        access, handler = self.access, self.handler

        async def handle(request: web.Request) -> web.StreamResponse:
            call = Call(site, request, "", _NOBODY)
            site.calls += 1
            try:
                if access is not Access.OPEN:
                    call.token = _token(request)
                    call.holder = site.gate.admit(call.token, access, request.match_info.get("stream"))
                    if site.closed:
                        raise Rejection(503, *site.closed)
                answer = await handler(call)
                return answer if isinstance(answer, web.StreamResponse) else json_response(answer)
            except Exception as error:
                return refusal(site, failure_of(error))
            finally:
                site.calls -= 1
                site.bytes_in_flight -= call.held_bytes

        return handle


class Routes(list[Route]):
    """Each module of `dense.web.routes` has one, named `routes`."""

    def add(self, methods: str, path: str, access: Access, **description: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Route(methods.split(), path, access, handler, **description))
            return handler

        return register


def json_response(answer: object, status: int = 200) -> web.Response:
    return web.Response(body=wire.encode(answer, packed=False), status=status, content_type=wire.JSON)


def refusal(site: NodeServices, failure: Failure) -> web.Response:
    site.refusals[failure.code] += 1
    response = json_response({"error": failure.error, "code": failure.code}, failure.status)
    if failure.retry_after_s is not None:
        response.headers["Retry-After"] = str(failure.retry_after_s)
    if failure.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _token(request: web.Request) -> str:
    header = request.headers.get("Authorization", "")
    if header[:7].lower() == "bearer ":
        return header[7:].strip()
    if "token" in request.query or not header:
        return request.query.get("token", "")
    try:
        return str(BasicAuth.decode(header).password)
    except ValueError:
        return ""


def _too_large(limit: int) -> Rejection:
    return Rejection(413, "too_large", f"A body may have {limit >> 20} MB here. Send it in parts.")
