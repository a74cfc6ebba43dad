"""A replay on this machine."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import repeat, takewhile

from dense.arrays import Ints
from dense.files.ahead import run_ahead
from dense.files.runs import BLOCK_ROWS, windows
from dense.files.trace import Progress, Trace
from dense.fixes import Fixes
from dense.replay.explain import explain_nothing
from dense.replay.periods import Closed, Fold, all_presences, labels_of
from dense.replay.settings import Request, Settings

_Clustered = tuple[int, Fixes, Ints]


class LocalReplay:
    def __init__(self, trace: Trace, fold: Fold) -> None:
        self.tally, self.names, self.fold = trace.tally, trace.names, fold
        self._trace = trace

    def choose(self, request: Request) -> Settings:
        return request.choose(self._trace.sample())

    def periods(self, settings: Settings, progress: Progress) -> Iterator[Closed]:
        """A second thread finds presence and clusters a little ahead of this one."""
        with closing(run_ahead(repeat(partial(_some, self._clustered(settings, progress))), threads=1)) as groups:
            for group in takewhile(len, groups):
                for period in group:
                    yield self.fold.close(*period, settings)

    def explain(self, settings: Settings) -> list[str]:
        return explain_nothing(self._trace.sample(), self._trace.first_job, settings)

    def close(self) -> None:
        self._trace.runs.close()

    def _clustered(self, settings: Settings, progress: Progress) -> Iterator[_Clustered]:
        for end_us, present in all_presences(self._blocks(settings, progress), settings):
            self.fold.backdrop.add(lat=present.lat, lon=present.lon)
            yield end_us, present, labels_of(present, settings)

    def _blocks(self, settings: Settings, progress: Progress) -> Iterator[tuple[tuple[int, int], Fixes]]:
        spans = windows(self._trace.runs.marks, BLOCK_ROWS, settings.period_us)
        for index, window in enumerate(spans):
            progress(index / len(spans))
            yield window, self._trace.runs.between(*window, settings.period_us)


def _some(periods: Iterator[_Clustered]) -> list[_Clustered]:
    """Enough periods to be worth handing between threads."""
    group, rows = [], 0
    while rows < BLOCK_ROWS // 2 and (period := next(periods, None)):
        group.append(period)
        rows += len(period[1]) + 1000
    return group
