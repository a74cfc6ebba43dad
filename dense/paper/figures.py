"""Figures 4 to 14 of the DENSE paper (Boutsis, Kalogeraki and Gunopulos, DEBS 2013), drawn from T-Drive."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import dense
from dense.core.arrays import Floats, Ints
from dense.core.errors import InputError
from dense.core.sphere import distance_m
from dense.paper import measures
from dense.paper.measures import EPS, EPS_DEG, MIN_POINTS, labels_of, plane, sizes
from dense.paper.taxis import Taxis
from dense.sampling.design import METHODS
from dense.sampling.sample import Sample

MINUTE = 6 * 60 + 20  # the paper's "6:20", whose clusters are those of the morning
PERCENTS = range(10, 100, 10)
KMH = 3.6

_CONCERT_LAT, _CONCERT_LON = 39.90818, 116.37934  # the centre that the paper gives for its concert hall cluster
_COLOURS = ("#d2381b", "#14799e", "#8a5cc2")
_NAMES = {"balanced": "balanced", "kde": "kde (the paper's)", "uniform": "uniform"}


def run(day: Taxis, out: Path, progress: Callable[[float], None] = lambda share: None) -> list[Path]:
    """Write a plot per figure, and figures.csv with the numbers in them. Return the paths."""
    figures = FigureSet(day, out)
    steps = [maps, updates, sweeps, against_dstream, sampling_errors, sampling_costs]
    for done, step in enumerate(steps):
        progress(done / len(steps))
        step(figures)
    with (out / "figures.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("figure", "measure", "value"), *sorted(figures.numbers, key=lambda row: row[0])])
    return [*sorted(figures.plots), out / "figures.csv"]


class FigureSet:
    """Holds the taxis at the paper's moment, and collects the plots and numbers that are made of them."""

    def __init__(self, day: Taxis, out: Path) -> None:
        self.day, self.out = day, out
        self.taxis = day.at(MINUTE)
        self.labels = labels_of(self.taxis)
        if len(sizes(self.labels)) < 2:
            raise InputError("The paper's settings find under two clusters at 06:20. Give the whole of T-Drive.")
        self.sampled = np.where(self.labels == sizes(self.labels).argmax(), -1, self.labels)  # as the paper does
        self.plots: list[Path] = []
        self.numbers: list[tuple[int, str, str]] = []

    def note(self, figure: int, measure: str, value: float) -> None:
        self.numbers.append((figure, measure, f"{value:.5g}"))

    @contextmanager
    def plot(self, figure: int, title: str, panels: int = 1) -> Iterator[list[Axes]]:
        canvas = Figure(figsize=(3 + 3.4 * panels, 4.2), layout="constrained")
        canvas.suptitle(f"Figure {figure}. {title}", fontsize=11)
        axes = list(canvas.subplots(1, panels, sharey=True, squeeze=False)[0])
        yield axes
        for panel in axes:
            panel.spines[["top", "right"]].set_visible(False)
        if axes[0].get_legend_handles_labels()[0]:
            axes[0].legend(frameon=False)
        self.plots.append(self.out / f"figure-{figure:02}.png")
        canvas.savefig(self.plots[-1], dpi=100)

    def map(self, figure: int, title: str, labels: Ints) -> None:
        taxis, member = self.taxis, labels >= 0
        colours = np.asarray(colormaps["tab10"]([3, 0, 1, 2, 4, 5, 6, 8, 9]))
        rank = np.argsort(np.argsort(-sizes(labels), kind="stable"))[labels[member]]
        hue = np.where(rank == 0, 0, 1 + rank % 8)  # only the largest is red
        with self.plot(figure, title) as (axes,):
            axes.scatter(taxis.lon[~member], taxis.lat[~member], s=2, c="#d5d8de", linewidths=0)
            axes.scatter(taxis.lon[member], taxis.lat[member], s=4, c=colours[hue], lw=0)
            west, east = np.quantile(taxis.lon, [0.02, 0.98])
            south, north = np.quantile(taxis.lat, [0.02, 0.98])
            axes.set(xlim=(west, east), ylim=(south, north), xlabel="Longitude", ylabel="Latitude")
            axes.set_aspect(1 / np.cos(np.radians(north)))


def maps(figures: FigureSet) -> None:
    for figure, min_points in ((4, MIN_POINTS), (5, 60)):
        labels = labels_of(figures.taxis, min_points=min_points)
        count, share = len(sizes(labels)), np.mean(labels >= 0)
        figures.map(figure, f"MinPts {min_points}: {count} clusters, holding {share:.0%} of the taxis", labels)
        figures.note(figure, "clusters", count)
        figures.note(figure, "taxis in clusters, %", 100 * share)
    for name, taxis in {"06:20": figures.taxis, "18:20": figures.day.at(MINUTE + 12 * 60)}.items():
        lat, lon = measures.centres(taxis, labels_of(taxis))
        apart_m = distance_m(lat=lat, lon=lon, to_lat=_CONCERT_LAT, to_lon=_CONCERT_LON)
        figures.note(4, f"clusters at {name}", len(lat))
        figures.note(4, f"nearest centre to the paper's concert at {name}, m", apart_m.min(initial=np.inf))
    figures.note(4, "clusters if fixes lapse after 20 minutes", len(sizes(labels_of(figures.day.at(MINUTE, 20)))))
    drawn = np.random.default_rng(0).permutation(np.minimum(figures.labels, 0))
    outside = np.mean(figures.labels[drawn == 0] < 0)
    figures.map(6, f"As many taxis drawn uniformly: {outside:.0%} are in no cluster", drawn)
    figures.note(6, "drawn taxis that are in no cluster, %", 100 * outside)


def _ranges(axes: Axes, x: Sequence[float], groups: Sequence[Floats], order: int, label: str) -> None:
    """Plot each group's mean, with a bar from its least to its greatest."""
    low, mean, high = np.array([(min(g), np.mean(g), max(g)) if len(g) else (np.nan,) * 3 for g in groups]).T
    bars = np.maximum([mean - low, high - mean], 0)
    axes.errorbar(np.add(x, order - 1), mean, bars, fmt="o-", ms=4, elinewidth=0.7, color=_COLOURS[order], label=label)
    axes.set_xticks(x)


def updates(figures: FigureSet) -> None:
    times = {percent: measures.update_times_ms(figures.day, percent / 100) for percent in (10, 25, 50)}
    with figures.plot(7, "Time to cluster a period: mean, least and greatest over the day") as (axes,):
        for order, way in enumerate(times[10]):
            _ranges(axes, list(times), [np.array(spent[way]) for spent in times.values()], order, way)
            for percent, spent in times.items():
                figures.note(7, f"{way}, {percent}% moved, ms", float(np.mean(spent[way])))
        axes.set(xlabel="Taxis that moved, %", ylabel="Milliseconds", yscale="log")


def sweeps(figures: FigureSet) -> None:
    by_points: dict[float, Ints] = {
        points: labels_of(figures.taxis, min_points=points) for points in range(10, 101, 10)
    }
    by_eps = {step / 1000: labels_of(figures.taxis, f"{step / 1000}deg") for step in range(1, 21)}
    with figures.plot(8, "The number of clusters under other settings", panels=2) as panels:
        for axes, name, swept in zip(panels, ("MinPts", "eps in degrees"), (by_points, by_eps), strict=True):
            counts = {setting: len(sizes(labels)) for setting, labels in swept.items()}
            axes.plot(list(counts), list(counts.values()), "o-", ms=4, color=_COLOURS[0])
            axes.set(xlabel=name)
            axes.locator_params(axis="x", nbins=5)
            for setting, count in counts.items():
                figures.note(8, f"clusters at {name} {setting}", count)
        panels[0].set(ylabel="Clusters", ylim=(0, None))


def against_dstream(figures: FigureSet) -> None:
    points = plane(figures.taxis)
    grid = dense.DStream(eps=0.02, mu=15, beta=12 / 15).partial_fit(points, t=0.0).predict(points)
    figures.map(9, f"D-Stream, 0.02° cells, dense at 15, transitional at 12: {len(sizes(grid))} clusters", grid)
    figures.note(9, "clusters", len(sizes(grid)))
    reference = dense.DBSCAN(eps=EPS_DEG, min_samples=MIN_POINTS).fit(points).labels_
    with figures.plot(10, "Distance from each DBSCAN cluster's centre; × is merged or missed") as (axes,):
        methods = {"DENSE": measures.dynamic_labels(figures.day, MINUTE), "D-Stream": grid}
        for colour, (name, labels) in zip(_COLOURS, methods.items(), strict=False):
            gaps = measures.centre_gaps_m(figures.taxis, reference, labels)[np.argsort(-sizes(reference))]
            place, lost = np.arange(1, len(gaps) + 1), np.isnan(gaps)
            axes.plot(place, gaps, "o", color=colour, label=name)
            axes.plot(place[lost], np.full(lost.sum(), -100), "x", color=colour)
            figures.note(10, f"{name}, clusters merged or missed", lost.sum())
            figures.note(10, f"{name}, least distance, m", min(gaps[~lost], default=np.nan))
            figures.note(10, f"{name}, greatest distance, m", max(gaps[~lost], default=np.nan))
        axes.set(xlabel="DBSCAN cluster, largest first", ylabel="Metres")


def _sampler(figures: FigureSet) -> partial[Sample]:
    taxis = figures.taxis
    return partial(dense.sample, lat=taxis.lat, lon=taxis.lon, labels=figures.sampled, speed=taxis.speed, eps=EPS)


def sampling_errors(figures: FigureSet) -> None:
    taxis, labels = figures.taxis, figures.sampled
    sample = _sampler(figures)
    samples = {method: [sample(k=f"{percent}%", method=method) for percent in PERCENTS] for method in METHODS}
    for figure, name, unit, errors_of in (
        (11, "centre", "m", partial(measures.centre_errors_m, taxis, labels)),
        (12, "mean speed", "km/h", partial(measures.mean_errors, taxis.speed * KMH, labels)),
    ):
        with figures.plot(figure, f"Error in a cluster's {name}: mean, least and greatest") as (axes,):
            for order, method in enumerate(METHODS):
                errors = [errors_of(chosen) for chosen in samples[method]]
                _ranges(axes, PERCENTS, errors, order, _NAMES[method])
                for percent, found in zip(PERCENTS, errors, strict=True):
                    figures.note(figure, f"{method}, {percent}% sample, {unit}", found.mean() if len(found) else np.nan)
            axes.set(xlabel="Sample, % of the clustered taxis", ylabel=f"Error, {unit}")


def sampling_costs(figures: FigureSet) -> None:
    sample = _sampler(figures)
    asked = [len(sample(k=f"{percent}%")) for percent in PERCENTS]
    with figures.plot(13, "Readings sent, and their share of all taxis") as (axes,):
        bars = axes.bar(PERCENTS, asked, width=7, color=_COLOURS[1])
        axes.bar_label(bars, [f"{count / len(figures.taxis):.1%}" for count in asked])
        axes.set(xlabel="Sample, % of the clustered taxis", ylabel="Readings", xticks=PERCENTS)
    for percent, count in zip(PERCENTS, asked, strict=True):
        figures.note(13, f"readings, {percent}% sample", count)
        figures.note(13, f"share of all taxis, {percent}% sample, %", 100 * count / len(figures.taxis))

    def best_ms(work: Callable[[], object]) -> float:
        return min(measures.milliseconds(work) for _ in range(5))

    clustering_ms = best_ms(partial(labels_of, figures.taxis))
    figures.note(14, "clustering, ms", clustering_ms)
    with figures.plot(14, "Time to cluster and to sample") as (axes,):
        axes.axhline(clustering_ms, color="#5f6878", linestyle="--", label="clustering")
        for colour, method in zip(_COLOURS, METHODS, strict=True):
            spent = [best_ms(partial(sample, k=f"{percent}%", method=method)) for percent in PERCENTS]
            axes.plot(PERCENTS, spent, "o-", ms=4, color=colour, label=_NAMES[method])
            for percent, ms in zip(PERCENTS, spent, strict=True):
                figures.note(14, f"{method}, {percent}% sample, ms", ms)
        axes.set(xlabel="Sample, % of the clustered taxis", ylabel="Milliseconds", ylim=(0, None))
