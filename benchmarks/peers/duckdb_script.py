"""The peer: what a skilled user would write with DuckDB and `dbscan`. It only clusters.

python benchmarks/peers/duckdb_script.py 'FOLDER/*.txt'     T-Drive, at 20 minutes, 1 km and 30
python benchmarks/peers/duckdb_script.py sf-cabs.parquet    the cabs, at 2 minutes, 300 m and 8
"""

import sys
from itertools import pairwise

import duckdb
import numpy as np

sys.modules["sklearn"] = None  # spares `dbscan` a slow import that it does not need
from dbscan import DBSCAN  # noqa: E402

TDRIVE = """read_csv(?, header = false, auto_detect = false,
                     columns = {'id': 'INTEGER', 'time': 'TIMESTAMP', 'lon': 'DOUBLE', 'lat': 'DOUBLE'})"""
rows, minutes, eps, min_points, latitude = (
    ("read_parquet(?)", 2, 300, 8, 37.8) if sys.argv[1].endswith(".parquet") else (TDRIVE, 20, 1000, 30, 39.9)
)
QUERY = f"""
    SELECT epoch_us(time) // {minutes * 60_000_000} AS period, arg_max(lat, time) AS lat, arg_max(lon, time) AS lon
    FROM {rows}
    WHERE abs(lat) <= 90 AND abs(lon) <= 180 AND (lat != 0 OR lon != 0)
    GROUP BY period, id ORDER BY period
"""

found = duckdb.execute(QUERY, [sys.argv[1]]).fetchnumpy()
metres = np.column_stack([found["lon"] * np.cos(np.radians(latitude)), found["lat"]]) * 111_195
starts = [0, *(np.flatnonzero(np.diff(found["period"])) + 1), len(metres)]
labels = (DBSCAN(metres[start:stop], eps=eps, min_samples=min_points)[0] for start, stop in pairwise(starts))
print(sum(len(np.unique(period[period >= 0])) for period in labels), "clusters")
