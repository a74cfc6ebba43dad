"""The peer: a Bytewax 0.21 dataflow over a CSV of id,time,lon,lat in time order. It only clusters, and stores nothing.

python benchmarks/peers/bytewax_flow.py FILE
"""

import sys
from datetime import UTC, datetime, timedelta

import bytewax.operators as op
import numpy as np
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax.testing import TestingSink, run_main

sys.modules["sklearn"] = None  # spares `dbscan` a slow import that it does not need
from dbscan import DBSCAN  # noqa: E402


def parse(lines):
    for line in lines:
        device, time, lon, lat = line.split(",")
        lon, lat = float(lon), float(lat)
        if abs(lat) <= 90 and abs(lon) <= 180 and (lat or lon):
            yield "all", (datetime.fromisoformat(time + "Z"), device, lon, lat)


def keep_last(latest, fix):
    latest[fix[1]] = fix[2:]
    return latest


def count_clusters(window):
    _, (_, latest) = window
    metres = np.array(list(latest.values())) * [np.cos(np.radians(39.9)), 1] * 111_195
    labels = DBSCAN(metres, eps=1000, min_samples=30)[0]
    return len(np.unique(labels[labels >= 0]))


epoch, counts = datetime(1970, 1, 1, tzinfo=UTC), []
clock = EventClock(lambda fix: fix[0], wait_for_system_duration=timedelta(0), now_getter=lambda: epoch)
flow = Dataflow("tdrive")
fixes = op.flat_map_batch("parse", op.input("read", flow, FileSource(sys.argv[1], batch_size=1000)), parse)
periods = TumblingWindower(timedelta(minutes=20), align_to=epoch)
windows = fold_window("latest", fixes, clock, periods, dict, keep_last, dict.__or__, ordered=False)
op.output("count", op.map("cluster", windows.down, count_clusters), TestingSink(counts))
run_main(flow)
print(sum(counts), "clusters")
