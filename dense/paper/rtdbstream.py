"""The experiments of the RTDBStream paper (Reddy and Bindu), on our three models: purity, time, memory and λ."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from time import thread_time
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dense.online.algorithms import DenStream, DStream, RTDBStream
from dense.online.evaluation import Scores
from dense.online.model import StreamModel
from dense.paper.rtdbstream_data import Stream, drawn_shapes, evolving, read_chameleon, read_kdd, score_at

DECAYS = (0.0065, 0.03, 0.125, 0.25, 0.5, 1, 2)

_SCORES = ("purity", "adjusted Rand index", "share clustered")
_COLOURS = {"RTDBStream": "#d2381b", "DenStream": "#14799e", "DStream": "#8a5cc2"}


class PlotPoint(NamedTuple):
    """One point of one line."""

    plot: str
    panel: str
    measure: str
    model: str
    x: float
    value: float


_PLOTS = {  # title and x axis
    "purity-shapes": ("Figure 2. Quality on the evolving stream; grey lines mark a change of shapes", "time unit"),
    "purity-kdd": ("Figure 3. Quality on network traffic, as means over 25 time units", "time unit"),
    "time": ("Figure 4. Time to learn the stream", "thousand points"),
    "memory": ("Memory: the micro-clusters, cells and outliers held", "thousand points"),
    "decay": ("Figure 5. Quality at the end of each set of shapes, by decay", "decay λ"),
}


def run(out: Path, *, chameleon: Path | None, kdd: Path | None) -> list[Path]:
    """Write the plots, and rtdbstream.csv with the numbers in them. Without Chameleon, the shapes are our own."""
    name, sets = ("Chameleon", read_chameleon(chameleon)) if chameleon else ("generated shapes", drawn_shapes())
    traffic = read_kdd(kdd) if kdd else None
    shapes = evolving(name, sets, seed=1)
    on_shapes = [RTDBStream(10, 4, 0.3, 1, 2000), DenStream(9, 3, 0.4, 0.8, 2000), DStream(12, 2, 0.6, 0.8, 2000)]
    on_traffic = [kind(1.9, 3, 0.4, 0.5, 1000) for kind in (RTDBStream, DenStream, DStream)]
    values: list[PlotPoint] = []
    for model in on_shapes:
        values += _quality("purity-shapes", model, shapes, [2, 10], 1)
        values += [*_costs(model, shapes), *_decay(model, shapes)]
    if traffic:
        for model in on_traffic:
            values += [*_quality("purity-kdd", model, traffic, [2, 5], 25), *_costs(model, traffic)]
    with (out / "rtdbstream.csv").open("w", newline="") as file:
        csv.writer(file).writerows([PlotPoint._fields, *(row._replace(value=round(row.value, 5)) for row in values)])
    changes = [end / shapes.speed for end in shapes.changes]
    plots = [plot for plot in _PLOTS if any(row.plot == plot for row in values)]
    return [*(_draw(out, plot, values, changes * (plot == "purity-shapes")) for plot in plots), out / "rtdbstream.csv"]


def _quality(plot: str, model: StreamModel, stream: Stream, horizons: list[int], pooled: int) -> Iterator[PlotPoint]:
    model, stops = model.clone(), range(stream.speed, len(stream.points) + 1, stream.speed)
    for horizon, scores in score_at(stops, stream, horizons, model).items():
        for start in range(0, len(scores), pooled):
            end = min(start + pooled, len(scores))
            yield from _scored(plot, f"{stream.name}, horizon {horizon}", model, end, scores[start:end])


def _decay(model: StreamModel, stream: Stream) -> Iterator[PlotPoint]:
    for decay in DECAYS:
        scores = score_at(stream.changes, stream, [2], model.clone({"decay": decay}))[2]
        yield from _scored("decay", f"{stream.name}, horizon 2", model, decay, scores)


def _scored(plot: str, panel: str, model: StreamModel, x: float, scores: list[Scores]) -> Iterator[PlotPoint]:
    for measure, value in zip(_SCORES, astuple(Scores.mean(scores)), strict=True):
        yield PlotPoint(plot, panel, measure, type(model).__name__, x, value)


def _costs(model: StreamModel, stream: Stream) -> Iterator[PlotPoint]:
    model, seconds = model.clone(), 0.0
    for part in np.array_split(stream.points, 40):
        start = thread_time()
        model.partial_fit(part)
        seconds += thread_time() - start
        thousands = model.n_samples_seen_ / 1000
        yield PlotPoint("time", stream.name, "CPU milliseconds", type(model).__name__, thousands, seconds * 1000)
        yield PlotPoint("memory", stream.name, "rows", type(model).__name__, thousands, model.n_rows_)


def _draw(out: Path, plot: str, values: list[PlotPoint], changes: Sequence[float]) -> Path:
    """Draw one plot, with a column per panel, a row per measure, and a line per model."""
    values, (title, x_label) = [row for row in values if row.plot == plot], _PLOTS[plot]
    panels, measures = list({row.panel: 0 for row in values}), list({row.measure: 0 for row in values})
    canvas = Figure(figsize=(3 + 4 * len(panels), 2 + 1.8 * len(measures)), layout="constrained")
    canvas.suptitle(title, fontsize=11)
    grid = canvas.subplots(len(measures), len(panels), sharex="col", squeeze=False)
    for (down, across), axes in np.ndenumerate(grid):
        for model, colour in _COLOURS.items():
            wanted = (panels[across], measures[down], model)
            line = [(row.x, row.value) for row in values if (row.panel, row.measure, row.model) == wanted]
            axes.plot(*zip(*line, strict=True), ".-", color=colour, label=model, linewidth=1.2, markersize=3)
        for change in changes:
            axes.axvline(change, color="0.85", linewidth=0.8, zorder=0)
        axes.set(title="" if down else panels[across], ylabel="" if across else measures[down])
        axes.set(xlabel=x_label if down == len(measures) - 1 else "", xscale="log" if plot == "decay" else "linear")
        axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    path = out / f"rtdbstream-{plot}.png"
    canvas.savefig(path, dpi=110)
    return path
