"""Which nodes can work, and which stands by for which."""

from collections.abc import Collection, Iterable, Sequence

from dense.core.errors import InputError
from dense_overlay.peer import Peer

# Raise this in any release that changes a period's rounds, parcels or results, or adds to what nodes store or run.
ENGINE = 2
UPGRADE_WAIT = "Periods wait until the upgrade is finished"  # `dense deploy` knows the wait by these words


def engine_of(peer: Peer, node: str) -> int:
    """The engine that a member last started with. Release 0.1.0 names none, and is engine 1."""
    return int(peer.members[node].info.get("engine", 1)) if node != peer.id and node in peer.members else ENGINE


def outdated(peer: Peer) -> list[str]:
    """The members with an older engine than this node's. A dead one counts, since it may come back."""
    return [node for node in peer.members if engine_of(peer, node) < ENGINE]


def all_upgraded(peer: Peer) -> bool:
    """Whether every member can read all that this version sends and stores."""
    return not outdated(peer)


def is_uniform(peer: Peer) -> bool:
    """Whether every member has this node's engine, the dead ones included."""
    return all(engine_of(peer, node) == ENGINE for node in peer.members)


def require_upgraded(peer: Peer, refusal: str = "No graph is taken") -> None:
    """Refuse what an older node might be given. With a graph, that could fail on a step, a setting or its default."""
    if nodes := outdated(peer):
        raise InputError(
            f"{refusal} until the upgrade is finished, since older nodes may be unable to read it. "
            f"Upgrade or retire: {', '.join(nodes)}."
        )


def upgrade_wait(peer: Peer, nodes: Iterable[str]) -> str | None:
    """Say why this node cannot close a period with these, or return None if they all have its engine."""
    engines = {node: engine_of(peer, node) for node in sorted({*nodes, peer.id})}
    if older := [node for node, engine in engines.items() if engine < max(engines.values())]:
        return f"{UPGRADE_WAIT}. Fixes are kept, and no period is skipped. Upgrade or stop: {', '.join(older)}."
    return None


async def one_engine(peer: Peer) -> None:
    """Wait until no node of another engine works, as periods do. Until then, the upgrade may be given up."""
    while upgrade_wait(peer, working(peer)):
        await peer.changed()


def aside_wait(peer: Peer) -> str | None:
    """Name the nodes that stand aside, as the reason why too few are left to close a period. None if there are none."""
    reasons = {node: member.aside for node, member in peer.members.items() if member.alive} | {peer.id: peer.aside}
    named = [f"Node {node} stands aside. {reason}" for node, reason in sorted(reasons.items()) if reason]
    return " ".join(["Periods wait until more nodes work.", *named]) if named else None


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
    """Return the next node in the ring of ids, so that each node stands by for exactly one other."""
    return min((other for other in among if other != node), key=lambda other: (other < node, other), default=None)


def standbys(nodes: Collection[str], among: Sequence[str]) -> set[str]:
    """Return the standbys of several nodes, in one turn around a sorted ring that they are all in."""
    wanted = set(nodes)
    return {among[(index + 1) % len(among)] for index, node in enumerate(among) if node in wanted}
