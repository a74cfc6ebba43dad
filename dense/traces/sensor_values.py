"""A sensor's values, from the column of a trace that is named like the sensor."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from dense.core.arrays import Floats, Ints, find, run_starts, stable_order
from dense.core.fixes import Fixes
from dense.traces.conversion import fix_hashes
from dense.traces.options import ReadOptions
from dense.traces.runs import NEVER_US
from dense.traces.trace import read_trace


@dataclass(frozen=True, eq=False)
class SensorValues:
    """One column of a trace, looked up by fix. It is held in memory, at 16 bytes for each row that has a value."""

    hashes: Ints  # of the fixes, in order. A fix with several rows has their greatest value
    values: Floats  # one for each hash, and then a NaN for the fixes that are not found

    def at(self, fixes: Fixes) -> Floats:
        """Give the value in the row that each fix came from, in the file's own unit, or NaN if it has none."""
        return self.values[find(self.hashes, fix_hashes(fixes))]


def read_sensor(source: Any, options: ReadOptions | None, name: str) -> SensorValues | None:
    """Read a column in a pass of its own, given what `read_trace` was given. Returns None if no file has the column."""
    options = replace(options or ReadOptions(), sensor=name)
    with read_trace(source, options, period_us=NEVER_US) as trace:  # one endless period keeps the fewest fixes
        if not trace.sensor:
            return None
        rows = pl.concat(trace.sensor).filter(pl.col("value").is_finite())
    order = stable_order(hashes := rows["fix"].to_numpy())
    firsts = run_starts(hashes := hashes[order])
    return SensorValues(hashes[firsts], np.append(np.maximum.reduceat(rows["value"].to_numpy()[order], firsts), np.nan))
