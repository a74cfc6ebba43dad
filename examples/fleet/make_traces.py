"""Writes history.csv and tonight.csv: three simulated days of 100 cabs in Dublin, 25 of which gather at last."""

import numpy as np
import polars as pl

from dense.simulate.cabs import Cabs

MINUTE_S = 60

cabs = Cabs(devices=100, days=3)
fixes = cabs.fixes(120)
time, evening = fixes.time_us // 10**6, cabs.start_us // 10**6 + 69 * 60 * MINUTE_S
waiting = (fixes.device < 25) & (time >= evening) & (time < evening + 30 * MINUTE_S)
trace = pl.DataFrame(
    {
        "id": [f"cab-{device}" for device in fixes.device.tolist()],
        "time": time,
        "lat": np.where(waiting, 53.335 + fixes.device * 1e-5, fixes.lat - fixes.lat.mean() + 53.35),
        "lon": np.where(waiting, -6.228, fixes.lon - fixes.lon.mean() - 6.26),
        "speed": np.where(waiting, 0, fixes.speed),
    }
)
trace.filter(time < evening - 60 * MINUTE_S).write_csv("history.csv")
trace.filter(time >= evening - 60 * MINUTE_S).write_csv("tonight.csv")
