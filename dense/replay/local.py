"""A replay on this machine."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import TypeVar

from dense.core.fixes import Fixes
from dense.core.units import MINUTE_US
from dense.period import StepChain
from dense.replay.base import Replay
from dense.replay.periods import (
    ClosedPeriod,
    Window,
    add_to_backdrop,
    by_period_and_device,
    period_windows,
)
from dense.traces.run_ahead import run_ahead
from dense.traces.runs import BLOCK_ROWS
from dense.traces.trace import Progress, Trace

T = TypeVar("T")


class LocalReplay(Replay):
    """A replay of a trace that has been read here."""

    def __init__(self, trace: Trace) -> None:
        first_us, last_us = trace.span_us
        self.stats, self.ids, self.first_job = trace.stats, trace.ids, trace.first_job
        self.span_us, self._trace = last_us - first_us, trace
        self.rewind()

    def inspect(self, function: Callable[[Fixes], T]) -> T:
        return function(self._trace.sample())

    def periods(
        self, chain: StepChain, keep: Callable[[ClosedPeriod], T], progress: Progress
    ) -> Generator[T, None, None]:
        # A second thread prepares the fixes. Under the GIL, it could do no more.
        spans = period_windows(self._trace.runs.time_indexes, BLOCK_ROWS, chain)
        with closing(run_ahead((partial(self._block, window, chain) for window in spans), threads=1)) as blocks:
            for index, (window, fixes) in enumerate(zip(spans, blocks, strict=True)):
                progress(index / len(spans))
                for closed in self.state.close_window(chain, window, fixes):
                    if chain.filters:  # the map must not show what they drop
                        self.backdrop.add(lat=closed.present.lat, lon=closed.present.lon)
                    yield keep(closed)

    def close(self) -> None:
        self._trace.runs.close()

    def _block(self, window: Window, chain: StepChain) -> Fixes:
        shed = self._trace.slot_us == chain.slot_us <= MINUTE_US  # so shedding again would find next to nothing
        fixes = self._trace.runs.unsorted(*window, 0 if shed else chain.slot_us)
        if chain.clusters and not chain.filters:
            add_to_backdrop(self.backdrop, fixes, chain.period_us)
        return by_period_and_device(fixes, chain.period_us)
