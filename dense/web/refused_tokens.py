"""Counting and naming the tokens that a node refuses, without ever keeping one."""

import logging

from dense.core.tokens import claimed_by, refused_token
from dense.node import roster
from dense.node.calls import Call, clock
from dense.node.catalog import Catalog
from dense.node.status import RefusedTokens
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

_LOG_AGAIN_S = 3600  # without such a refusal

_REFUSED = Call[[], list[RefusedTokens]]("tokens.refused", 1)


class TokenRefusals:
    """Counts refusals by reason and by whom the token says it is for.

    Anyone can forge that claim, so it is reduced to a role and a running stream, which also bounds the names.
    """

    def __init__(self, peer: Peer, catalog: Catalog) -> None:
        self._peer, self._catalog = peer, catalog
        self._counts: dict[tuple[str, str], tuple[int, float]] = {}  # by bearer and reason: how many, and the last
        _REFUSED.serve(peer, self._own)

    def note(self, token: str, reason: str) -> None:
        role, stream = claimed_by(token)
        bearer = f"{role} of {stream}" if stream in self._catalog.streams else str(role or "nobody")
        count, last = self._counts.get((bearer, reason), (0, 0.0))
        if not count or clock() - last > _LOG_AGAIN_S:
            log.warning("Refused a request with %s. Later ones are only counted", refused_token(bearer, reason))
        self._counts[bearer, reason] = count + 1, clock()

    async def everywhere(self) -> list[RefusedTokens]:
        """Return the refusals of every working node."""
        others = [node for node in roster.working(self._peer) if node != self._peer.id]
        theirs = await _REFUSED.ask_each(self._peer, others)
        return [row for rows in (await self._own(), *theirs.values()) for row in rows]

    async def _own(self) -> list[RefusedTokens]:
        return [
            {"node": self._peer.id, "bearer": bearer, "reason": reason, "count": count, "ago_s": clock() - last}
            for (bearer, reason), (count, last) in sorted(self._counts.items())
        ]
