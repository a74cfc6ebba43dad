"""Small traces for replays."""

import numpy as np
import polars as pl

START = 1_600_000_200  # a multiple of ten minutes
SETTINGS = {"eps": "150m", "min_points": 4, "period": "10m", "ttl": "25m"}


def frame(rows):
    return pl.DataFrame(rows, schema={"id": str, "time": int, "lat": float, "lon": float}, orient="row")


def crowd(devices=5, time=START, lat=48.0, lon=11.0, name="d"):
    return [(f"{name}{n}", time, lat + n * 1e-6, lon) for n in range(devices)]


def wanderers(rows=4000, devices=60, hours=8, seed=0):
    """Fixes in no order, round three spots, with repeated times and a silent hour."""
    random = np.random.default_rng(seed)
    time = random.integers(0, hours * 60, rows) * 60
    lat, lon = random.normal(0, 0.001, (2, rows)) + random.integers(0, 3, rows) * 0.01
    ids = [f"d{n}" for n in random.integers(0, devices, rows)]
    table = pl.DataFrame({"id": ids, "time": START + time, "lat": (48 + lat).round(6), "lon": (11 + lon).round(6)})
    return table.filter(time // 3600 != 3)
