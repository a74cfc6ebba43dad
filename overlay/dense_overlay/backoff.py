"""Pauses between the tries of something that keeps failing."""

from dataclasses import dataclass, field
from random import Random


@dataclass
class Backoff:
    """Each pause is twice the last, up to a limit, less a random part so that many callers do not retry in step."""

    first_s: float
    longest_s: float
    random: Random = field(default_factory=Random)
    failures: int = 0  # in a row

    def next_pause_s(self) -> float:
        """Count a failure, and return how long to wait before the next try."""
        pause_s = min(self.first_s * 2.0 ** min(self.failures, 32), self.longest_s)
        self.failures += 1
        return pause_s * self.random.uniform(0.5, 1)

    def reset(self) -> None:
        self.failures = 0
