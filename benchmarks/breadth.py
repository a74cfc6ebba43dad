"""Every file interface on shapes of data that nothing was tuned for, at a tenth, the usual size and ten times it.

python -m benchmarks.breadth [SHAPE or JOB...]

All the traces are simulated. Ten times the job should cost little more than ten times as much.
"""

import json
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
from benchmarks.package import Rented
from dense.core.arrays import Floats
from dense.core.sphere import project
from dense.core.units import METRES_PER_DEGREE
from dense.simulate.cabs import Cabs

SCALES = (1, 10, 100)
MOST_GROWTH = 12  # from the usual size to ten times it
GRAPH = """
name: breadth
period: {period}
components:
  gps:      {{use: gps-ingest, ttl: {period}}}
  clusters: {{use: {clusterer}, input: gps, eps: 100m, min_points: 10}}
  events:   {{use: event-tracking, input: clusters}}
  sample:   {{use: k-sampling, input: events, k: 10%, sensor: sound_db}}
  level:    {{use: weighted-aggregate, input: sample, field: sound_db}}
  alerts:   {{use: webhook, input: events, url: "http://127.0.0.1/never-called", secret_env: HOOK_SECRET}}
"""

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


def cabs(count: int) -> pl.DataFrame:
    """Three days of cabs that stop for fares, which is long enough for hindsight."""
    fixes = Cabs(devices=count, days=3).fixes(600)
    table = pl.DataFrame({"id": fixes.device, "time": fixes.time_us // 10**6, "lat": fixes.lat, "lon": fixes.lon})
    return table.with_columns(pl.col("id").cast(pl.String), pl.col("lat", "lon").round(6))


def districts(fixes: pl.DataFrame) -> str:
    """GeoJSON with a named square about the position of every 300th fix."""
    square = 0.003 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
    rings = (fixes.select("lon", "lat").to_numpy()[::300, None] + square).round(6).tolist()
    shapes = ({"type": "Polygon", "coordinates": [ring]} for ring in rings)
    named = [
        {"type": "Feature", "properties": {"name": f"Area {n}"}, "geometry": each} for n, each in enumerate(shapes)
    ]
    return json.dumps({"type": "FeatureCollection", "features": named})


# Each shape's trace at a scale, and its period and ttl.
SHAPES: dict[str, tuple[Callable[[int], pl.DataFrame], str]] = {
    "one-crowd": (lambda scale: trace(crowds(1, 5000 * scale, 0, 100), 6, 60, 3), "1m"),
    "worldwide": (lambda scale: trace(crowds(1000 * scale, 5, 80, 3000), 6, 600, 500), "10m"),
    "second-period": (lambda scale: trace(town(180), 50 * scale, 1, 3), "1s"),
    "long-ids": (lambda scale: trace(town(500 * scale), 20, 60, 10, "urn:véhicule:" * 15), "1m"),
    "many-events": (lambda scale: trace(crowds(200 * scale, 12, 5, 15), 10, 60, 5), "1m"),
    "year": (lambda scale: trace(town(180), 88 * scale, 3600, 30), "1h"),
    "cabs": (lambda scale: cabs(100 * scale), "10m"),
    "tiny": (lambda scale: trace(crowds(1, 12, 0, 10), scale, 60, 3), "1m"),
}


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "dense", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def jobs(fixes: pl.DataFrame, period: str, folder: Path) -> dict[str, Callable[[], object]]:
    """The classes for a moment get the first one, and the stream models get every fix in metres."""
    fixes = fixes.with_columns(sound_db=rng.normal(70, 5, len(fixes)).round(1))
    fixes.write_csv(path := folder / "trace.csv")
    (places := folder / "places.geojson").write_text(districts(fixes))
    (graph := folder / "app.yaml").write_text(GRAPH.format(period=period, clusterer="dynamic-clustering"))
    (rented := folder / "rented.yaml").write_text(GRAPH.format(period=period, clusterer="rented"))
    settings = {"eps": "100m", "min_points": 10, "period": period, "ttl": period}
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
        "dense.detect": lambda: dense.detect(fixes, **settings).events,
        "--points": lambda: command("detect", path, "--points", "--out", folder / "out"),
        "points=": lambda: dense.detect(fixes, points=True, **settings).events,
        "places=": lambda: dense.detect(fixes, places=places, **settings).events,
        "dense run": lambda: command("run", graph, path, "--out", folder / "out"),
        "dense.run, a package's clusterer": lambda: dense.run(rented, fixes, components={"rented": Rented}).events,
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
        wanted = set(sys.argv[1:]) - SHAPES.keys()
        for shape in [shape for shape in sys.argv[1:] if shape in SHAPES] or SHAPES:
            (make, period), times, sizes = SHAPES[shape], dict[str, list[float]](), []
            for fixes in map(make, SCALES):
                sizes.append(f"{len(fixes):,}")
                for name, work in jobs(fixes, period, Path(folder)).items():
                    if name in wanted or not wanted:
                        times.setdefault(name, []).append(seconds(work))
            report(shape, f"{', '.join(sizes)} fixes")
            for name, (small, usual, large) in times.items():
                measured = f"{small:.3f}, {usual:.3f}, {large:.3f} s, {large / usual:.1f}×"
                report(f"  {name}", measured, f"at most {MOST_GROWTH}×", large <= MOST_GROWTH * usual)


if __name__ == "__main__":
    main()
