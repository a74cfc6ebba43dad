"""How the clusters change as one setting varies and the others stay as chosen."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dense.clustering.dbscan import cluster
from dense.core.fixes import Fixes
from dense.core.units import METRES_PER_DEGREE, Radius, format_duration
from dense.tuning import survey
from dense.tuning.choose import COUNTS, DURATIONS_US, RADII_M, ChosenSettings


@dataclass(frozen=True)
class Trial:
    """One value of a setting, and what it gives, averaged over a few periods."""

    value: float  # in any unit that orders the trials
    spelt: str  # as users type it
    chosen: bool
    present: float
    clusters: float
    clustered: float  # the share of devices that are in a cluster
    largest: float  # the share that are in the largest


def sweep(fixes: Fixes, choice: ChosenSettings) -> dict[str, list[Trial]]:
    """Trials round the choice, for each of the options `eps`, `min-points` and `ttl`."""
    fixes = survey.stretch(fixes)
    ends_us = survey.moments(fixes, choice.period_us)
    crowds = survey.snapshots(fixes, ends_us, choice.ttl_us)
    eps, min_points, ttl_us = choice.eps, choice.min_points, choice.ttl_us
    lengths = [float(f"{metres / METRES_PER_DEGREE:.1g}") for metres in RADII_M] if eps.flat else RADII_M
    radii = [Radius(length, eps.flat) for length in _around(lengths, eps.value, 6)]
    return {
        "eps": [Trial(each.value, str(each), each == eps, *_measure(crowds, each, min_points)) for each in radii],
        "min-points": [
            Trial(count, str(count), count == min_points, *_measure(crowds, eps, int(count)))
            for count in _around(COUNTS, min_points, 5)
        ],
        "ttl": [
            Trial(
                us,
                format_duration(int(us)),
                us == ttl_us,
                *_measure(survey.snapshots(fixes, ends_us, int(us)), eps, min_points),
            )
            for us in _around(DURATIONS_US, ttl_us, 4)
        ],
    }


def _around(ladder: Sequence[float], value: float, rungs: int) -> list[float]:
    """The value, and a few rungs on either side."""
    values = sorted({*ladder, value})
    at = bisect_left(values, value)
    return values[max(at - rungs, 0) : at + rungs + 1]


def _measure(crowds: Sequence[Fixes], eps: Radius, min_points: int) -> tuple[float, float, float, float]:
    clusters = clustered = largest = 0
    for crowd in crowds:
        sizes = np.bincount(cluster(lat=crowd.lat, lon=crowd.lon, eps=eps, min_points=min_points) + 1)[1:]
        clusters, clustered, largest = clusters + len(sizes), clustered + sizes.sum(), largest + sizes.max(initial=0)
    present = sum(map(len, crowds))
    return present / len(crowds), clusters / len(crowds), clustered / max(present, 1), largest / max(present, 1)
