"""Who may do what. Revocations are in the replicated table, so one made on any node holds on all."""

import time
from collections import Counter
from enum import Enum

from dense.core.tokens import BadToken, Bearer, Grant, TokenRole, verify
from dense.ingest import limits
from dense.ingest.refusals import Forbidden, Overloaded, Unavailable
from dense.ingest.stamps import now_us
from dense.node import roster
from dense.node.revocations import REVOKED, hidden_name
from dense.node.wall_clock import WallClock
from dense.web.refused_tokens import TokenRefusals
from dense_overlay.keys import KeyFile
from dense_overlay.peer import Peer

_REMEMBERED = 20_000


class Access(Enum):
    """The roles that may use a route. A gateway, a device or a join link is further held to its own stream."""

    OPEN = ()
    ANY = tuple(TokenRole)
    READ = (TokenRole.OPERATOR, TokenRole.VIEWER)
    WRITE = (TokenRole.OPERATOR, TokenRole.GATEWAY, TokenRole.DEVICE)
    FEED = (TokenRole.OPERATOR, TokenRole.GATEWAY)
    TAKE_PART = (TokenRole.OPERATOR, TokenRole.DEVICE, TokenRole.JOIN)
    JOIN = (TokenRole.JOIN,)
    OPERATE = (TokenRole.OPERATOR,)

    def __init__(self, *roles: TokenRole) -> None:
        self.roles = roles


def check_stream(bearer: Bearer, stream: str) -> None:
    if bearer.stream is not None and bearer.stream != stream:
        raise Forbidden(f"This token is for the stream {bearer.stream!r} only.")


class Authorizer:
    """Checks tokens against the cluster's secrets and revocations, and limits each device's rate of requests."""

    def __init__(self, peer: Peer, key_file: KeyFile, wall_clock: WallClock, refusals: TokenRefusals) -> None:
        self.refusals = refusals
        self._peer, self._key_file, self._wall_clock = peer, key_file, wall_clock
        self._secrets = key_file.keys.token
        self._revoked: dict[str, int] = {}
        self._verified: dict[str, Grant] = {}  # emptied when a secret or a revocation changes
        self._second, self._requests = 0, Counter[int]()
        for key, value in peer.table.scan(REVOKED):
            self._on_revoked(key, value)
        peer.table.watch(REVOKED, self._on_revoked)

    def admit(self, token: str, access: Access, stream: str | None = None) -> Bearer:
        """Return the token's bearer, or raise if it may not do this. Call it for every request and every message."""
        try:
            bearer = self.grant(token).bearer
        except BadToken as refusal:
            self.refusals.note(token, refusal.reason)
            raise
        if bearer.role not in access.roles:
            raise Forbidden(f"This needs a token for: {', '.join(access.roles)}. Yours is for a {bearer.role}.")
        if stream is not None:
            check_stream(bearer, stream)
        if bearer.device is not None:
            self._count_request(bearer.device)
        return bearer

    def is_valid(self, token: str) -> bool:
        """Whether a token that was admitted is still good."""
        try:
            self.grant(token)
        except BadToken as refusal:
            self.refusals.note(token, refusal.reason)
            return False
        return True

    async def revoke_token(self, token: str) -> Bearer:
        grant = verify(token, self._key_file.keys.token)
        await self._revoke(grant.serial)
        return grant.bearer

    async def revoke_bearer(self, bearer: Bearer) -> None:
        """End every token made for this bearer so far. Later ones work."""
        if problem := self._wall_clock.problem:  # the wrong time would spare some tokens, or end future ones
            raise Unavailable(f"Revoking by name needs the right time. Revoke the token itself, or wait. {problem}")
        await self._revoke(hidden_name(bearer) if roster.all_upgraded(self._peer) else str(bearer))

    def is_revoked(self, grant: Grant) -> bool:
        # An operator's or viewer's token that expires is a command's own, signed afresh with the key file.
        by_name = grant.expires_us is None or grant.bearer.role is TokenRole.JOIN
        revoked_us = max(self._revoked.get(name, -1) for name in (str(grant.bearer), hidden_name(grant.bearer)))
        return grant.serial in self._revoked or (by_name and grant.issued_us <= revoked_us)

    def grant(self, token: str) -> Grant:
        """Return what a token says, or raise if it is not, or is no longer, valid."""
        if (secrets := self._key_file.keys.token) != self._secrets:
            self._secrets, self._verified = secrets, {}
        grant = self._verified.get(token) or self._verify(token)
        if grant.expires_us is not None and grant.expires_us < self._earliest_now() * 1e6:
            raise BadToken(
                "This token has expired. If it is new, compare this machine's clock with the node's.", "expired"
            )
        return grant

    async def _revoke(self, name: str) -> None:
        await self._peer.commit({REVOKED + name: b"%d" % now_us()})

    def _earliest_now(self) -> float:
        """Return the earlier time while the clock is in doubt, so that an operator can always ask what is wrong."""
        return min(self._peer.now(), self._wall_clock.steady())

    def _verify(self, token: str) -> Grant:
        if not token:
            raise BadToken(
                "Give a token: as 'Authorization: Bearer TOKEN', a Basic password or ?token=TOKEN.", "missing"
            )
        grant = verify(token, self._secrets)
        if self.is_revoked(grant):
            raise BadToken("This token has been revoked.", "revoked")
        if len(self._verified) >= _REMEMBERED:
            self._verified.clear()
        self._verified[token] = grant
        return grant

    def _count_request(self, device: int) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[device] += 1
        if self._requests[device] > limits.DEVICE_REQUESTS_PER_S:
            raise Overloaded(f"A device may make {limits.DEVICE_REQUESTS_PER_S:,} requests a second.")

    def _on_revoked(self, key: str, value: bytes | None) -> None:
        if value is not None:
            self._revoked[key.removeprefix(REVOKED)] = int(value)
            self._verified.clear()
