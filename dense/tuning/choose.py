"""Quick choices for the settings that a user left out, each with its reason.

Time comes first, since `period` and `ttl` decide who is present. Then `min_points` follows from the size of the fleet,
and `eps` from how closely its devices usually stand.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from dense.core.arrays import Floats, Ints
from dense.core.errors import InputError
from dense.core.fixes import ACCURACY_PER_EPS, Fixes
from dense.core.sphere import unit_vectors
from dense.core.units import DAY_US, EARTH_RADIUS_M, MINUTE_US, SECOND_US, Radius, format_duration
from dense.events.routine.fleet import HISTORY_US
from dense.tuning import trace_stats
from dense.tuning.points import WIDEST_EPS_M, wanted_period_us, wanted_ttl_us

DURATIONS_US = [
    *(seconds * SECOND_US for seconds in (1, 2, 5, 10, 15, 20, 30)),
    *(minutes * MINUTE_US for minutes in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(hours * 60 * MINUTE_US for hours in (1, 2, 3, 6, 12, 24, 48, 168)),
]
RADII_M = [step * 10**power for power in range(6) for step in (10, 15, 20, 30, 40, 50, 75)]  # GPS blurs under 10 m
COUNTS = [2, 3, 4, 5, 6, 8, *(step * 10**power for power in range(5) for step in (10, 15, 20, 30, 50, 75))]

_PROBES = 1000  # devices of a snapshot round which its spacing is measured
_PERIODS = 200  # enough to follow an event through a short trace
_LONG_PERIOD_US = 10 * MINUTE_US  # short enough to follow one through a long trace
_TRUSTED_EPS_M = 50  # before eps is known, fixes that are accurate enough for this are taken to show where devices are
_CONTRAST = 4  # how many times denser a core stands than the usual device
_ROUTINE_CONTRAST = 2  # suffices once a routine hides the everyday clusters, and a wider eps sees looser gatherings


@dataclass(frozen=True)
class ChosenSettings:
    """The four settings, whether given or chosen, and the reasons for those that were chosen."""

    eps: Radius
    min_points: int
    period_us: int
    ttl_us: int
    reasons: dict[str, str]  # a sentence for each of "period", "ttl", "min_points" and "eps" that was chosen


def choose(
    fixes: Fixes,
    *,
    eps: Radius | None = None,
    min_points: int | None = None,
    period_us: int | None = None,
    ttl_us: int | None = None,
    total: int = 0,
) -> ChosenSettings:
    """Fill in the settings that are None.

    `fixes` are all those of a stretch of time, in any order. `total` counts the whole trace's, if that is longer. Fixes
    that are too inaccurate for `eps` have no say.
    """
    if not len(fixes):
        raise InputError("There are no fixes to choose settings from. Give --eps, --min-points, --period and --ttl.")

    def choose_from(used: Fixes, eps: Radius | None) -> ChosenSettings:
        return _choose(used, eps, min_points, period_us, ttl_us, max(total, len(fixes)) * len(used) // len(fixes))

    trusted = fixes.accurate(_TRUSTED_EPS_M if eps is None else eps.reach_m)
    if not len(trusted):
        made = choose_from(fixes, eps or Radius(100))
        why = "Chose --eps 100m: no fix has an accuracy of 100m or better, so the data cannot tell."
        return made if eps else replace(made, reasons=made.reasons | {"eps": why})
    made = choose_from(trusted, eps)
    if eps is None and len(wider := fixes.accurate(made.eps.reach_m)) > len(trusted):
        again = choose_from(wider, None)
        return made if wider.inaccurate(again.eps.reach_m).any() else again
    return made


def _choose(
    fixes: Fixes, eps: Radius | None, min_points: int | None, period_us: int | None, ttl_us: int | None, total: int
) -> ChosenSettings:
    fixes, reasons = trace_stats.by_time(fixes), {}
    span_us = trace_stats.span_us(fixes) * total // len(fixes)
    of_points = bool(fixes.points.all())
    gaps = trace_stats.reporting_gaps(fixes) if (period_us is None or ttl_us is None) and not of_points else None
    if period_us is None:
        period_us, why = _rounded(*wanted_period_us(span_us, total)) if of_points else _period_us(gaps, span_us)
        if ttl_us is not None and ttl_us < period_us:
            period_us, why = ttl_us, "a period longer than --ttl would miss fixes"
        reasons["period"] = f"Chose --period {format_duration(period_us)}: {why}."
    if ttl_us is None:
        ttl_us, why = _rounded(*wanted_ttl_us(span_us, period_us)) if of_points else _ttl_us(gaps, period_us)
        ttl_us = max(ttl_us, period_us)
        reasons["ttl"] = f"Chose --ttl {format_duration(ttl_us)}: {why}."
    if eps is None or min_points is None:
        snapshots = trace_stats.snapshots(fixes, trace_stats.sample_period_ends(fixes, period_us), ttl_us)
    if min_points is None:
        min_points, why = _min_points(snapshots, eps)
        reasons["min_points"] = f"Chose --min-points {min_points}: {why}."
    if eps is None:
        eps, why = _eps(snapshots, min_points, _ROUTINE_CONTRAST if span_us > HISTORY_US + DAY_US else _CONTRAST)
        if of_points and eps.value > WIDEST_EPS_M:
            eps, why = Radius(WIDEST_EPS_M), "the points are sparse, but those further apart are hardly one gathering"
        if np.mean(fixes.inaccurate(eps.value)) > 0.1:
            accuracy_m = float(np.quantile(np.nan_to_num(fixes.accuracy), 0.9, method="higher"))
            eps = Radius(next((metres for metres in RADII_M if metres * ACCURACY_PER_EPS >= accuracy_m), RADII_M[-1]))
            why = f"nine in ten fixes are accurate to {Radius(math.ceil(accuracy_m))}, which is too poor for less"
        reasons["eps"] = f"Chose --eps {eps}: {why}."
    return ChosenSettings(eps, min_points, period_us, ttl_us, reasons)


def _rounded(duration_us: float, why: str) -> tuple[int, str]:
    return _nearest(DURATIONS_US, duration_us), why


def _period_us(gaps: trace_stats.ReportingGaps | None, span_us: int) -> tuple[int, str]:
    if gaps is None:
        period_us, why = _nearest(DURATIONS_US, max(span_us / 20, _LONG_PERIOD_US)), "no device reports twice"
    else:
        period_us = _nearest(DURATIONS_US, max(gaps.usual_us, min(span_us / _PERIODS, _LONG_PERIOD_US)))
        why = f"a device usually reports every {trace_stats.rough_duration(gaps.usual_us)}"
        if period_us > 2 * gaps.usual_us:
            why += ", but a trace this long does not need so fine a step"
    return period_us, why


def _ttl_us(gaps: trace_stats.ReportingGaps | None, period_us: int) -> tuple[int, str]:
    ttl_us = _nearest(DURATIONS_US, 2 * gaps.slow_us) if gaps else 0
    if gaps is None or ttl_us < period_us:
        return period_us, "one period, so that every device that reports is seen, and none lingers"
    return ttl_us, (
        f"nine in ten gaps between fixes are within {trace_stats.rough_duration(gaps.slow_us)}, "
        "so a device may miss a report, but does not linger once it is off"
    )


def _min_points(snapshots: Sequence[Fixes], eps: Radius | None) -> tuple[int, str]:
    """Choose `min_points`. It grows slowly with the fleet, whose devices meet by chance more often as it grows."""
    online, noun = int(np.median([len(snapshot) for snapshot in snapshots])), _noun(snapshots)
    least = _nearest(COUNTS, min(math.sqrt(online), max(5, 1.7 * online**0.25)))
    if eps is not None and online:
        counts = np.concatenate([_neighbour_counts(snapshot, eps) for snapshot in snapshots])
        usual, high = np.quantile(counts, [0.5, 0.95])
        wanted = _nearest(COUNTS, min(_CONTRAST * (usual - 1), high / 2))
        if wanted > least:
            return wanted, f"a typical {noun} has {usual:,.0f} within {eps}, and the most crowded have {high:,.0f}"
    return least, f"about {online:,} {noun}{' is' if online == 1 else 's are'} present at a time"


def _eps(snapshots: Sequence[Fixes], min_points: int, contrast: int) -> tuple[Radius, str]:
    """Choose a radius at which a core is `contrast` times denser than the usual device, unless that is in a crowd."""
    group, noun = max(min_points, 2), _noun(snapshots)
    distances = [_core_distances_m(snapshot, group) for snapshot in snapshots if len(snapshot) >= group]
    if not distances:
        return Radius(100), f"{group} {noun}s were never seen present together, so the data cannot tell"
    usual_m = float(np.median(np.concatenate(distances)))
    fact = f"a typical {noun} has {group} within {Radius(float(f'{usual_m:.2g}'))}"
    if _all_in_even_crowds(distances, usual_m, group):
        return Radius(_nearest(RADII_M, 2.5 * usual_m)), f"{fact} and stands in a crowd, which this keeps whole"
    eps_m = _nearest(RADII_M, usual_m / math.sqrt(contrast))
    if eps_m >= usual_m:
        return Radius(eps_m), f"{fact}, and GPS cannot tell much finer distances"
    return Radius(eps_m), f"{fact}, so a cluster is about {(usual_m / eps_m) ** 2:.0f} times as dense as usual"


def _noun(snapshots: Sequence[Fixes]) -> str:
    return "point" if any(snapshot.points.any() for snapshot in snapshots) else "device"


def _all_in_even_crowds(distances: Sequence[Floats], usual_m: float, group: int) -> bool:
    """Whether density falls off sharply beyond the usual device, and nowhere rises far above it."""
    pooled = np.concatenate(distances)
    fringe = np.mean((pooled > 2.5 * usual_m) & (pooled < 5 * usual_m))
    return bool(fringe < 0.06 and all(np.count_nonzero(each < usual_m / 3) < group for each in distances))


def _nearest(candidates: Sequence[int], value: float) -> int:
    """Pick the candidate that is nearest to the value by ratio."""
    return min(candidates, key=lambda candidate: abs(math.log(candidate / max(value, 1))))


def _core_distances_m(snapshot: Fixes, min_points: int) -> Floats:
    """Measure the least radius at which each probe is a core. The snapshot holds at least `min_points`."""
    tree, probes = _index(snapshot, unit_vectors(lat=snapshot.lat, lon=snapshot.lon), min_points)
    chords: Floats = tree.query(probes, [min_points])[0][:, 0]
    return 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(chords / 2, 1))


def _neighbour_counts(snapshot: Fixes, eps: Radius) -> Ints:
    """Count each probe's neighbours, itself included."""
    points, reach = trace_stats.search_space(snapshot, eps)
    tree, probes = _index(snapshot, points, len(points) // 20)
    counts: Ints = tree.query_ball_point(probes, reach, return_length=True)
    return counts


def _index(snapshot: Fixes, points: Floats, cost: int) -> tuple[KDTree, Floats]:
    """Build a tree, and pick the probes: an even sample from south to north, smaller if each query is costly."""
    probes = max(_PROBES * 100 // max(cost, 100), 50)
    northwards = np.lexsort((snapshot.lon, snapshot.lat))
    return KDTree(points, balanced_tree=False), points[northwards[:: 1 + len(points) // probes]]
