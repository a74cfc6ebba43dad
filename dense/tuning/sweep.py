"""Measuring and plotting how the clusters change as one setting varies and the others stay as chosen."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dense.clustering.dbscan import cluster
from dense.core.fixes import Fixes
from dense.core.units import METRES_PER_DEGREE, Radius, format_duration
from dense.tuning import trace_stats
from dense.tuning.choose import COUNTS, DURATIONS_US, RADII_M, ChosenSettings

_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#009e73", "#666666"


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
    """Cluster with values round the chosen one, for each of the options `eps`, `min-points` and `ttl`."""
    fixes = trace_stats.by_time(fixes)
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
    """List the value, and `count` candidates on either side of it."""
    values = sorted({*candidates, value})
    at = bisect_left(values, value)
    return values[max(at - count, 0) : at + count + 1]


def _measure(snapshots: Sequence[Fixes], eps: Radius, min_points: int) -> tuple[float, float, float, float]:
    clusters = clustered = largest = 0
    for snapshot in (everyone.accurate(eps.reach_m) for everyone in snapshots):
        sizes = np.bincount(cluster(lat=snapshot.lat, lon=snapshot.lon, eps=eps, min_points=min_points) + 1)[1:]
        clusters += len(sizes)
        clustered += int(sizes.sum())
        largest += int(sizes.max(initial=0))
    present = sum(map(len, snapshots))
    return present / len(snapshots), clusters / len(snapshots), clustered / max(present, 1), largest / max(present, 1)


def draw(sweeps: Mapping[str, Sequence[SweepPoint]], title: str) -> bytes:
    """Plot the sweeps as a PNG with a column per setting: clusters above, and the devices in them below."""
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    figure.suptitle(title)
    rows = figure.subplots(2, len(sweeps), sharex="col", sharey="row")
    for (option, points), upper, lower in zip(sweeps.items(), *rows, strict=True):
        _draw_sweep(option, points, upper, lower)
    rows[0, 0].set(ylabel="Clusters per period", ylim=(0, None))
    rows[1, 0].set(ylabel="Share of the devices", ylim=(0, 1.02))
    rows[1, 0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*rows[1, -1].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.align_xlabels()
    picture = BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def _draw_sweep(option: str, points: Sequence[SweepPoint], upper: Axes, lower: Axes) -> None:
    values = [point.value for point in points]
    upper.plot(values, [point.clusters for point in points], "o-", color="black")
    lower.plot(values, [point.clustered for point in points], "o-", color=_BLUE, label="In a cluster")
    lower.plot(values, [point.largest for point in points], "s-", color=_ORANGE, label="In the largest cluster")
    if option == "ttl":
        present = [point.present / max(points[-1].present, 1) for point in points]
        lower.plot(values, present, "^-", color=_GREEN, label="Present, of those at the longest ttl")
    lower.set(xscale="log", xlabel=f"--{option}")
    lower.set_xticks(values, [point.text for point in points], rotation=60)
    for axes in (upper, lower):
        axes.axvline(next(point.value for point in points if point.chosen), color=_GREY, ls="--", label="Recommended")
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
