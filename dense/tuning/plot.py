"""A picture of the sweeps."""

from collections.abc import Mapping, Sequence
from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dense.tuning.sweep import SweepPoint

_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#009e73", "#666666"


def draw(sweeps: Mapping[str, Sequence[SweepPoint]], title: str) -> bytes:
    """A PNG with a column per setting: clusters above, and the devices in them below."""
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
