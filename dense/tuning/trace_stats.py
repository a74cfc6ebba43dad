"""What a trace looks like: how often its devices report, and where they stand at a few moments.

Nothing here depends on the order of the fixes or on the devices' keys.
"""

from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Floats, Ints, distinct
from dense.core.fixes import Fixes
from dense.core.sphere import chord, unit_vectors
from dense.core.units import DAY_US, Radius, format_duration
from dense.presence.latest import greatest_rows, period_end

_MOMENTS = 24
_MOST_POSITIONS = 500_000  # in all snapshots together, unless one alone holds more
_STEPS_PER_DOUBLING = 64
_LONG_GAP_US = 31 * DAY_US


@dataclass(frozen=True)
class ReportingGaps:
    """Gaps between a device's fixes. Each device has one vote, so a few that report every second do not decide."""

    usual_us: int  # the median
    slow_us: int  # nine in ten gaps are no longer


def by_time(fixes: Fixes) -> Fixes:
    return fixes.take(np.argsort(fixes.time_us)) if (fixes.time_us[1:] < fixes.time_us[:-1]).any() else fixes


def span_us(fixes: Fixes) -> int:
    """Measure how long sorted fixes last, leaving out the odd one with a wild date."""
    if not len(fixes):
        return 0
    outliers = (len(fixes) + 95) // 100
    return int(fixes.time_us[-1 - outliers] - fixes.time_us[outliers])


def reporting_gaps(fixes: Fixes) -> ReportingGaps | None:
    """Measure the gaps in sorted fixes, except those to wild dates. None if no device reports at two times."""
    number = np.searchsorted(distinct(fixes.device), fixes.device)
    by_device = np.sort(number << 32 | np.arange(len(fixes)))
    number, gaps = by_device >> 32, np.diff(fixes.time_us[by_device & 0xFFFFFFFF])
    real = (number[1:] == number[:-1]) & (gaps > 0) & (gaps <= max(10 * span_us(fixes), _LONG_GAP_US))
    number, gaps = number[1:][real], gaps[real]
    if not len(gaps):
        return None
    steps = (np.log2(gaps) * _STEPS_PER_DOUBLING).astype(np.int64)
    votes = np.bincount(steps, weights=2**24 // np.bincount(number)[number]).cumsum()  # whole numbers add exactly
    usual, slow = (int(gaps[steps == step].min()) for step in np.searchsorted(votes, votes[-1] * np.array([0.5, 0.9])))
    return ReportingGaps(usual, slow)


def rough_duration(us: int) -> str:
    """Format a duration, rounded as one would say it."""
    unit = next((ms * 1000 for ms in (86_400_000, 3_600_000, 60_000, 1000, 100) if us >= 2000 * ms), 1000)
    return format_duration(max(1, round(us / unit)) * unit)


def sample_period_ends(fixes: Fixes, period_us: int) -> Ints:
    """Pick the ends of a few periods, spread as the sorted fixes are, so that they fall where the fleet is out."""
    rows = ((np.arange(_MOMENTS) + 0.5) * len(fixes) / _MOMENTS).astype(np.int64)
    return np.unique(period_end(fixes.time_us[rows], period_us))


def snapshots(fixes: Fixes, ends_us: Ints, ttl_us: int) -> list[Fixes]:
    """Find who is present at each of these moments. A huge fleet is seen at fewer of them."""
    taken: list[Fixes] = []
    for end_us in ends_us[np.argsort(np.arange(len(ends_us)) * 0.618 % 1)]:  # any first few are well spread
        recent = fixes.take(slice(*np.searchsorted(fixes.time_us, [end_us - ttl_us, end_us])))
        taken.append(recent.take(greatest_rows(recent)))
        if sum(map(len, taken)) > _MOST_POSITIONS:
            break
    return taken


def search_space(fixes: Fixes, eps: Radius) -> tuple[Floats, float]:
    """Give the positions as points for a k-d tree, and the straight distance between them that `eps` stands for."""
    if eps.flat:
        return np.column_stack([fixes.lat, fixes.lon]), eps.value
    return unit_vectors(lat=fixes.lat, lon=fixes.lon), chord(eps.value)
