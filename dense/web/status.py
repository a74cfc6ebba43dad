"""Gathering the whole cluster's status, on any node."""

import asyncio
import math
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import asdict
from typing import TypeVar, cast

from dense.core.errors import DenseError
from dense.core.times import iso_time
from dense.core.units import format_duration
from dense.node import records, roster
from dense.node.calls import Call
from dense.node.erasures import ASKED, number_at
from dense.node.flow_status import FlowStatus
from dense.node.forgetting import pending
from dense.node.status import ClusterStatus, Load, NodeStatus, Region, StreamStatus
from dense.web.services import NodeServices
from dense_overlay.errors import OverlayError
from dense_overlay.members import Member
from dense_overlay.peer import Peer

T = TypeVar("T")

_LOADS = Call[[], dict[str, Load]]("status.loads", patience_s=0)
_WAIT_S = 3.0
_OVERDUE_S = 30.0
_VIEWED_TILE = 360 / 2**14  # degrees of longitude, and half as many of latitude: 2.4 by 1.2 km at the equator
_NO_LEADER = "The cluster has no leader that this node can reach. A majority of its voters must be running."


def serve_loads(peer: Peer) -> None:
    """Answer other nodes' calls for every node's load, which only the leader knows."""

    async def loads() -> dict[str, Load]:
        return {node: cast(Load, asdict(load)) for node, load in peer.loads.items()}

    _LOADS.serve(peer, loads)


async def cluster_status(services: NodeServices) -> ClusterStatus:
    """Gather the status. With no leader, `problem` says so, and the nodes are as this one last knew them."""
    peer, problems = services.peer, []

    async def or_else(asking: Awaitable[T], nothing: T) -> T:
        try:
            return await asyncio.wait_for(asking, _WAIT_S)
        except (DenseError, OverlayError, TimeoutError) as error:
            problems.append(str(error) if peer.leader and isinstance(error, DenseError) else _NO_LEADER)
            return nothing

    tokens, loads, flows, apps = await asyncio.gather(
        services.authorizer.refusals.everywhere(),
        or_else(_LOADS.ask_leader(peer), {}),
        or_else(services.node.progress(), []),
        or_else(services.apps.status(), {}),
    )
    for flow in flows:
        for app, name in (flow.failing or {}).items():
            if app in apps and name in apps[app]["components"]:
                apps[app]["components"][name]["error"] = flow.error
                apps[app]["components"][name]["failing"] = True
    return {
        "node": peer.id,
        "time": iso_time(int(peer.now() * 1e6)),
        "leader": peer.leader,
        "problem": next(iter(problems), None),
        "nodes": [_node(peer, member, loads.get(member.id), flows) for member in peer.members.values()],
        "streams": [_stream(flow, services) for flow in flows],
        "apps": [apps[name] | {"name": name} for name in sorted(apps)],  # a leader of the last release sends no name
        "refused_tokens": tokens,
        "erasing": pending(peer, number_at(peer.table, ASKED)),
    }


async def count_open_events(services: NodeServices) -> dict[str, dict[str, int]]:
    """Count each running application's open events by kind. One that cannot be counted in time is left out."""
    counts = {}

    async def count(name: str) -> None:
        with suppress(DenseError, OverlayError, TimeoutError):
            counts[name] = await asyncio.wait_for(services.apps.events.count_open(name), _WAIT_S)

    await asyncio.gather(*(count(app.name) for app in records.running(services.peer.table)))
    return dict(sorted(counts.items()))


def for_viewer(status: ClusterStatus) -> ClusterStatus:
    """Widen the regions, since a small one may be cut around a single device."""
    return status | {
        "streams": [stream | {"regions": _widened(stream["regions"])} for stream in status["streams"]],
    }


def _widened(regions: list[Region]) -> list[Region]:
    """Replace the small tiles with the larger one that holds them, once for each owner."""
    found: dict[tuple[tuple[float, ...], str], Region] = {}
    steps, outwards = [_VIEWED_TILE, _VIEWED_TILE / 2] * 2, [math.floor, math.floor, math.ceil, math.ceil]
    for region in regions:
        bounds = [out(edge / step) * step for edge, step, out in zip(region["bounds"], steps, outwards, strict=True)]
        found[tuple(bounds), region["owner"]] = region | {"bounds": bounds}
    return [found[key] for key in sorted(found)]


def _node(peer: Peer, member: Member, load: Load | None, flows: list[FlowStatus]) -> NodeStatus:
    aside = peer.aside if member.id == peer.id else member.aside  # its own record may be one that it cannot store
    return {
        "id": member.id,
        "alive": member.alive,
        "leaving": member.stopping,
        "working": member.working and not aside,
        "aside": aside,
        "leader": member.id == peer.leader,
        "voter": member.id in peer.voters,
        "address": member.address,
        "url": member.info.get("url"),
        "serves": member.info.get("serves"),
        "cpu": member.info.get("cpu"),
        "version": member.info.get("version"),
        "engine": roster.engine_of(peer, member.id),
        "load": load if member.alive else None,
        "link": asdict(peer.link(member.id)) if member.alive else None,
        "regions": sum(region.owner == member.id for flow in flows for region in flow.regions),
        "devices": sum(flow.devices.get(member.id, 0) for flow in flows),
    }


def _stream(flow: FlowStatus, services: NodeServices) -> StreamStatus:
    tally, now, overdue = flow.tally, services.node.wall_clock.steady(), False
    heard_at = tally.heard_at
    if program := services.node.catalog.programs.get(flow.flow):
        heard_at = heard_at or program.flow.created_us / 1e6
        due_us = (flow.end_us or program.flow.created_us) + flow.period_us + program.flow.grace_us
        overdue = not program.flow.replay and now - due_us / 1e6 > max(_OVERDUE_S, 3 * flow.seconds)
    return {
        "stream": flow.stream,
        "apps": flow.apps,
        "coordinator": services.node.catalog.assignments.coordinator(flow.flow),
        "period": format_duration(flow.period_us),
        "last_period_end": None if flow.end_us is None else iso_time(flow.end_us),
        "close_s": flow.seconds,
        "partial": flow.partial,
        "error": flow.error,
        "stalled": bool(flow.error) or overdue,
        "online": flow.online,
        "received": tally.received,
        "accepted": tally.accepted,
        "late": tally.late,
        "dropped": tally.dropped,
        "inaccurate": flow.inaccurate or 0,
        "silent_s": max(0.0, now - heard_at) if heard_at else None,
        "devices": flow.devices,
        "regions": [cast(Region, asdict(region)) for region in flow.regions],
    }
