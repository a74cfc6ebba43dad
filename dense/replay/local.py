"""A replay on this machine."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from dense.core.fixes import Fixes
from dense.replay.explain import explain_nothing
from dense.replay.periods import (
    ClosedPeriod,
    ReplayState,
    Window,
    by_period_and_device,
    labels_of,
    period_windows,
    presences,
)
from dense.replay.settings import DetectOptions, DetectSettings
from dense.traces.jobs import run_ahead
from dense.traces.runs import BLOCK_ROWS
from dense.traces.trace import Progress, Trace


class LocalReplay:
    def __init__(self, trace: Trace, fold: ReplayState) -> None:
        self.stats, self.names, self.fold = trace.stats, trace.ids, fold
        self._trace = trace

    def choose(self, request: DetectOptions) -> DetectSettings:
        return request.choose(self._trace.sample(), self.stats.accepted)

    def periods(self, settings: DetectSettings, progress: Progress) -> Iterator[ClosedPeriod]:
        """A second thread prepares the blocks. Giving it the periods' short steps too gains nothing under the GIL."""
        spans = period_windows(self._trace.runs.time_indexes, BLOCK_ROWS, settings)
        jobs = (partial(self._block, window, settings.period_us) for window in spans)
        with closing(run_ahead(jobs, threads=1)) as blocks:
            for index, (window, fixes) in enumerate(zip(spans, blocks, strict=True)):
                progress(index / len(spans))
                for end_us, present in presences(self.fold.presence_at(window[0]), fixes, window, settings):
                    yield self.fold.close(end_us, present, labels_of(present, settings), settings)

    def explain(self, settings: DetectSettings) -> list[str]:
        return explain_nothing(self._trace.sample(), self._trace.first_job, settings)

    def close(self) -> None:
        self._trace.runs.close()

    def _block(self, window: Window, period_us: int) -> Fixes:
        fixes = self._trace.runs.between(*window, period_us)
        self.fold.backdrop.add(lat=fixes.lat, lon=fixes.lon)
        return by_period_and_device(fixes, period_us)
