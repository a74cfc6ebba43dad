"""The peer: what a skilled user would write for T-Drive with DuckDB and `dbscan`. It only clusters.

python benchmarks/peers/duckdb_script.py 'FOLDER/*.txt'
"""

import sys
from itertools import pairwise

import duckdb
import numpy as np

sys.modules["sklearn"] = None  # spares `dbscan` a slow import that it does not need
from dbscan import DBSCAN  # noqa: E402

QUERY = """
    SELECT epoch_us(time) // 1200000000 AS period, arg_max(lat, time) AS lat, arg_max(lon, time) AS lon
    FROM read_csv(?, header = false, auto_detect = false,
                  columns = {'id': 'INTEGER', 'time': 'TIMESTAMP', 'lon': 'DOUBLE', 'lat': 'DOUBLE'})
    WHERE abs(lat) <= 90 AND abs(lon) <= 180 AND (lat != 0 OR lon != 0)
    GROUP BY period, id ORDER BY period
"""

found = duckdb.execute(QUERY, [sys.argv[1]]).fetchnumpy()
metres = np.column_stack([found["lon"] * np.cos(np.radians(39.9)), found["lat"]]) * 111_195
starts = [0, *(np.flatnonzero(np.diff(found["period"])) + 1), len(metres)]
labels = (DBSCAN(metres[start:stop], eps=1000, min_samples=30)[0] for start, stop in pairwise(starts))
print(sum(len(np.unique(period[period >= 0])) for period in labels), "clusters")
