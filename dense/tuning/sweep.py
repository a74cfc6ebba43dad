"""How the clusters change as one setting varies and the others stay as chosen."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dense.clustering.dbscan import cluster
from dense.core.fixes import Fixes
from dense.core.units import METRES_PER_DEGREE, Radius, format_duration
from dense.tuning import trace_stats
from dense.tuning.choose import COUNTS, DURATIONS_US, RADII_M, ChosenSettings


@dataclass(frozen=True)
class SweepPoint:
    """One value of a setting, and what it gives, averaged over a few periods."""

    value: float  # in any unit that orders the trials
    text: str  # as users type it
    chosen: bool
    present: float
    clusters: float
    clustered: float  # the share of devices that are in a cluster
    largest: float  # the share that are in the largest


def sweep(fixes: Fixes, choice: ChosenSettings) -> dict[str, list[SweepPoint]]:
    """Trials round the choice, for each of the options `eps`, `min-points` and `ttl`."""
    fixes = trace_stats.sorted_sample(fixes)
    ends_us = trace_stats.sample_period_ends(fixes, choice.period_us)
    snapshots_for = partial(trace_stats.snapshots, fixes, ends_us)
    snapshots = snapshots_for(choice.ttl_us)
    eps, min_points, ttl_us = choice.eps, choice.min_points, choice.ttl_us
    lengths = [float(f"{metres / METRES_PER_DEGREE:.1g}") for metres in RADII_M] if eps.flat else RADII_M
    radii = [Radius(length, eps.flat) for length in _around(lengths, eps.value, 6)]
    return {
        "eps": [SweepPoint(r.value, str(r), r == eps, *_measure(snapshots, r, min_points)) for r in radii],
        "min-points": [
            SweepPoint(count, str(count), count == min_points, *_measure(snapshots, eps, int(count)))
            for count in _around(COUNTS, min_points, 5)
        ],
        "ttl": [
            SweepPoint(us, format_duration(int(us)), us == ttl_us, *_measure(snapshots_for(int(us)), eps, min_points))
            for us in _around(DURATIONS_US, ttl_us, 4)
        ],
    }


def _around(candidates: Sequence[float], value: float, count: int) -> list[float]:
    """The value, and a few rungs on either side."""
    values = sorted({*candidates, value})
    at = bisect_left(values, value)
    return values[max(at - count, 0) : at + count + 1]


def _measure(snapshots: Sequence[Fixes], eps: Radius, min_points: int) -> tuple[float, float, float, float]:
    clusters = clustered = largest = 0
    for snapshot in snapshots:
        sizes = np.bincount(cluster(lat=snapshot.lat, lon=snapshot.lon, eps=eps, min_points=min_points) + 1)[1:]
        clusters, clustered, largest = clusters + len(sizes), clustered + sizes.sum(), largest + sizes.max(initial=0)
    present = sum(map(len, snapshots))
    return present / len(snapshots), clusters / len(snapshots), clustered / max(present, 1), largest / max(present, 1)
