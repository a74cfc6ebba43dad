"""Static and dynamic clustering of a synthetic city, beside `dbscan` 1.0 on all cores.

Run: python -m benchmarks.clustering [static] [dynamic]
"""

import statistics
import sys
import time
import tracemalloc
from functools import partial

import numpy as np

import dense
from benchmarks.measure import best_seconds, report
from dense.core.arrays import Floats
from dense.core.errors import import_extra
from dense.core.sphere import unproject

MIN_POINTS = 30
CITIES = [(10_000, 1000), (100_000, 200), (1_000_000, 50), (1_000_000, 200)]  # devices, and eps in metres
SHARES = [0.001, 0.01, 0.1, 0.5, 1.0]


def city(devices: int, rng: np.random.Generator) -> Floats:
    """Metres east and north: 60% of the devices in 200 hot spots, and the rest spread over 60 km square."""
    centres, spreads = rng.uniform(-30_000, 30_000, (200, 2)), rng.uniform(100, 800, (200, 1))
    spot = rng.integers(200, size=devices * 6 // 10)
    crowded = centres[spot] + spreads[spot] * rng.normal(size=(len(spot), 2))
    return rng.permutation(np.vstack([crowded, rng.uniform(-30_000, 30_000, (devices - len(spot), 2))]))


def in_beijing(metres: Floats) -> tuple[Floats, Floats]:
    return unproject(east_m=metres[:, 0], north_m=metres[:, 1], origin_lat=39.9, origin_lon=116.4)


def peer_seconds(metres: Floats, eps_m: int) -> float:
    return best_seconds(partial(import_extra("dbscan", "bench").DBSCAN, metres, eps_m, MIN_POINTS), repeats=3)


def static() -> None:
    for devices, eps_m in CITIES:
        metres = city(devices, np.random.default_rng(devices + eps_m))
        lat, lon = in_beijing(metres)
        peer = peer_seconds(metres, eps_m)
        for name, work in {
            "dense.cluster": partial(dense.cluster, lat=lat, lon=lon, eps=f"{eps_m}m", min_points=MIN_POINTS),
            "dense.DBSCAN": partial(dense.DBSCAN(eps_m, MIN_POINTS).fit, metres),
        }.items():
            ours = best_seconds(work)
            tracemalloc.start()
            work()
            size = tracemalloc.get_traced_memory()[1] / devices
            tracemalloc.stop()
            report(
                f"{name}, {devices:,} devices, eps {eps_m} m",
                f"{ours * 1e3:.2f} ms, {peer / ours:.1f}× dbscan's {peer * 1e3:.1f} ms, {size:.0f} bytes per device",
                "8×, under 150 bytes",
                peer / ours >= 8 and size < 150,
            )


def dynamic() -> None:
    for devices, eps_m in CITIES[1:]:
        start = city(devices, np.random.default_rng(devices + eps_m))
        peer = peer_seconds(start, eps_m)
        for share in SHARES:
            ours, target = _step_seconds(start.copy(), eps_m, share), 25 if share <= 0.01 else 6
            report(
                f"Dynamic step, {devices:,} devices, eps {eps_m} m, {share:.1%} moved",
                f"{ours * 1e3:.2f} ms, {peer / ours:.1f}× dbscan's {peer * 1e3:.1f} ms",
                f"{target}×",
                peer / ours >= target,
            )
        ours = _step_seconds(start.copy(), eps_m, 0.01, text_ids=True)
        report("  With text ids, 1.0% moved", f"{ours * 1e3:.2f} ms, {peer / ours:.1f}× dbscan")


def _step_seconds(metres: Floats, eps_m: int, share: float, text_ids: bool = False) -> float:
    """The median time to move a share of the devices and read every label. The last labels are checked."""
    rng = np.random.default_rng(0)
    ids = rng.choice(2**62, len(metres), replace=False)
    ids = ids.astype(str).astype(object) if text_ids else ids
    lat, lon = in_beijing(metres)
    live = dense.DynamicClustering(eps=f"{eps_m}m", min_points=MIN_POINTS)
    live.upsert(ids, lat=lat, lon=lon)
    labels, times = live.labels(ids), []
    for _ in range(7):
        rows = rng.choice(len(ids), round(share * len(ids)), replace=False)
        metres[rows] += rng.normal(0, eps_m / 2, (len(rows), 2))
        moved, (to_lat, to_lon) = ids[rows], in_beijing(metres[rows])
        lat[rows], lon[rows] = to_lat, to_lon
        began = time.perf_counter()
        live.upsert(moved, lat=to_lat, lon=to_lon)
        labels = live.labels(ids)
        times.append(time.perf_counter() - began)
    if not np.array_equal(labels, dense.cluster(lat=lat, lon=lon, eps=f"{eps_m}m", min_points=MIN_POINTS)):
        raise AssertionError("The dynamic labels differ from the static ones")
    return statistics.median(times)


def main() -> None:
    for part in (static, dynamic):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()


if __name__ == "__main__":
    main()
