"""The threshold for a surge, set from the scores that the same stream has reached by chance.

Scores are not true standard deviations: they run higher in a large or restless fleet than in a small or calm one.
The history shows which score is reached 40 times a day, and the threshold stands a fixed step above it. Peaks above
the threshold are left out, so a busy week of real events does not blunt the next.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from dense.core.arrays import Floats
from dense.core.codec import storable
from dense.events.routine.surges import SUSTAINED

_LEVELS = np.arange(24, 200) / 10
_COMMON_PER_DAY = 40
_STEP = 1.38
_STEP_PER_DOUBLING = 0.91
_MEMORY_DAYS = 4


@storable("events.Calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    rises: Floats = field(default_factory=lambda: np.zeros(len(_LEVELS)))  # how often a peak rose past each level
    days: float = 0.0  # over which they were counted; both fade

    @property
    def common(self) -> float:
        """The score that peaks rise past 40 times a day."""
        passed = np.flatnonzero(self.rises > _COMMON_PER_DAY * self.days)
        if not len(passed):
            return float(_LEVELS[0])
        top = slice(passed[-1], passed[-1] + 2)
        return float(np.interp(-_COMMON_PER_DAY * self.days, -self.rises[top], _LEVELS[top]))

    def levels(self, sensitivity: float) -> tuple[float, float]:
        """The threshold, and the lowest score that the coordinator needs to hear of."""
        common = self.common
        threshold = common * _STEP * _STEP_PER_DOUBLING ** math.log2(sensitivity)
        return round(threshold, 3), round(SUSTAINED * min(threshold, common * _STEP), 3)

    def after(self, *, previous: Floats, score: Floats, days: float) -> "Calibration":
        """Count a period's peaks, each with its block's previous score."""
        chance = (score < self.common * _STEP) & (previous < score)
        was_below, is_below = (np.searchsorted(np.sort(ends[chance]), _LEVELS) for ends in (previous, score))
        kept = _MEMORY_DAYS / (_MEMORY_DAYS + days)
        return Calibration(self.rises * kept + (was_below - is_below), self.days * kept + days)
