"""Logging what happens to the cluster, as this node sees it, and each thing once."""

import logging

from dense.node import records
from dense_overlay.members import Member
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)


async def log_changes(peer: Peer) -> None:
    """Log elections, and the changes of members and applications, from the moment that this node has joined."""
    await peer.ready.wait()
    members, running = dict(peer.members), _running(peer)
    led: tuple[str, int] | None = None
    while True:
        if (now := (peer.leader, peer.term) if peer.leader else None) != led:
            if now:
                log.info("Node %s%s leads, in term %d", now[0], ", this one," * (now[0] == peer.id), now[1])
            elif led and not ((last := peer.members.get(led[0])) and last.leaving):
                log.warning("Node %s no longer leads, and no other does yet", led[0])
            led = now
        for node in sorted((members.keys() | peer.members.keys()) - {peer.id}):
            if (before := members.get(node)) is not (after := peer.members.get(node)):
                _log_member(node, before, after)
        members, were_running, running = dict(peer.members), running, _running(peer)
        for name in sorted(running ^ were_running):
            log.info("The application %s has %s", name, "started" if name in running else "stopped")
        await peer.changed()


def _running(peer: Peer) -> set[str]:
    return {app.name for app in records.running(peer.table)}


def _log_member(node: str, before: Member | None, after: Member | None) -> None:
    if after is None:
        log.info("Node %s has been retired", node)
    elif before is None:
        log.info("Node %s has joined, at %s", node, after.address)
    elif not after.alive:
        if before.alive and not after.stopping:
            log.warning("Node %s, at %s, is dead or out of reach", node, after.address)
        elif after.stopping and not before.stopping:
            log.info("Node %s is stopping", node)
    elif not before.alive or after.incarnation != before.incarnation:
        log.info("Node %s is back%s", node, f", and stands aside. {after.aside}" if after.aside else "")
    elif after.aside and not before.aside:
        log.warning("Node %s stands aside. %s", node, after.aside)
    elif after.stopping and not before.stopping:
        log.info("Node %s is stopping", node)
    elif after.working and not before.working:
        log.info("Node %s is at work", node)
