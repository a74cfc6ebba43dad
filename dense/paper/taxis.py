"""The day of T-Drive that the DENSE paper evaluates, and the taxis as they stood at any moment of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from dense.core.arrays import Columns, Floats, Ints
from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.core.sphere import distance_m
from dense.core.units import DAY_US, MINUTE_US, SECOND_US
from dense.presence.latest import greatest_rows
from dense.traces.options import ReadOptions

READ_OPTIONS = ReadOptions("id,time,lon,lat", "Asia/Shanghai")
MIDNIGHT_US = int(datetime(2008, 2, 7, tzinfo=ZoneInfo(READ_OPTIONS.tz)).timestamp()) * SECOND_US

_FASTEST = 55.0  # m/s; a taxi that seems faster has had a bad fix


@dataclass(frozen=True, eq=False)
class Taxis(Columns):
    """Fixes by taxi, then time. T-Drive has no speeds, so they come from the steps between fixes; NaN if unknown."""

    device: Ints
    time_us: Ints
    lat: Floats
    lon: Floats
    speed: Floats  # m/s since the fix before
    next_speed: Floats  # until the fix after, which nothing at this moment can know

    @classmethod
    def of_the_day(cls, blocks: Iterable[Fixes]) -> "Taxis":
        """Take the fixes of 7 February 2008 and each taxi's last one before, from blocks in time order."""
        before, during = Fixes.of(), []
        for block in blocks:
            before = Fixes.concat([before, block.take(block.time_us < MIDNIGHT_US)])
            before = before.take(greatest_rows(before))
            during.append(block.take((block.time_us >= MIDNIGHT_US) & (block.time_us < MIDNIGHT_US + DAY_US)))
        if not any(map(len, during)):
            raise InputError("No fix is dated 7 February 2008, the paper's day. Give T-Drive's taxi_log_2008_by_id.")
        fixes = Fixes.concat([before, *during])
        fixes = fixes.take(greatest_rows(fixes, period_us=1))
        fixes = fixes.take(np.lexsort((fixes.time_us, fixes.device)))
        step_m = distance_m(lat=fixes.lat[:-1], lon=fixes.lon[:-1], to_lat=fixes.lat[1:], to_lon=fixes.lon[1:])
        speed = step_m * SECOND_US / np.where(np.diff(fixes.device) == 0, np.diff(fixes.time_us), np.nan)
        speed = np.concatenate([[np.nan], np.where(speed < _FASTEST, speed, np.nan), [np.nan]])
        return cls(fixes.device, fixes.time_us, fixes.lat, fixes.lon, speed[:-1], speed[1:])

    def at(self, minute: int, ttl_minutes: int | None = None) -> "Taxis":
        """Take each taxi's last fix before a minute of the day. With no `ttl_minutes`, as in the paper, none lapses."""
        end_us = MIDNIGHT_US + minute * MINUTE_US
        past = self.time_us < end_us
        last = past & np.append(~past[1:] | (np.diff(self.device) != 0), True)
        return self.take(last if ttl_minutes is None else last & (self.time_us >= end_us - ttl_minutes * MINUTE_US))
