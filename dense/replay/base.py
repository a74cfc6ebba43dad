"""What a replay on this machine and one on Dask have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import TypeVar

from dense.core.fixes import Fixes
from dense.period import StepChain
from dense.replay.periods import ClosedPeriod, ReplayState
from dense.results.report.backdrop import Backdrop
from dense.traces.ids import DeviceIds
from dense.traces.jobs import JobResult
from dense.traces.read_stats import ReadStats
from dense.traces.trace import Progress

T = TypeVar("T")


class Replay(ABC):
    """A trace that has been read, and the state of the replay that runs over it."""

    stats: ReadStats
    ids: DeviceIds
    span_us: int  # from the first fix to the last
    first_job: Callable[[], JobResult]  # reads the first few megabytes again, keeping every fix

    def rewind(self) -> None:
        """Go back to before the first period."""
        self.state, self.backdrop = ReplayState(), Backdrop()

    @abstractmethod
    def inspect(self, function: Callable[[Fixes], T]) -> T:
        """Call a function with a sample of the fixes, where they are held."""

    @abstractmethod
    def periods(
        self, chain: StepChain, keep: Callable[[ClosedPeriod], T], progress: Progress
    ) -> Generator[T, None, None]:
        """Close the periods in order, and yield what `keep` takes from each."""

    @abstractmethod
    def close(self) -> None:
        """Release the fixes."""
