import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from dense.core.fixes import Fixes
from dense.traces.options import ReadOptions
from dense.traces.sensor_values import read_sensor
from dense.traces.trace import read_trace

ROWS = pl.DataFrame(
    {
        "id": "a",
        "time": [f"2024-05-01T10:0{minute}:00Z" for minute in (0, 1, 1, 1, 2, 3, 4, 5)],
        "lat": [51.1, 51.2, 51.2, 51.2, 0, 51.3, 51.4, 51.5],
        "lon": [7.1, 7.2, 7.2, 7.2, 0, 7.3, 7.4, 7.5],
        "Noise": ["60.123456789", "61", "63", "loud", "99", None, "loud", "-4"],
        "speed": [-1.0, 2, 1, 0, 9, 0.1, 4, 5],
    }
)


def saved(kind, folder):
    path, rows = folder / f"a.{kind}", ROWS.to_dicts()
    if kind in ("polars", "pandas"):
        return ROWS if kind == "polars" else pd.DataFrame(rows)
    if kind == "geojson":
        points = [{"type": "Point", "coordinates": [row.pop("lon"), row.pop("lat")]} for row in rows]
        features = [{"geometry": point, "properties": row} for point, row in zip(points, rows, strict=True)]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    elif kind == "gpx":
        point = '<trkpt lat="{lat}" lon="{lon}"><time>{time}</time><speed>{speed}</speed><Noise>{Noise}</Noise></trkpt>'
        path.write_text(f"<gpx><trk><trkseg>{''.join(point.format(**row) for row in rows)}</trkseg></trk></gpx>")
    else:
        getattr(ROWS, f"write_{kind}")(path)
    return path


def values(source, name, options=None):
    with read_trace(source, options, period_us=60_000_000) as trace:
        return read_sensor(source, options, name).at(trace.sample())


@pytest.mark.parametrize("kind", ["csv", "parquet", "ndjson", "json", "geojson", "gpx", "polars", "pandas"])
def test_each_fix_gets_the_greatest_value_of_its_rows(kind, tmp_path):
    source = saved(kind, tmp_path)
    np.testing.assert_array_equal(values(source, "noise"), [60.123456789, 63, np.nan, np.nan, -4])
    np.testing.assert_array_equal(values(source, "speed"), [-1, 2, 0.1, 4, 5])
    assert read_sensor(source, None, "light") is None


def test_the_options_apply_and_the_unit_is_the_files(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "a,03/04/2021 10:00,51.1,7.1,36,5\na,03/20/2021 10:00,51.1,7.1,72,6\na,03/20/2021 10:00,51.1,7.1,9,7\n"
    )
    options = ReadOptions(columns="id,time,lat,lon,speed_kmh,noise", tz="Europe/Berlin", where="speed > 10")
    assert values(path, "NOISE", options).tolist() == [5, 6]
    assert values(path, "speed", options).tolist() == [36, 72]


def test_a_file_without_the_column_gives_nan(tmp_path):
    ROWS.head(1).write_csv(tmp_path / "a.csv")
    ROWS.tail(1).drop("Noise").write_csv(tmp_path / "b.csv")
    np.testing.assert_array_equal(values(tmp_path, "noise"), [60.123456789, np.nan])
    assert len(read_sensor(tmp_path, None, "noise").at(Fixes.of())) == 0


def test_rows_that_differ_in_one_field_stay_apart():
    device, second, lat, lon = np.indices((12, 12, 12, 12)).reshape(4, -1)
    table = pl.DataFrame({"id": device, "time": 1_700_000_000 + second, "lat": 1.0 + lat, "lon": 1.0 + lon})
    table = table.with_row_index("noise")
    with read_trace(table) as trace:
        assert sorted(read_sensor(table, None, "noise").at(trace.sample())) == list(range(len(table)))
