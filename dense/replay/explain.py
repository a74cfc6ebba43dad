"""Why a replay found nothing, and what to try."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dense.core.calendar import local_time
from dense.core.fixes import Fixes
from dense.core.units import EARTH_RADIUS_M, Radius, format_duration
from dense.period import StepChain
from dense.presence.latest import period_end
from dense.replay.periods import ReplayState, by_period_and_device
from dense.replay.settings import DetectSettings
from dense.traces.jobs import JobResult
from dense.tuning.trace_stats import by_time, reporting_gaps, rough_duration, search_space

_MOST_ROWS = 400_000  # positions examined
_MOST_PAIRS = 10**7  # of a probe and a neighbour, in one period


@dataclass(frozen=True)
class _Spot:
    devices: int
    end_us: int
    lat: float
    lon: float


def explain_nothing(sample: Fixes, first_job: Callable[[], JobResult], settings: DetectSettings) -> list[str]:
    """Sentences on the usual gap between fixes, the densest spot, and settings that would find something.

    `sample` may have lost its lesser fixes, so gaps are measured on what `first_job` reads, where that has any.
    """
    eps, min_points = settings.eps, settings.min_points
    gap_us, ttl = _usual_gap_us(first_job().fixes) or _usual_gap_us(sample), format_duration(settings.ttl_us)
    online, spot, needed = _survey(sample, settings)
    points = bool(sample.points.all())
    noun = "points" if points else "devices"
    found = [f"Nothing was found: a cluster needs {min_points} {noun} within {eps} of one of them."]
    options = []
    if points:
        gap_us = None
        found.append(f"A point counts for {ttl}.")
    elif gap_us is None:
        found.append("No device reports twice, so there is no usual gap between fixes. Check the id column.")
    else:
        found.append(f"The usual gap between a device's fixes is {rough_duration(gap_us)}, and a fix counts for {ttl}.")
    wanted_us = max(2 * (gap_us or 0), settings.period_us)
    if settings.ttl_us < wanted_us:
        options.append(f"--ttl {rough_duration(wanted_us)}")
    found.append(f"The most {noun} present at once were {online:,}.")
    if len(poor := sample.accuracy[sample.inaccurate(eps.reach_m)]):
        found.append(
            f"Of the fixes examined, {len(poor) / len(sample):.0%} can join no cluster at this eps: "
            f"their stated accuracy is usually {Radius(float(f'{np.median(poor):.2g}'))}."
        )
        options.append("fixes with a better accuracy")
    if spot:
        when = f"{local_time(spot.end_us, settings.options.tz)} {settings.options.tz}"
        found.append(
            f"The densest spot seen had {spot.devices} within {eps}, at {spot.lat:.5f}, {spot.lon:.5f} on {when}."
        )
        if spot.devices > 1:
            options.append(f"--min-points {spot.devices}")
    if needed < math.inf:
        step = 10 ** (math.floor(math.log10(needed)) - 1)
        options.append(f"--eps {Radius(math.ceil(needed / step + 1e-6) * step, eps.flat)}")
    if not settings.chosen.keys() & {"eps", "min_points"}:
        options.append("leaving --eps and --min-points out, to have them chosen from the data")
    found.append(f"Try {', or '.join(options)}." if options else f"Check that the trace has several {noun} at a time.")
    return found


def _usual_gap_us(fixes: Fixes) -> int | None:
    found = reporting_gaps(by_time(fixes))
    return found.usual_us if found else None


def _survey(fixes: Fixes, settings: DetectSettings) -> tuple[int, _Spot | None, float]:
    """The most devices present, the densest spot, and the least radius that would make a core."""
    from scipy.spatial import KDTree

    eps, min_points = settings.eps, settings.min_points
    first_us, stop_us = period_end(fixes.time_us[[0, -1]], settings.period_us).tolist()
    window, fixes = (first_us - settings.period_us, stop_us), by_period_and_device(fixes, settings.period_us)

    def snapshots() -> Iterator[tuple[int, Fixes]]:
        periods = ReplayState().close_window(StepChain(settings.period_us, settings.ttl_us, []), window, fixes)
        return ((closed.end_us, closed.present) for closed in periods if len(closed.present))

    online = [len(present) for _, present in snapshots()]
    stride = 1 + sum(devices + 100 for devices in online) // _MOST_ROWS
    spot, needed = None, math.inf
    for index, (end_us, everyone) in enumerate(snapshots()):
        if index % stride == 0 and len(present := everyone.accurate(eps.reach_m)):
            points, reach = search_space(present, eps)
            tree = KDTree(points, balanced_tree=False)
            step = 1 + len(points) * min(min_points, len(points)) // _MOST_PAIRS
            probes = points[tree.indices[::step]]  # in the tree's order, so that each search is near the last
            near = tree.query_ball_point(probes, reach, return_length=True)
            if spot is None or near.max() > spot.devices:
                row = tree.query(probes[near.argmax()])[1]
                spot = _Spot(int(near.max()), end_us, present.lat[row], present.lon[row])
            if len(points) >= min_points:
                needed = min(needed, tree.query(probes, [min_points], distance_upper_bound=needed)[0].min())
    if not eps.flat and needed < math.inf:
        needed = 2 * EARTH_RADIUS_M * math.asin(min(1, needed / 2))
    return max(online, default=0), spot, max(needed, eps.value)
