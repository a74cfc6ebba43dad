"""Which nodes can work, and which stands by for which."""

from collections.abc import Iterable
from hashlib import blake2b

from dense_overlay.peer import Peer

# Raise this in the first release that changes a period's rounds, its parcels or what its steps compute.
ENGINE = 2


def engine_of(peer: Peer, node: str) -> int:
    """The engine that a member last started with. Release 0.1.0 names none, and is engine 1."""
    return int(peer.members[node].info.get("engine", 1))


def outdated(peer: Peer) -> list[str]:
    """The members with an older engine than this node's. A dead one counts, since it may come back."""
    return [node for node in peer.members if node != peer.id and engine_of(peer, node) < ENGINE]


def all_upgraded(peer: Peer) -> bool:
    """Whether every member can read all that this version sends and stores."""
    return not outdated(peer)


def working(peer: Peer) -> list[str]:
    """The live nodes that neither are stopping nor stand aside, in an order that all agree on."""
    return sorted(node for node, member in peer.members.items() if member.working)


def incarnations(peer: Peer) -> dict[str, int]:
    """Return the working nodes with their incarnations, so that a quick restart shows as a change too."""
    return {node: peer.members[node].incarnation for node in working(peer)}


def hosts(peer: Peer) -> list[str]:
    """Return the nodes that run components: the working ones, or else this one, so that it still takes a graph."""
    return working(peer) or [node for node in peer.members if node == peer.id]


def standby(node: str, among: Iterable[str]) -> str | None:
    """Choose a node's standby by rendezvous hashing, so it changes only when it leaves or a better match joins."""
    candidates = (other for other in among if other != node)
    return max(candidates, key=lambda other: blake2b(f"{node} {other}".encode(), digest_size=8).digest(), default=None)
