"""Tokens. Each is a signed statement of what its bearer may do, so any node can check it without asking another."""

import base64
import hmac
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import msgpack

from dense.core.errors import DenseError, InputError

_PREFIX = "dense1_"
_SIGNATURE_BYTES = 16


class TokenRole(StrEnum):
    """What a token allows."""

    OPERATOR = "operator"  # everything
    VIEWER = "viewer"  # reads results and status; writes nothing
    GATEWAY = "gateway"  # writes any device's data to one stream; reads no results
    DEVICE = "device"  # writes one device's data to one stream; reads no results
    JOIN = "join"  # gets a device's token for one stream, within its link's limits


class BadToken(DenseError):
    """A token that is not, or is no longer, one of this cluster's."""

    def __init__(self, message: str, reason: str = "unknown") -> None:
        super().__init__(message)
        self.reason = reason  # or missing, expired or revoked


@dataclass(frozen=True)
class Bearer:
    """Whom a token is for."""

    role: TokenRole
    stream: str | None = None
    device: int | None = None  # the salted key, so that a token does not give the id away

    def __post_init__(self) -> None:
        needs = self.role in (TokenRole.GATEWAY, TokenRole.DEVICE, TokenRole.JOIN), self.role is TokenRole.DEVICE
        if (self.stream is not None, self.device is not None) != needs:
            raise InputError("A token is for: viewer, operator, gateway STREAM, join STREAM, or device STREAM ID.")

    def __str__(self) -> str:
        return "/".join(str(part) for part in (self.role, self.stream, self.device) if part is not None)


@dataclass(frozen=True)
class Grant:
    """What a genuine token says."""

    bearer: Bearer
    issued_us: int
    expires_us: int | None
    serial: str
    sealed_id: bytes | None = None  # a device's id, which only the cluster's salt opens


def mint(
    bearer: Bearer, secret: bytes, *, now_us: int, expires_us: int | None = None, sealed_id: bytes | None = None
) -> str:
    """Sign a token. Release 0.1.0 cannot read one that has a `sealed_id`."""
    optional = [] if sealed_id is None else [sealed_id]
    claims: bytes = msgpack.packb([bearer.role.value, bearer.stream, bearer.device, now_us, expires_us, *optional])
    return _PREFIX + base64.urlsafe_b64encode(claims + _signature(claims, secret)).decode().rstrip("=")


def claimed_by(token: str) -> tuple[TokenRole | None, str | None]:
    """Return the role and stream that a token states, if it is shaped like one. Nothing is verified."""
    try:
        role, stream, *_ = msgpack.unpackb(_decoded(token)[:-_SIGNATURE_BYTES])
        return TokenRole(role), stream if isinstance(stream, str) else None
    except (ValueError, TypeError):
        return None, None


def verify(token: str, secrets: Sequence[bytes]) -> Grant:
    """Check the signature against each secret still in use. Expiry and revocation are for the caller to check."""
    signed = _decoded(token)
    claims, signature = signed[:-_SIGNATURE_BYTES], signed[-_SIGNATURE_BYTES:]
    if not any(hmac.compare_digest(signature, _signature(claims, secret)) for secret in secrets):
        raise BadToken("This cluster does not know that token or key file. Tokens come from: dense token")
    role, stream, device, issued_us, expires_us, *optional = msgpack.unpackb(claims)
    return Grant(Bearer(TokenRole(role), stream, device), issued_us, expires_us, signature.hex(), *optional)


def _decoded(token: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "==")
    except ValueError:
        return b""


def _signature(claims: bytes, secret: bytes) -> bytes:
    return hmac.digest(secret, _PREFIX.encode() + claims, "sha256")[:_SIGNATURE_BYTES]


def refused_token(bearer: str, reason: str) -> str:
    """Describe a token that was refused, given whom it claims to be for.

    >>> refused_token("nobody", "missing"), refused_token("gateway of fleet", "revoked")
    ('no token', 'a token that is revoked (gateway of fleet)')
    """
    return "no token" if reason == "missing" else f"a token that is {reason}" + f" ({bearer})" * (bearer != "nobody")
