"""Reading events' members and devices' ids, which are stored for the applications that have `ids: keep`.

w/APP/END       the `MemberList` of the period END
i/APP/END/NAME  `KeptIds` of some devices that reported within a day, and so may be present until END
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import numpy as np

from dense.core import codec
from dense.core.arrays import Ints, distinct, find
from dense.core.units import DAY_US
from dense.events.members import KeptIds, MemberList
from dense.node import records
from dense.node.flow import members_key, members_prefix
from dense.node.history import rows_after
from dense.node.records import App
from dense_overlay.peer import Peer

_MERGE_ROWS = 1 << 18


@dataclass(frozen=True, eq=False)
class Attendance:
    """Each device that was in an event, with the ends of its first and last periods there, and their number."""

    device: Ints
    first_us: Ints
    last_us: Ints
    periods: Ints

    @classmethod
    def merge(cls, parts: list["Attendance"]) -> "Attendance":
        """Give each device one row."""
        device, first_us, last_us, periods = (
            np.concatenate([np.zeros(0, np.int64), *(getattr(part, name) for part in parts)])
            for name in cls.__annotations__
        )
        order = np.argsort(device)
        keys, starts = np.unique(device[order], return_index=True)
        folds = (np.minimum, first_us), (np.maximum, last_us), (np.add, periods)
        return cls(keys, *(fold.reduceat(column[order], starts) for fold, column in folds))


async def member_lists(peer: Peer, app: str, after_us: int | None) -> AsyncIterator[tuple[int, MemberList]]:
    """Yield the end and the members of each period after a time."""
    after = "" if after_us is None else members_key(app, after_us)
    async for key, packed in rows_after(peer, members_prefix(app), after):
        yield records.end_of(key), codec.unpack(packed)


async def attendance(peer: Peer, app: str, event: int, first_us: int, last_us: int) -> tuple[Attendance, int]:
    """Return who was in an event between two periods' ends, and in how many periods all its members were listed."""
    parts: list[Attendance] = []
    unmerged = whole = 0
    async for end_us, members in member_lists(peer, app, first_us - 1):
        if end_us > last_us:
            break
        devices = distinct(members.devices_of(event))
        ends_us = np.full(len(devices), end_us)
        parts.append(Attendance(devices, ends_us, ends_us, np.ones(len(devices), np.int64)))
        whole += event in members.event and event not in members.cut_short
        if (unmerged := unmerged + len(devices)) > max(_MERGE_ROWS, len(parts[0].device)):
            parts, unmerged = [await peer.offload(Attendance.merge, parts)], 0
    return await peer.offload(Attendance.merge, parts), whole


async def ids_of(peer: Peer, app: App, devices: Ints, first_us: int, last_us: int) -> dict[int, str]:
    """Look up the ids of devices that were present between two periods' ends. `devices` are sorted."""
    found: dict[int, str] = {}
    async for key, packed in rows_after(peer, records.ids_prefix(app.name), records.ids_key(app.name, first_us)):
        if len(found) == len(devices) or records.end_of(key) > last_us + app.graph.ttl_us + 2 * DAY_US:
            break
        kept: KeptIds = codec.unpack(packed)
        kept = kept.without(find(devices, kept.device) < 0)
        found.update(zip(kept.device.tolist(), kept.ids, strict=True))
    return found
