"""Every file interface on shapes of data that nothing was tuned for, at a tenth, the usual size and ten times it.

python -m benchmarks.breadth [SHAPE...]

All the traces are simulated. Ten times the job should cost little more than ten times as much.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import dense
from benchmarks.measure import report
from dense.core.arrays import Floats
from dense.core.sphere import project
from dense.core.units import METRES_PER_DEGREE

SCALES = (1, 10, 100)
MOST_GROWTH = 15  # from the usual size to ten times it; the rest is for sorting and for leaving the caches

rng = np.random.default_rng(0)


def trace(homes: Floats, steps: int, step_s: int, stray_m: float, prefix: str = "") -> pl.DataFrame:
    """Devices that report `steps` times from around their homes, given as (lat, lon)."""
    lat, lon = (homes + rng.normal(0, stray_m / METRES_PER_DEGREE, (steps, *homes.shape))).reshape(-1, 2).T
    step, device = np.divmod(np.arange(len(lat)), len(homes))
    table = pl.DataFrame({"id": device, "time": 1_700_000_400 + step * step_s, "lat": lat, "lon": lon})
    return table.with_columns((prefix + pl.col("id").cast(pl.String)).alias("id"), pl.col("lat", "lon").round(6))


def crowds(count: int, size: int, within_degrees: float, spread_m: float) -> Floats:
    centres = rng.uniform(-within_degrees, within_degrees, (count, 1, 2)) * (1, 2.2)
    return (centres + rng.normal(0, spread_m / METRES_PER_DEGREE, (count, size, 2))).reshape(-1, 2)


def town(devices: int) -> Floats:
    """A third of the devices stand in crowds of 30."""
    side = (devices / 1e6) ** 0.5
    return np.vstack([crowds(devices // 90, 30, side, 30), crowds(devices * 2 // 3, 1, side, 0)])


# Each shape's trace at a scale, and its period and ttl.
SHAPES: dict[str, tuple[Callable[[int], pl.DataFrame], str]] = {
    "one-crowd": (lambda scale: trace(crowds(1, 5000 * scale, 0, 100), 6, 60, 3), "1m"),
    "worldwide": (lambda scale: trace(crowds(1000 * scale, 5, 80, 3000), 6, 600, 500), "10m"),
    "second-period": (lambda scale: trace(town(180), 50 * scale, 1, 3), "1s"),
    "long-ids": (lambda scale: trace(town(500 * scale), 20, 60, 10, "urn:véhicule:" * 15), "1m"),
    "many-events": (lambda scale: trace(crowds(200 * scale, 12, 5, 15), 10, 60, 5), "1m"),
    "year": (lambda scale: trace(town(180), 88 * scale, 3600, 30), "1h"),
    "tiny": (lambda scale: trace(crowds(1, 12, 0, 10), scale, 60, 3), "1m"),
}


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "dense", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def jobs(fixes: pl.DataFrame, period: str, folder: Path) -> dict[str, Callable[[], object]]:
    """The classes for a moment get the first one, and the stream models get every fix in metres."""
    fixes.write_csv(path := folder / "trace.csv")
    east, north = project(lat=fixes["lat"], lon=fixes["lon"], origin_lat=0, origin_lon=0)
    pl.DataFrame({"x": east, "y": north}).write_csv(table := folder / "points.csv")
    first, points = fixes.filter(pl.col("time") == fixes["time"][0]), np.column_stack([east, north])
    place = {"lat": first["lat"].to_numpy(), "lon": first["lon"].to_numpy()}

    def follow() -> None:
        live = dense.DynamicClustering(eps="100m", min_points=10)
        for rows in first, first.head(len(first) // 100 + 1):
            live.upsert(rows["id"], lat=rows["lat"], lon=rows["lon"])
            live.labels(first["id"])

    def sample() -> None:
        labels = dense.cluster(**place, eps="100m", min_points=10)
        dense.sample(**place, labels=labels, k=len(first) // 10)

    return {
        "dense detect": lambda: command("detect", path, "--out", folder / "out"),
        "dense.detect": lambda: dense.detect(fixes, eps="100m", min_points=10, period=period, ttl=period).events,
        "dense tune": lambda: command("tune", path, "--out", folder),
        "dense stream": lambda: command("stream", table),
        "cluster, sample": sample,
        "DynamicClustering": follow,
        "OPTICS": lambda: dense.OPTICS(max_eps=100, min_samples=10).fit(points[: len(first)]),
        "RTDBStream": lambda: dense.RTDBStream(eps=50).fit(points),
    }


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for work in jobs(SHAPES["long-ids"][0](1), "1m", Path(folder)).values():
            work()  # loads the kernels
        for shape in sys.argv[1:] or SHAPES:
            (make, period), times, sizes = SHAPES[shape], dict[str, list[float]](), []
            for fixes in map(make, SCALES):
                sizes.append(f"{len(fixes):,}")
                for name, work in jobs(fixes, period, Path(folder)).items():
                    times.setdefault(name, []).append(seconds(work))
            report(shape, f"{', '.join(sizes)} fixes")
            for name, (small, usual, large) in times.items():
                measured = f"{small:.3f}, {usual:.3f}, {large:.3f} s, {large / usual:.1f}×"
                report(f"  {name}", measured, f"at most {MOST_GROWTH}×", large <= MOST_GROWTH * usual)


if __name__ == "__main__":
    main()
