"""Settling a period's fixes, wherever they arrived, so that each device is held once, by the region that it is in.

A fix for a device that a region already holds stays there. Any other goes to the device's home, a region picked by
its key, whose directory knows the holder. Holders keep the greatest fix, then pass on the devices that have left
their tiles and tell their homes. A stream that arrives where it is clustered thus costs traffic only for newcomers
and border crossings.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import cast

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Bools, Columns, Ints, find, stable_order
from dense.core.codec import storable
from dense.core.fixes import LEFT, Fixes
from dense.presence import stops
from dense.presence.latest import Rows, carry_state, merge, sorted_greatest_rows
from dense.regions.exchange import Region, Stage

_NEVER_US = -(2**63)
_LAPSED = -1
_ABSENT = np.zeros(0, np.int64)  # a column of device state


class Reach(IntEnum):
    """How a request for a reading could get to a device."""

    NONE = 0
    POLLED = 1  # in the reply to its next report
    PUSHED = 2  # at once, on an open connection


@storable("regions.Presence", stored_as={"device_state": "marks"})
@dataclass(frozen=True, eq=False)
class Presence:
    """Devices, and what travels with each between regions.

    What a region holds has one row per device, sorted by key. Rows on their way may repeat a device, and one with a
    NaN position is a heartbeat. A leave is a row at `LEFT`, which is held like a fix, at the device's home.
    """

    fixes: Fixes
    reach: NDArray[np.int8]
    fresh: Bools  # the fix is new this period
    device_state: dict[str, Ints] = field(default_factory=dict)  # by step; an absent column is all -1

    @classmethod
    def arriving(cls, fixes: Fixes, reach: NDArray[np.int8] | Reach = Reach.NONE) -> "Presence":
        return cls(fixes, np.full(len(fixes), reach, np.int8), np.ones(len(fixes), np.bool_))

    @classmethod
    def concat(cls, parts: Iterable["Presence"]) -> "Presence":
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else nobody()
        steps = sorted({step for part in filled for step in part.device_state})
        return cls(
            Fixes.concat([part.fixes for part in filled]),
            np.concatenate([part.reach for part in filled]),
            np.concatenate([part.fresh for part in filled]),
            {step: np.concatenate([part.state_of(step) for part in filled]) for step in steps},
        )

    def __len__(self) -> int:
        return len(self.reach)

    def state_of(self, step: str) -> Ints:
        return self.device_state[step] if step in self.device_state else np.full(len(self), -1, np.int64)

    def take(self, rows: Ints) -> "Presence":
        state = {step: column[rows] for step, column in self.device_state.items()}
        return Presence(self.fixes.take(rows), self.reach[rows], self.fresh[rows], state)

    def where(self, keep: Bools) -> "Presence":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def apart_from_leaves(self) -> tuple["Presence", "Presence | None"]:
        """Split held rows into the devices that are present, and the leaves if there are any."""
        if not np.count_nonzero(left := self.fixes.lat == LEFT):
            return self, None
        return self.where(~left), Presence.arriving(self.fixes.take(left))

    def greatest(self, period_us: int = 0) -> "Presence":
        """Each device's greatest fix and latest heartbeat, in all or in each span of `period_us`, sorted by device."""
        rows = sorted_greatest_rows(self.fixes, period_us)
        return self if len(rows) == len(self) and (rows[1:] > rows[:-1]).all() else self.take(rows)

    def merged(
        self,
        arrived: "Presence",
        *,
        since_us: int = _NEVER_US,
        speeds: bool = True,
        search: stops.StopSearch | None = None,
    ) -> "Presence":
        """These held devices and the new rows, each with its greatest fix, less those silent since `since_us`.

        Given a `search`, devices are followed through the new fixes, and remember where they arrived.
        """
        origin = np.empty(len(self) + len(arrived), np.int64)
        out = cast(Rows, tuple([np.empty(len(origin), column.dtype) for column in self._columns()]))
        order = stable_order(arrived.fixes.device)
        count, most = merge(self._columns(), arrived._columns(), order, since_us, speeds, out, origin)
        for column in (*out, origin):
            column.resize(count, refcheck=False)
        fixes = Fixes(*out[:7])

        def carry(step: str, column: Ints) -> Ints:
            old, new = self.device_state.get(step, _ABSENT), arrived.device_state.get(step, _ABSENT)
            carry_state(old, new, origin, len(self), column)
            return column

        state = {}
        if search:
            names = search.marks(most, self.device_state, arrived.device_state)
            marks = stops.room_for_marks(len(names), count)
            columns = list(map(carry, names, marks))
            used = stops.advance(fixes.device, marks, self.fixes, origin, arrived.fixes, order, search)
            state = dict(zip(names[:used], columns, strict=False))
        for step in sorted({*self.device_state, *arrived.device_state}.difference(stops.MARKS if search else ())):
            state[step] = carry(step, np.empty(count, np.int64))
        return Presence(fixes, *out[7:], state)

    def _columns(self) -> Rows:
        return (*vars(self.fixes).values(), self.reach, self.fresh)  # type: ignore[return-value]


def nobody() -> Presence:
    return Presence.arriving(Fixes.of())


@storable("regions.Directory")
@dataclass(frozen=True, eq=False)
class DeviceDirectory(Columns):
    """The holders of the devices whose home is here, sorted by key. A device that is not listed is held at home."""

    device: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    holder: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def holders(self, devices: Ints, home: int) -> Ints:
        return np.append(self.holder, home)[find(self.device, devices)]

    def updated(self, changes: Sequence["DeviceDirectory"]) -> "DeviceDirectory":
        newest_first = DeviceDirectory.concat([*changes, self])
        _, rows = np.unique(newest_first.device, return_index=True)
        return newest_first.take(rows[newest_first.holder[rows] != _LAPSED])


def settle(
    region: Region,
    held: Presence,
    directory: DeviceDirectory,
    arrived: Presence,
    *,
    since_us: int,
    speeds: bool = True,
    search: stops.StopSearch | None = None,
) -> Stage[tuple[Presence, DeviceDirectory]]:
    """Merge in the arrivals, and let fixes before `since_us` lapse. `held` is used up."""
    homes = region.homes
    if region.regrouped:  # the directory starts afresh, with every device at its home
        held, directory = (
            nobody().merged((yield from _send(region, held, _homes(held.fixes.device, homes)))),
            DeviceDirectory(),
        )
    held.fresh[:] = False
    if len(homes) == 1 and not region.replanned:
        return held.merged(arrived, since_us=since_us, speeds=speeds, search=search), directory

    known = find(held.fixes.device, arrived.fixes.device) >= 0
    strangers = arrived.where(~known)
    asking = yield from _send(region, strangers, _homes(strangers.fixes.device, homes))
    passed_on = yield from _send(region, asking, directory.holders(asking.fixes.device, region.index))
    held = held.merged(Presence.concat([arrived.where(known), passed_on]), speeds=speeds, search=search)

    holders = np.full(len(held), region.index, np.int64)
    left = held.fixes.lat == LEFT
    holders[left] = _homes(held.fixes.device[left], homes)
    moved = np.flatnonzero(~left & (held.fresh | region.replanned))
    holders[moved] = region.plan.owner(lat=held.fixes.lat[moved], lon=held.fixes.lon[moved])
    holders[held.fixes.time_us < since_us] = _LAPSED
    gone = np.flatnonzero(holders != region.index)
    leavers, news = held.take(gone), DeviceDirectory(held.fixes.device[gone], holders[gone])
    told = _homes(news.device, homes)
    recipients = np.setdiff1d(np.concatenate([news.holder, told]), [_LAPSED]).tolist()
    received = yield from region.exchange(
        {to: (leavers.where(news.holder == to), news.take(told == to)) for to in recipients}
    )
    held = held.where(holders == region.index).merged(Presence.concat(comers for comers, _ in received.values()))
    return held, directory.updated([changes for _, changes in received.values()])


def _homes(devices: Ints, homes: range) -> Ints:
    return homes.start + devices % len(homes)


def _send(region: Region, rows: Presence, to: Ints) -> Stage[Presence]:
    received = yield from region.exchange({index: rows.where(to == index) for index in np.unique(to).tolist()})
    return Presence.concat(received.values())
