import gzip
import json

import geopandas
import pandas as pd
import polars as pl
import pytest

from dense import InputError
from dense.traces import sources
from tests.traces.traces import ROWS, clock, read

RECORDS = [{"id": id, "time": clock(time), "lat": lat, "lon": lon} for id, time, lat, lon in ROWS]
FEATURES = [
    {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": [lon, lat, 9]},
        "properties": {"id": id, "t": time},
    }
    for id, time, lat, lon in ROWS
]
NESTED = [{"device": {"id": id}, "ts": time * 1000, "at": {"lat": lat, "lng": lon}} for id, time, lat, lon in ROWS]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines(RECORDS)),
        ("a.jsonl.gz", "\ufeff" + lines(NESTED)),
        ("a.ndjson", lines(FEATURES)),
        ("a.json", lines(RECORDS)),
        ("a.jsonl", json.dumps(RECORDS)),
        ("a.json", json.dumps(RECORDS, indent=1)),
        ("a.json", json.dumps({"count": 3, "data": NESTED})),
        ("a.geojson", json.dumps({"type": "FeatureCollection", "features": FEATURES})),
    ],
    ids=range(8),
)
def test_json(save, name, content):
    assert read(save(content, name))[0] == ROWS


@pytest.mark.parametrize("line", ['{"id": "x", "ti', "[1, 2]", "7", "[" * 100_000], ids=range(4))
def test_a_broken_json_line_costs_only_itself(save, line):
    rows, stats = read(save(lines(RECORDS[:1]) + line + "\n\n" + lines(RECORDS[1:]), "a.jsonl"))
    assert (rows, stats.reasons()) == (ROWS, {"malformed": 1})


@pytest.mark.parametrize(
    "text",
    ["[{}", "[{},]", "[{} {}]", "[{}] 1", '{"features": 1}', '{"features": [{}]', '{"a" 1}', "7", "[" * 99_999],
    ids=range(9),
)
def test_a_broken_json_document_is_refused(save, text):
    with pytest.raises(InputError, match="not valid JSON"):
        read(save(text, "a.json"))


def test_a_json_document_may_gain_keys_late(save, monkeypatch):
    monkeypatch.setattr("dense.traces.formats.json_documents._ROWS", 1)
    rows, stats = read(save(json.dumps({"features": [{"note": "x"}, *RECORDS], "bbox": [1]}, indent=1), "a.json"))
    assert (rows, stats.received) == (ROWS, len(ROWS) + 1)


@pytest.mark.parametrize("name", ["a.json.gz", "a.gpx.gz", "a.parquet.gz"])
def test_a_file_that_swells_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("dense.traces.opener.LARGEST_WHOLE", 1 << 20)
    (tmp_path / name).write_bytes(gzip.compress(b"[" + b" " * (2 << 20)))
    with pytest.raises(InputError, match="over 1 MB"):
        read(tmp_path / name)


def test_a_line_string_with_times_is_a_track(save):
    geometry = {"type": "LineString", "coordinates": [[lon, lat] for *_, lat, lon in ROWS]}
    feature = {"type": "Feature", "id": 7, "geometry": geometry, "properties": {"coordTimes": [row[1] for row in ROWS]}}
    assert read(save(json.dumps(feature), "a.geojson"))[0] == [("7", *row[1:]) for row in ROWS]


def gpx(*tracks):
    def points(rows):
        point = '<trkpt lat="{}" lon="{}"><ele>1</ele><time>{}</time></trkpt>'
        return "".join(point.format(lat, lon, clock(time, "%FT%TZ")) for _, time, lat, lon in rows)

    body = "".join(f"<trk><name>{name}</name><trkseg>{points(rows)}</trkseg></trk>" for name, rows in tracks)
    return f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><wpt lat="1" lon="1"/>{body}</gpx>'


def test_a_gpx_file_is_one_device_unless_its_tracks_overlap(save):
    rows, _ = read(save(gpx(("out", ROWS[:2]), ("back", ROWS[2:])), "ann.gpx"))
    assert rows == [("ann", *row[1:]) for row in ROWS]
    rows, _ = read(save(gpx(("p", ROWS), ("q", ROWS[1:2])), "race.gpx"))
    assert [row[0] for row in rows] == ["p", "p", "q", "p"]


@pytest.mark.parametrize("name", ["a.gpx", "a.geojson", "a.parquet", "a.jsonl", "a.xlsx"])
def test_a_file_that_is_not_what_it_says_is_named(save, name):
    with pytest.raises(InputError, match=name):
        read(save("<gpx>{[", name))


def test_parquet_in_pieces_and_in_partitions(tmp_path, monkeypatch):
    frame = pl.DataFrame(RECORDS).with_columns(pl.col("time").str.to_datetime(time_unit="ns"))
    frame.write_parquet(tmp_path / "a[1].parquet")
    frame.write_parquet(tmp_path / "hive", partition_by="id")
    monkeypatch.setattr(sources, "TASK_BYTES", 64)
    assert read(tmp_path / "a[1].parquet")[0] == read(tmp_path / "hive")[0] == ROWS


def test_frames(tmp_path):
    frame = pd.DataFrame(RECORDS).assign(time=lambda rows: pd.to_datetime(rows.time), extra=[{}, [], None])
    zoned = frame.assign(
        time=frame.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), id=frame.id.astype("category")
    )
    points = geopandas.GeoDataFrame(
        frame[["id", "time"]], geometry=geopandas.points_from_xy(frame.lon, frame.lat), crs=4326
    )
    points.to_parquet(tmp_path / "a.parquet")
    sources = frame, zoned, frame.set_index("time"), points, tmp_path / "a.parquet", pl.DataFrame(RECORDS).lazy()
    for source in sources:
        assert read(source)[0] == ROWS
    assert [row[2:] for row in read(points.to_crs(3857))[0]] == [pytest.approx(row[2:]) for row in ROWS]


def test_gaps_in_a_frame_are_counted():
    frame = pd.DataFrame({"id": [1, None, 3, 4], "time": [1, 2, None, 4], "lat": [1, 1, 1, None], "lon": 2.0})
    rows, stats = read(frame)
    assert (rows, stats.reasons()) == ([("1", 1, 1, 2)], {"no_device": 1, "no_position": 1, "no_time": 1})
