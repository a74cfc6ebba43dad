"""Running measurements: what a reading costs, how long it takes, and how fast requests may go out."""

import math
from dataclasses import dataclass, field

_BINS_PER_DOUBLING = 4


@dataclass
class Cost:
    """A mean that follows a sharp change at once: being late to a rise costs deadlines, and to a fall, readings."""

    value: float | None = None

    def observe(self, sample: float) -> None:
        if self.value is None:
            self.value = sample
        else:
            gain = 0.7 if sample > 4 * self.value else 0.5 if sample < self.value / 4 else 0.2
            self.value += (sample - self.value) * gain


@dataclass
class TokenBucket:
    """Tokens that accrue at a rate, up to a limit. The balance may go below zero."""

    tokens: float = 0.0
    filled_at: float | None = None

    def fill(self, now: float, *, rate: float, limit: float) -> float:
        self.tokens = limit if self.filled_at is None else min(limit, self.tokens + rate * (now - self.filled_at))
        self.filled_at = now
        return self.tokens


@dataclass
class Latencies:
    """Counts by bin. A quantile is its bin's upper edge, so it errs high by less than a fifth."""

    bins: dict[int, float] = field(default_factory=dict)

    def add(self, seconds: float) -> None:
        edge = math.ceil(math.log2(max(seconds, 1e-4)) * _BINS_PER_DOUBLING)
        self.bins[edge] = self.bins.get(edge, 0.0) + 1

    def absorb(self, bins: dict[int, float]) -> None:
        for edge, count in bins.items():
            self.bins[edge] = self.bins.get(edge, 0.0) + count

    def fade(self, factor: float) -> None:
        self.bins = {edge: count * factor for edge, count in self.bins.items() if count * factor > 0.01}

    def quantile(self, share: float) -> float | None:
        left = share * sum(self.bins.values())
        for edge in sorted(self.bins):
            left -= self.bins[edge]
            if left <= 1e-9:
                return float(2 ** (edge / _BINS_PER_DOUBLING))
        return None
