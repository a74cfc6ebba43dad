"""Settling a period's fixes, wherever they arrived, so that each device is held once, by the region that it is in.

A fix for a device that a region already holds stays there. Any other goes to the device's home, a region picked by
its key, whose directory knows the holder. Holders keep the greatest fix, then pass on the devices that have left
their tiles and tell their homes. A stream that arrives where it is clustered thus costs traffic only for newcomers
and border crossings.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Bools, Columns, Ints
from dense.core.codec import storable
from dense.core.fixes import Fixes
from dense.presence.latest import advance, greatest_rows
from dense.regions.exchange import Region, Stage

_FOREVER_US = 2**62
_LAPSED = -1


class Reach(IntEnum):
    """How a request for a reading could get to a device."""

    NONE = 0
    POLLED = 1  # in the reply to its next report
    PUSHED = 2  # at once, on an open connection


@storable("regions.Presence")
@dataclass(frozen=True, eq=False)
class Presence:
    """Devices, and what travels with each between regions.

    What a region holds has one row per device, sorted by key. Rows on their way may repeat a device, and one with a
    NaN position is a heartbeat.
    """

    fixes: Fixes
    reach: NDArray[np.int8]
    fresh: Bools  # the fix is new this period
    marks: dict[str, Ints] = field(default_factory=dict)  # by step; an absent column is all -1

    @classmethod
    def arriving(cls, fixes: Fixes, reach: NDArray[np.int8] | Reach = Reach.NONE) -> "Presence":
        return cls(fixes, np.full(len(fixes), reach, np.int8), np.ones(len(fixes), np.bool_))

    @classmethod
    def concat(cls, parts: Iterable["Presence"]) -> "Presence":
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else nobody()
        steps = sorted({step for part in filled for step in part.marks})
        return cls(
            Fixes.concat([part.fixes for part in filled]),
            np.concatenate([part.reach for part in filled]),
            np.concatenate([part.fresh for part in filled]),
            {step: np.concatenate([part.marks_of(step) for part in filled]) for step in steps},
        )

    def __len__(self) -> int:
        return len(self.reach)

    def marks_of(self, step: str) -> Ints:
        return self.marks[step] if step in self.marks else np.full(len(self), -1, np.int64)

    def take(self, rows: Ints) -> "Presence":
        marks = {step: column[rows] for step, column in self.marks.items()}
        return Presence(self.fixes.take(rows), self.reach[rows], self.fresh[rows], marks)

    def where(self, keep: Bools) -> "Presence":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def greatest(self, period_us: int = 0) -> "Presence":
        """Each device's greatest fix and latest heartbeat, in all or per period: all that can matter."""
        beats = np.isnan(self.fixes.lat)
        kinds = (self.where(~beats), self.where(beats)) if beats.any() else (self,)
        return Presence.concat(kind.take(greatest_rows(kind.fixes, period_us)) for kind in kinds)


def nobody() -> Presence:
    return Presence.arriving(Fixes.of())


@storable("regions.Directory")
@dataclass(frozen=True, eq=False)
class DeviceDirectory(Columns):
    """The holders of the devices whose home is here, sorted by key. A device that is not listed is held at home."""

    device: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    holder: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def holders(self, devices: Ints, home: int) -> Ints:
        rows, listed = _find(self.device, devices)
        holders = np.full(len(devices), home, np.int64)
        holders[listed] = self.holder[rows[listed]]
        return holders

    def updated(self, changes: Sequence["DeviceDirectory"]) -> "DeviceDirectory":
        newest_first = DeviceDirectory.concat([*changes, self])
        _, rows = np.unique(newest_first.device, return_index=True)
        return newest_first.take(rows[newest_first.holder[rows] != _LAPSED])


def settle(
    region: Region, held: Presence, directory: DeviceDirectory, arrived: Presence, *, homes: range, since_us: int
) -> Stage[tuple[Presence, DeviceDirectory]]:
    """Fold in the arrivals, and let fixes before `since_us` lapse. `held` is used up."""
    held.fresh[:] = False
    if len(homes) == 1 and not region.replanned:
        held = _fold(held, arrived)
        return held.where(held.fixes.time_us >= since_us), directory

    known = _find(held.fixes.device, arrived.fixes.device)[1]
    strangers = arrived.where(~known)
    asking = yield from _send(region, strangers, _homes(strangers.fixes.device, homes))
    passed_on = yield from _send(region, asking, directory.holders(asking.fixes.device, region.index))
    held = _fold(held, Presence.concat([arrived.where(known), passed_on]))

    holders = np.full(len(held), region.index, np.int64)
    moved = slice(None) if region.replanned else np.flatnonzero(held.fresh)
    holders[moved] = region.plan.owner(lat=held.fixes.lat[moved], lon=held.fixes.lon[moved])
    holders[held.fixes.time_us < since_us] = _LAPSED
    gone = np.flatnonzero(holders != region.index)
    leavers, news = held.take(gone), DeviceDirectory(held.fixes.device[gone], holders[gone])
    told = _homes(news.device, homes)
    recipients = np.setdiff1d(np.concatenate([news.holder, told]), [_LAPSED]).tolist()
    received = yield from region.exchange(
        {to: (leavers.where(news.holder == to), news.take(told == to)) for to in recipients}
    )
    held = _fold(held.where(holders == region.index), Presence.concat(comers for comers, _ in received.values()))
    return held, directory.updated([changes for _, changes in received.values()])


def send_home(region: Region, held: Presence, *, homes: range) -> Stage[tuple[Presence, DeviceDirectory]]:
    """Start the directory afresh, by handing every device to its home. For when the regions themselves change."""
    return _fold(nobody(), (yield from _send(region, held, _homes(held.fixes.device, homes)))), DeviceDirectory()


def _homes(devices: Ints, homes: range) -> Ints:
    return homes.start + devices % len(homes)


def _send(region: Region, rows: Presence, to: Ints) -> Stage[Presence]:
    received = yield from region.exchange({index: rows.where(to == index) for index in np.unique(to).tolist()})
    return Presence.concat(received.values())


def _find(keys: Ints, wanted: Ints) -> tuple[Ints, Bools]:
    """Where each of `wanted` belongs among the sorted `keys`, and whether it is there."""
    rows = np.searchsorted(keys, wanted)
    found = keys[np.minimum(rows, len(keys) - 1)] == wanted if len(keys) else np.zeros(len(wanted), np.bool_)
    return rows, found


def _fold(held: Presence, rows: Presence) -> Presence:
    """Keep each device's greatest fix, changing `held` in place. A heartbeat renews a position that is held."""
    if not len(rows):
        return held
    rows = rows.greatest()
    rows = rows.take(np.argsort(rows.fixes.device, kind="stable"))
    beats = np.isnan(rows.fixes.lat)
    located = rows.where(~beats)
    places, known = _find(held.fixes.device, located.fixes.device)
    _replace(held, places[known], located.where(known))
    if not known.all():
        both = Presence.concat([held, located.where(~known)])
        held = both.take(np.insert(np.arange(len(held)), places[~known], np.arange(len(held), len(both))))
    if beats.any():
        places, known = _find(held.fixes.device, rows.fixes.device)
        renewing = np.flatnonzero(beats & known)
        np.maximum.at(held.fixes.time_us, places[renewing], rows.fixes.time_us[renewing])
        np.maximum.at(held.reach, places[renewing], rows.reach[renewing])
    return held


def _replace(held: Presence, places: Ints, rivals: Presence) -> None:
    """Put each rival's fix in its device's place, if it is the greater."""
    old = held.fixes.take(places)
    new = advance(old, rivals.fixes, end_us=0, ttl_us=_FOREVER_US)
    won = (new.time_us != old.time_us) | (new.lat != old.lat) | (new.lon != old.lon)
    for name, column in vars(new).items():
        getattr(held.fixes, name)[places] = column
    held.fresh[places[won]] = True
    held.reach[places[won]] = rivals.reach[won]
