"""RTDBStream beside river: python -m benchmarks.online [speed] [shapes] [kdd] [--data FOLDER]

The folder (or DENSE_DATA) holds chameleon/*.arff and kddcup.data_10_percent.gz. Tuning river takes minutes.
Every model runs on one thread, and is timed by that thread's CPU clock.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from time import thread_time
from timeit import repeat
from typing import Any

import numpy as np
from river import cluster

import dense
from benchmarks.measure import report
from benchmarks.online_peers import River
from dense.online.evaluation import Scores
from dense.paper.rtdbstream_data import Stream, evolving, read_chameleon, read_kdd, score_at

Maker = Callable[..., Any]

PAPERS, FOR_SHAPES, FOR_KDD = (15, 10, 0.5, 0.5, 2000), (10, 4, 0.3, 1, 2000), (1.9, 3, 0.4, 0.5, 1000)
PEERS = ("river DenStream", "river DBSTREAM")


def ours(kind: type, speed: int) -> Maker:
    return lambda eps, mu, decay: kind(eps, mu, min(1, 1.2 / mu), decay, speed)


def river_denstream(speed: int) -> Maker:
    return lambda eps, mu, decay: River(cluster.DenStream(decay, 0.75, mu, eps, 1000, speed), 2 * eps)


def river_dbstream(speed: int) -> Maker:
    def make(radius: float, overlap: float, decay: float) -> River:
        return River(cluster.DBSTREAM(radius, decay / speed, speed, overlap, 3.0), radius)

    return make


def evaluate(model: Any, stream: Stream, stops: Sequence[int], horizons: Sequence[int]) -> dict[int, list[Scores]]:
    return score_at(stops, stream, horizons, model)


def tuned(make: Maker, grid: Sequence[Sequence[float]], stream: Stream, stops: Sequence[int]) -> tuple[Any, str]:
    """A new model with the grid's best setting by adjusted Rand index. River also gets its better way to label."""
    trials = []
    for setting in product(*grid):
        model = make(*setting)
        reaches = [model.reach, None] if isinstance(model, River) else [None]
        indexes = np.zeros(len(reaches))
        for start, stop in zip([0, *stops], stops, strict=False):
            model.partial_fit(stream.points[start:stop])
            window = slice(stop - 2 * stream.speed, stop)
            for way, reach in enumerate(reaches):
                labeller = River(model.model, reach) if isinstance(model, River) else model
                indexes[way] += Scores.of(stream.classes[window], labeller.predict(stream.points[window])).rand_index
        trials.append((indexes.max(), setting, reaches[indexes.argmax()]))
    _, setting, reach = max(trials, key=lambda trial: trial[0])
    model = make(*setting)
    return (River(model.model, reach) if isinstance(model, River) else model), f"{setting}"


def shapes(data: Path) -> None:
    """Twelve settings each, tuned on one stream and scored on another."""
    sets = read_chameleon(data / "chameleon")
    trial, stream = evolving("", sets, seed=0, segments=4), evolving("", sets, seed=1)
    stops = range(stream.speed, len(stream.points) + 1, stream.speed)
    ends = [stop in stream.changes for stop in stops]
    within = [stop > stream.speed and stop - stream.speed not in stream.changes for stop in stops]
    found = {}
    for name, make, grid in [
        ("river DenStream", river_denstream(2000), [(15, 30, 60), (2, 6), (0.5, 1)]),
        ("river DBSTREAM", river_dbstream(2000), [(18, 27, 40), (0.05, 0.2), (1, 2)]),
        ("DenStream", ours(dense.DenStream, 2000), [(9, 10, 12), (2, 3), (0.8, 1)]),
        ("D-Stream", ours(dense.DStream, 2000), [(10, 12, 15), (2, 3), (0.8, 1)]),
        ("RTDBStream", ours(dense.RTDBStream, 2000), [(9, 10, 12), (3, 4), (0.8, 1)]),
    ]:
        model, setting = tuned(make, grid, trial, trial.changes)
        scores = np.array(evaluate(model, stream, stops, [2])[2])
        found[name] = Scores.mean(list(scores[ends]))
        report(f"Chameleon, {name} {setting}, at each set's end", str(found[name]))
        report("  every window within one set", str(Scores.mean(list(scores[within]))))
    others = [evolving("", sets, seed) for seed in range(100, 120)]
    for setting in PAPERS, FOR_SHAPES:
        runs = [Scores.mean(evaluate(dense.RTDBStream(*setting), each, each.changes, [2])[2]) for each in others]
        indexes, mean = [run.rand_index for run in runs], Scores.mean(runs)
        report(
            f"{dense.RTDBStream(*setting)}, 20 more streams", f"{mean}; index {min(indexes):.3f} to {max(indexes):.3f}"
        )
    report(
        "The documented setting",
        str(mean),
        "purity > 96%, index ≥ 0.85",
        mean.purity > 0.96 and mean.rand_index >= 0.85,
    )
    own, peer = found["RTDBStream"].rand_index, max(found[name].rand_index for name in PEERS)
    report("Tuned with equal effort", f"index {own:.3f} against {peer:.3f}", "ahead of river", own > peer)


def kdd(data: Path) -> None:
    """Six settings each, tuned on every tenth row, and scored on the whole stream every five time units."""
    stream = read_kdd(data / "kddcup.data_10_percent.gz")
    trial = Stream("", stream.points[::10], stream.classes[::10], stream.speed)
    stops = range(5000, len(stream.points), 5000)
    found = {}
    for name, make, grid in [
        ("river DenStream", river_denstream(1000), [(1.5, 2, 3), (6,), (0.25, 0.5)]),
        ("river DBSTREAM", river_dbstream(1000), [(3, 4, 6), (0.1,), (0.25, 0.5)]),
        ("RTDBStream", ours(dense.RTDBStream, 1000), [(1.5, 2, 3), (5,), (0.25, 0.5)]),
    ]:
        model, setting = tuned(make, grid, trial, range(2000, len(trial.points), 2000))
        for horizon, scores in evaluate(model, stream, stops, [2, 5]).items():
            found[name, horizon] = Scores.mean(scores)
            report(f"KDD, {name} {setting}, horizon {horizon}", str(found[name, horizon]))
    for horizon, scores in evaluate(dense.RTDBStream(*FOR_KDD), stream, stops, [2, 5]).items():
        best, peer = Scores.mean(scores), max(found[name, horizon].rand_index for name in PEERS)
        met = best.purity > 0.99 and best.rand_index >= peer
        report(
            f"The documented setting, horizon {horizon}", str(best), "purity > 99%, index no worse than river's", met
        )


def fit_rate(make: Maker, points: np.ndarray) -> float:
    return len(points) / min(repeat(lambda: make().partial_fit(points), timer=thread_time, repeat=5, number=1))


def one_by_one(model: Any, rows: list[dict[int, float]]) -> float:
    start = thread_time()
    for row in rows:
        model.learn_one(row)
    getattr(model, "n_samples_seen_", None)  # so that none is left waiting
    return thread_time() - start


def race(name: str, points: np.ndarray, make: Maker, peer: cluster.DenStream, sample: np.ndarray) -> None:
    """Both learn `sample` one by one. Making the dicts, and river's start-up, are not timed."""
    model, seconds = make(), np.zeros(2)
    for start in range(0, len(sample), 2000):
        rows = [dict(enumerate(row)) for row in sample[start : start + 2000].tolist()]
        seconds += np.array([one_by_one(peer, rows), one_by_one(model, rows)]) * (start > 0)
    (theirs, single), batch = (len(sample) - 2000) / seconds, fit_rate(make, points)
    sizes = len(make().partial_fit(points).micro_clusters_), len(peer.p_micro_clusters)
    report(
        f"{name}, river DenStream", f"{theirs:,.0f} points/s; it ends with {sizes[1]} micro-clusters, ours {sizes[0]}"
    )
    report(f"{name}, partial_fit", f"{batch:,.0f} points/s, {batch / theirs:.0f}×", "250×", batch >= 250 * theirs)
    report(f"{name}, learn_one", f"{single:,.0f} points/s, {single / theirs:.0f}×", "10×", single >= 10 * theirs)


def speed(data: Path) -> None:
    points = evolving("", read_chameleon(data / "chameleon")[1:2], seed=0, segments=100).points
    make = partial(dense.RTDBStream, *PAPERS)
    race("2-D", points, make, cluster.DenStream(0.5, 0.5, 10, 9, 1000, 2000), points[:30_000])
    traffic = read_kdd(data / "kddcup.data_10_percent.gz").points
    for eps in 0.7, 1.9:
        peer = cluster.DenStream(0.5, 0.25, 5, eps / 2, 1000, 1000)
        race(f"KDD at eps {eps}", traffic, partial(dense.RTDBStream, eps, 5, 0.25, 0.5, 1000), peer, traffic)

    wider = partial(dense.RTDBStream, 15 / 3.4, 10, 0.5, 0.5, 23_000)
    jittered = points + np.random.default_rng(0).normal(0, 2, points.shape)
    counts = [len(each().partial_fit(jittered).micro_clusters_) for each in (make, wider)]
    share = fit_rate(wider, jittered) / fit_rate(make, jittered)
    report(f"{counts[1]} micro-clusters against {counts[0]}", f"{share:.2f} of the speed", "0.5", share >= 0.5)
    short, long = (make().partial_fit(part) for part in (jittered[: len(points) // 10], jittered))
    figures = f"{long.nbytes:,} bytes against {short.nbytes:,}, {long.n_rows_} rows against {short.n_rows_}"
    report("Ten times the stream", figures, "the same memory", long.nbytes <= short.nbytes)


if __name__ == "__main__":
    parts = {"speed": speed, "shapes": shapes, "kdd": kdd}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="all, if none is named")
    parser.add_argument("--data", type=Path, default=os.environ.get("DENSE_DATA"))
    arguments = parser.parse_args()
    if arguments.data is None:
        print("Skipped: stream clustering needs --data or DENSE_DATA.")
    for part in (arguments.parts or parts) if arguments.data else ():
        parts[part](arguments.data)
