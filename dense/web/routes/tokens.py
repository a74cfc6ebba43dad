"""Making and revoking tokens."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from dense.core.errors import InputError
from dense.ingest.bodies import Id
from dense.ingest.receiver import now_us
from dense.ingest.shapes import STRICT, checked
from dense.web.access import Access
from dense.web.routing import Call, Routes
from dense.web.tokens import BadToken, Bearer, TokenRole, mint

routes = Routes()


@with_config(STRICT)
class TokenHolder(TypedDict):
    role: Annotated[TokenRole, Field(strict=False)]
    stream: NotRequired[Annotated[str, Field(max_length=200, description="For a gateway or a device.")]]
    id: NotRequired[Annotated[Id, Field(description="For a device.")]]


@with_config(STRICT)
class OneToken(TypedDict):
    token: str


_HOLDER, _TOKEN = TypeAdapter(TokenHolder), TypeAdapter(OneToken)


@routes.add("POST", "/v1/tokens", Access.OPERATE, body=TokenHolder)
async def make_token(call: Call) -> dict[str, Any]:
    """Make a token. It is not stored, so it cannot be shown again. `url` is this node's public address."""
    site, holder = call.site, _holder(call, await call.message())
    return {
        "token": mint(holder, site.key_file.keys.token[0], now_us=now_us()),
        "url": site.url,
        "stream_in_use": holder.stream in site.node.catalog.streams,
    }


@routes.add("POST", "/v1/revocations", Access.OPERATE, body=OneToken | TokenHolder)
async def revoke(call: Call) -> dict[str, Any]:
    """End one token, or every token made so far for a holder, on all nodes."""
    message = await call.message()
    if isinstance(message, dict) and "token" in message:
        try:
            holder = await call.site.gate.revoke_token(checked(_TOKEN, message)["token"])
        except BadToken:
            raise InputError("That is not a token of this cluster, so there is nothing to revoke.") from None
    else:
        await call.site.gate.revoke_holder(holder := _holder(call, message))
    return {"role": holder.role, "stream": holder.stream}


@routes.add("GET", "/v1/token", Access.ANY)
async def own_token(call: Call) -> dict[str, Any]:
    """The role and the stream of the token that asks."""
    return {"role": call.holder.role, "stream": call.holder.stream}


def _holder(call: Call, message: object) -> Bearer:
    wanted = checked(_HOLDER, message)
    return Bearer(wanted["role"], wanted.get("stream") or None, call.site.receiver.key(str(wanted.get("id", ""))))
