"""Archives, workbooks, map layers and the other forms in which traces are published."""

import gzip
import json
import sys
import zipfile
from datetime import datetime, timedelta

import geopandas
import polars as pl
import pyarrow.parquet
import pytest
import shapely
import xlsxwriter

from dense import InputError
from dense.traces import archives, sources
from dense.traces.formats import layers, lines
from tests.traces.test_positions import ROME, near
from tests.traces.traces import NOON, ROWS, clock, read, table


def naive(seconds):
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def points(crs):
    ids, times, lat, lon = zip(*ROME, strict=True)
    columns = {"vehicle": ids, "time": [clock(time, "%FT%TZ") for time in times], "x": 1.0, "y": 2.0}
    return geopandas.GeoDataFrame(columns, geometry=geopandas.points_from_xy(lon, lat), crs=4326).to_crs(crs)


def test_a_zip_is_read_like_a_folder(tmp_path, monkeypatch):
    for module in (sources, lines):
        monkeypatch.setattr(module, "TASK_BYTES", 40)
    points(4326).to_parquet(tmp_path / "p.parquet")
    members = {
        "day/a.csv": table(rows=ROWS[:2]),
        "day/b.csv.gz": gzip.compress(table(rows=ROWS[2:]).encode()),
        "p.parquet": (tmp_path / "p.parquet").read_bytes(),
        "README.txt": "About",
        "__MACOSX/day/._a.csv": "\0",
    }
    rows, stats = read(zipped(tmp_path / "day.zip", members))
    assert (sorted(rows), stats.received) == (sorted(ROWS + ROME), 6)


def test_a_zips_metadata_is_passed_over(tmp_path):
    about = {"animals.csv": "tag-id,animal-id,mass\n1,a,3.2\n", "package.json": '{"name": "storks"}'}
    rows, stats = read(zipped(tmp_path / "study.zip", about | {"about.txt": "Version 2\n", "gps.csv": table()}))
    assert rows == ROWS
    assert all(any(name in note for note in stats.notes) for name in about)
    with pytest.raises(InputError, match="named like a time") as refusal:
        read(zipped(tmp_path / "about.zip", {f"{n}.csv": about["animals.csv"] for n in range(20)}))
    assert str(refusal.value).count("Passed over") == 2


@pytest.mark.parametrize("name", ["plot.plt", "notes.xlsx"])
def test_a_file_that_only_shares_an_extension_does_not_stop_a_folder(save, tmp_path, name):
    save(table()), save("set terminal png\n", name)
    rows, stats = read(tmp_path)
    assert rows == ROWS
    assert name in stats.notes[-1]
    with pytest.raises(InputError, match=name):
        read([tmp_path / name, tmp_path / "trace.csv"])


def test_a_zip_beside_its_unpacked_files_counts_once(save, tmp_path):
    text = table("{time},{lat},{lon}\n", "time,lat,lon\n")
    save(text, "cabs/7.csv"), zipped(tmp_path / "cabs.zip", {"7.csv": text})
    assert read(tmp_path)[0] == [("7", *row[1:]) for row in ROWS]


def test_zips_past_the_limits_or_damaged_are_refused(save, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_SMALL", 1000)
    monkeypatch.setattr(archives, "MOST_MEMBERS", 2)
    whole = zipped(tmp_path / "a.zip", {"a.csv": table()}).read_bytes()
    refusals = {
        "times its size": zipped(tmp_path / "b.zip", {"a.csv": " " * 10**6}),
        "over 2 files": zipped(tmp_path / "c.zip", dict.fromkeys("abc", "")),
        "within a zip": zipped(tmp_path / "d.zip", {"a.zip": whole}),
        "Nothing to read.*a.pdf": zipped(tmp_path / "e.zip", {"a.pdf": ""}),
        "not a whole zip": save(whole[:-30], "f.zip"),
        r"g\.zip/a\.csv": save(whole[:50] + b"!!!!" + whole[54:], "g.zip"),
    }
    for message, path in refusals.items():
        with pytest.raises(InputError, match=message):
            read(path)


@pytest.mark.parametrize("apart", [False, True])
def test_a_workbook_with_a_title_typed_cells_and_a_sheet_of_notes(tmp_path, apart):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        book.add_worksheet("About").write_column(0, 0, ["Exported by the depot", 2021])
        for rows in (ROWS[:1], ROWS[1:]):
            sheet = book.add_worksheet()
            sheet.write(0, 0, "Fleet, March")
            sheet.write_row(2, 0, ["ID", "Lat", "Lon", *["Date"] * apart, "Time"])
            for line, (id, seconds, lat, lon) in enumerate(rows, 3):
                when = naive(seconds + 3600)
                sheet.write_row(line, 0, [id, lat, lon, *([when.date(), when.time()] if apart else [when])])
    rows, stats = read(tmp_path / "a.xlsx", tz="Europe/Rome")
    assert rows == ROWS and "[About]" in stats.notes[-1]


def test_a_sheet_with_a_cell_in_its_far_corner_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1), sheet.write("XFD4000", 1)
    with pytest.raises(InputError, match="reaches XFD4000"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize("crs", [4326, 32633])
@pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
def test_map_layers_plain_or_zipped_are_in_their_own_system(tmp_path, monkeypatch, name, crs):
    monkeypatch.setattr(layers, "_ROWS", 2)
    points(crs).to_file(tmp_path / name)
    archive = zipped(tmp_path / "all.zip", {f"in/{path.name}": path.read_bytes() for path in tmp_path.glob("a.*")})
    assert read(tmp_path / name, crs="EPSG:3857")[0] == read(archive)[0] == near(ROME)


def test_a_map_of_zones_beside_the_traces_is_passed_over(save, tmp_path, monkeypatch):
    geopandas.GeoSeries([shapely.box(0, 0, 1, 1)], crs=4326).to_file(tmp_path / "zones.shp")
    save(table())
    assert read(tmp_path)[0] == ROWS
    with pytest.raises(InputError, match="no layer of points"):
        read(tmp_path / "zones.shp")
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(InputError, match="'geo' extra"):
        read(tmp_path / "zones.shp")


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.plt", "a.ods", "a.kml"])
def test_a_file_of_another_kind_is_named(save, name):
    with pytest.raises(InputError, match=name):
        read(save(table(), name))


def test_geolife_has_a_folder_for_each_person_and_times_in_utc(save, tmp_path):
    preamble = "Geolife trajectory\r\nWGS 84\r\nAltitude is in Feet\r\nReserved 3\r\n0,2,255,T,0,0,2,1\r\n0\r\n"
    trips = [("000", NOON, 39.9, 116.4), ("001", NOON + 1, 39.5, 116.5), ("000", NOON + 86_400, 40.0, 116.0)]
    for person, time, lat, lon in trips:
        row = f"{lat},{lon},0,492,{25_569 + time / 86_400},{clock(time, '%F,%T')}\r\n"
        save(preamble + row, f"Data/{person}/Trajectory/{time}.plt")
    save("Start Time\tEnd Time\tMode\n2021/03/20 12:00:00\t2021/03/20 13:00:00\tbus\n", "Data/000/labels.txt")
    assert read(tmp_path, tz="Asia/Shanghai")[0] == trips


@pytest.mark.parametrize("crs", [4326, 32633])
@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
def test_geoparquet_names_its_column_and_system(tmp_path, encoding, crs):
    points(crs).rename_geometry("where").to_parquet(tmp_path / "a.parquet", geometry_encoding=encoding)
    assert read(tmp_path / "a.parquet")[0] == near(ROME)


def test_native_points_with_no_arrow_extension(tmp_path):
    geo = {"primary_column": "p", "columns": {"p": {"encoding": "point", "geometry_types": ["Point"]}}}
    frame = pl.DataFrame([{"id": id, "time": time, "p": {"x": lon, "y": lat}} for id, time, lat, lon in ROME])
    frame.write_parquet(tmp_path / "a.parquet", metadata={"geo": json.dumps(geo)})
    assert read(tmp_path / "a.parquet")[0] == ROME


@pytest.mark.parametrize(
    ("int96", "name", "shift_s"), [(True, "time", 0), (False, "time", 3600), (False, "time_utc", 0)]
)
def test_sparks_times_and_those_named_utc_ignore_the_zone(tmp_path, int96, name, shift_s):
    rows = [{"id": id, name: naive(time + shift_s), "lat": lat, "lon": lon} for id, time, lat, lon in ROWS]
    arrow = pl.DataFrame(rows).to_arrow()
    pyarrow.parquet.write_table(
        arrow, tmp_path / "a.parquet", use_deprecated_int96_timestamps=int96, store_schema=False
    )
    assert read(tmp_path / "a.parquet", tz="Europe/Rome")[0] == ROWS


def test_moving_features(save):
    moving = {"type": "MovingPoint", "datetimes": [clock(r[1]) for r in ROME], "coordinates": [r[:1:-1] for r in ROME]}
    feature = {"type": "Feature", "properties": {"id": 7}, "temporalGeometry": moving}
    for document in ({"features": [feature]}, feature | {"temporalProperties": [{"wind": {"values": [3]}}]}):
        assert read(save(json.dumps(document), "a.json"))[0] == [("7", *row[1:]) for row in ROME]


@pytest.mark.parametrize("path", ["", " "])
def test_an_empty_path_is_not_the_current_folder(path):
    with pytest.raises(InputError, match="empty"):
        read(path)
