"""Closing the periods of recorded fixes, as one region that is the whole map and its own coordinator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dense.core.arrays import Ints
from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.core.units import format_duration
from dense.graph.graph import Port
from dense.period import SOURCE, CoordinatorState, ShardState, StepChain, close_period
from dense.presence.latest import greatest_rows, period_end
from dense.presence.settle import Presence
from dense.regions.exchange import Region, run_alone
from dense.results.report.backdrop import Backdrop
from dense.traces.runs import windows

MOST_PERIODS = 1_000_000
_ALONE = Region()

Window = tuple[int, int]  # a span of whole periods


@dataclass(frozen=True)
class ClosedPeriod:
    """A period's presence, and what each step made of it."""

    end_us: int
    chain: StepChain
    outputs: dict[str, Any]  # by step

    @property
    def present(self) -> Fixes:
        fixes: Fixes = self.outputs[SOURCE].fixes
        return fixes

    def first(self, port: Port) -> Any:
        """The output of the first step that gives a port, or None if none does."""
        return next((self.outputs[spec.key] for spec, step in self.chain.steps if step.output == port), None)

    def first_input(self, port: Port) -> Any:
        """The first input of the first step that gives a port."""
        return next(self.outputs[spec.inputs[0]] for spec, step in self.chain.steps if step.output == port)


@dataclass
class ReplayState:
    """Everything that one period of a replay hands to the next."""

    shard: ShardState = field(default_factory=ShardState)
    central: CoordinatorState = field(default_factory=CoordinatorState)

    def close(self, chain: StepChain, end_us: int, arrived: Fixes) -> ClosedPeriod:
        stage = close_period(chain, _ALONE, end_us, Presence.arriving(arrived), self.shard, self.central)
        return ClosedPeriod(end_us, chain, run_alone(stage))

    def close_window(self, chain: StepChain, window: Window, fixes: Fixes) -> Iterator[ClosedPeriod]:
        """Close a window's periods, given its fixes in order of period. As on a node, a time with nobody is skipped."""
        (end_us, stop_us), row = window, 0
        while end_us < stop_us and (len(self.shard.presence) or row < len(fixes)):
            end_us = period_end(end_us if len(self.shard.presence) else int(fixes.time_us[row]), chain.period_us)
            following = int(fixes.time_us.searchsorted(end_us))
            arrived, row = fixes.take(slice(row, following)), following
            if len(self.shard.presence) or arrived.time_us.max() >= end_us - chain.ttl_us:
                yield self.close(chain, end_us, arrived)

    def learnt(self, chain: StepChain) -> Any:
        """The first thing that a step has learnt for later runs, which is the routine. None if there is none."""
        states = (
            (step, self.shard.local.get(spec.key), self.central.shared.get(spec.key)) for spec, step in chain.steps
        )
        return next(filter(None, (step.export([local], shared) for step, local, shared in states)), None)


def period_windows(time_indexes: Sequence[Ints], rows: int, chain: StepChain) -> list[Window]:
    """A trace's time in spans of about `rows` fixes. Every period is kept as a result, so too many are refused."""
    gaps = np.diff(np.sort(np.concatenate(time_indexes)))
    periods = int(np.minimum(gaps, chain.ttl_us).sum()) // chain.period_us
    if periods > MOST_PERIODS:
        raise InputError(
            f"--period {format_duration(chain.period_us)} makes at least {periods:,} periods, and a replay holds "
            f"{MOST_PERIODS:,}. Give a longer period, or replay in parts with --save-routine and --load-routine."
        )
    return windows(time_indexes, rows, chain.period_us)


def by_period_and_device(fixes: Fixes, period_us: int) -> Fixes:
    """Sort fixes by period, and within each nearly by device, which leaves the period little to sort.

    A plain sort is several times faster than an argsort. So each row becomes one number: its period, the first bits of
    its device, and its row number.
    """
    if not len(fixes):
        return fixes
    periods = fixes.time_us // period_us
    periods -= periods.min()
    row_bits, period_bits = len(fixes).bit_length(), int(periods.max()).bit_length()
    if row_bits + period_bits > 48:
        return fixes.take(np.argsort(periods, kind="stable"))
    keys = (periods << 62 - period_bits) + (fixes.device >> 2 + period_bits + row_bits << row_bits)
    keys += np.arange(len(fixes))
    keys.sort()
    return fixes.take(keys & (1 << row_bits) - 1)


def add_to_backdrop(backdrop: Backdrop, fixes: Fixes, period_us: int) -> None:
    """Add each device's greatest fix of each period to the report's map."""
    rows = greatest_rows(fixes, period_us)
    backdrop.add(lat=fixes.lat[rows], lon=fixes.lon[rows])
