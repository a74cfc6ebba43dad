"""Which nodes can work, and which stands by for which."""

from collections.abc import Iterable
from hashlib import blake2b

from dense_overlay.peer import Peer


def working(peer: Peer) -> list[str]:
    """The live nodes that are not leaving, in an order that all agree on."""
    return sorted(node for node, member in peer.members.items() if member.alive and not member.leaving)


def standby(node: str, among: Iterable[str]) -> str | None:
    """Choose a node's standby by rendezvous hashing, so it changes only when it leaves or a better match joins."""
    candidates = (other for other in among if other != node)
    return max(candidates, key=lambda other: blake2b(f"{node} {other}".encode(), digest_size=8).digest(), default=None)
