"""Deciding which rows of a write a flow takes, and counting the others by reason."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.core.fixes import LEFT, Drop, Fixes, Tally, bad_positions
from dense.core.units import DAY_US, SECOND_US
from dense.ingest.device_keys import as_points
from dense.ingest.own_fields import FieldReader, no_fields
from dense.ingest.receiver import NO_IDS, Ids, Sender
from dense.node.flow import Flow
from dense.node.intake import batch_bytes
from dense.node.wall_clock import FUTURE_US
from dense.presence.forgotten import Forgotten
from dense.presence.latest import period_end
from dense.presence.settle import Presence

_ROLLOVER_US = 7168 * DAY_US  # GPS counts weeks modulo 1,024


@dataclass(frozen=True)
class Write:
    """Rows that are stored together: one batch, or the single fixes that came while the last write was under way."""

    rows: Presence
    beats: list[int]  # the rows with no position: leaves, which are at `LEFT`, and heartbeats
    dropped: Mapping[str, int]  # what was rejected before it became a row
    sender: Sender
    digest: str | None = None  # names a batch
    ids: Ids = NO_IDS
    fields: FieldReader = no_fields


@dataclass(frozen=True)
class Screened:
    """What becomes of a write in one flow."""

    fixes: Fixes  # the rows to store
    parts: dict[int, bytes]  # those that matter, as a batch for each period's end
    tally: Tally
    dropped_rows: dict[Drop, Ints]  # by each row's first fault


@dataclass(frozen=True)
class Screen:
    """What one flow takes just now."""

    flow: Flow
    now: float
    clock_believed: bool
    sealed_us: int  # the start of the first open period
    upgraded: bool  # every node can read leaves and accuracy
    forgotten: Forgotten
    refused: Mapping[Drop, Ints] = field(default_factory=dict)  # devices whose rows are dropped, however good
    absent: Ints | None = None  # the rows that are heartbeats of devices that no node holds
    unselected: Bools | None = None  # the rows that fail the flow's `where`

    def apply(self, write: Write) -> Screened:
        rows = _blank_heartbeats(write.rows, write.beats) if write.beats else write.rows
        good, dropped_rows = np.ones(len(rows), np.bool_), {}
        for reason, faulty in self._faults(rows.fixes, write.beats).items():
            if faulty.any() and len(found := np.flatnonzero(faulty & good)):
                dropped_rows[reason], good[found] = found, False
        stored = rows.where(good) if dropped_rows else rows
        if self.absent is not None and len(found := self.absent[good[self.absent]]):
            dropped_rows[Drop.NOT_PRESENT], good[found] = found, False  # stored, since the fix may be on its way
        flow, now_us = self.flow, None if self.flow.replay else round(self.now * SECOND_US)
        parts = batch_bytes.by_period(stored, flow.period_us, flow.filtered, upgraded=self.upgraded, now_us=now_us)
        accepted_us = rows.fixes.time_us[good] if dropped_rows else rows.fixes.time_us
        tally = self._tally(accepted_us, write.dropped, dropped_rows)
        if flow.where is not None and not (good & (rows.fixes.lat != LEFT)).any():
            tally = replace(tally, heard_at=0.0)  # any device's leave passes, so it is no sign of the selected ones
        return Screened(stored.fixes, parts, tally, dropped_rows)

    def _faults(self, fixes: Fixes, beats: list[int]) -> dict[Drop, Bools]:
        faults = bad_positions(fixes.lat, fixes.lon)
        if beats:
            for faulty in faults.values():
                faulty[beats] = False
            if not self.upgraded:
                faults[Drop.UPGRADING] = fixes.lat == LEFT
        if self.unselected is not None:
            faults[Drop.FILTERED] = self.unselected
        if self.clock_believed:
            now_us = round(self.now * SECOND_US)
            faults[Drop.FUTURE] = fixes.time_us > now_us + FUTURE_US
            if not self.flow.replay:
                faults[Drop.WEEK_ROLLOVER] = np.abs(fixes.time_us - (now_us - _ROLLOVER_US)) < DAY_US
        if self.forgotten:
            faults[Drop.FORGOTTEN] = self.forgotten.covers(fixes)
        lapsed_us = period_end(self.sealed_us, self.flow.period_us) - self.flow.ttl_us  # by the first open period's end
        faults[Drop.EXPIRED] = fixes.time_us < min(self.sealed_us, lapsed_us)
        for reason, devices in self.refused.items():
            faults[reason] = np.isin(fixes.device, devices) | faults.get(reason, False)
        return faults

    def _tally(self, accepted_us: Ints, rejected: Mapping[str, int], dropped_rows: dict[Drop, Ints]) -> Tally:
        dropped = Counter(rejected) + Counter({reason.value: len(rows) for reason, rows in dropped_rows.items()})
        late = int(np.count_nonzero(accepted_us < self.sealed_us))
        return Tally(len(accepted_us), late, dict(dropped), self.now if len(accepted_us) else 0.0)


def select(where: str, write: Write) -> tuple[Write, Bools]:
    """Find the rows that fail a flow's `where`. Points get the keys that they would have had without those."""
    from dense.ingest.selection import selected

    fixes = write.rows.fixes
    kept = selected(where, fixes, write.fields, write.beats)
    if fixes.points.any():
        device = fixes.device.copy()
        device[kept] = as_points(fixes.take(kept)).device
        write = replace(write, rows=replace(write.rows, fixes=replace(fixes, device=device)))
    return write, ~kept


def unlocated_heartbeats(write: Write) -> Ints:
    """Return the rows that are heartbeats of a device with no fix in the same write."""
    fixes, rows = write.rows.fixes, np.array(write.beats, np.int64)
    return rows.compress((fixes.lat[rows] != LEFT) & ~np.isin(fixes.device[rows], np.delete(fixes.device, rows)))


def _blank_heartbeats(rows: Presence, beats: list[int]) -> Presence:
    """Give each heartbeat a NaN latitude, by which it is known from here on."""
    lat = rows.fixes.lat.copy()
    lat[beats] = np.where(lat[beats] == LEFT, LEFT, np.nan)
    return replace(rows, fixes=replace(rows.fixes, lat=lat))
