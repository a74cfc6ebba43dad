import json
import sys

import geopandas
import polars as pl
import pytest
import shapely

from dense import DenseError, InputError
from dense.traces.positions import transformer
from dense.traces.values import numbers
from tests.traces.traces import NOON, ROWS, read, suggestions, table

ROME = [(f"d{n}", NOON + n, 41.9 + n / 1024, 12.5) for n in range(3)]
IN_UTM = geopandas.points_from_xy([12.5] * 3, [row[2] for row in ROME], crs=4326).to_crs(32633)
UTM = [(*row[:2], point.y, point.x) for row, point in zip(ROME, IN_UTM, strict=True)]


def near(rows):
    return [(*row[:2], pytest.approx(row[2], abs=1e-8), pytest.approx(row[3], abs=1e-8)) for row in rows]


def one_column(spelling, name="location", rows=ROME):
    return table(f'{{id}},{{time}},"{spelling}"\n', f"vehicle,time,{name}\n", rows)


@pytest.mark.parametrize("spelling", ["({lat}, {lon})", "{lat},{lon}", "[{lat}, {lon}, 12]", "{lat} {lon}"])
def test_a_bare_pair_is_a_choice_between_two_places(save, spelling):
    path = save(one_column(spelling))
    offered = suggestions(path)
    assert "Rome, Italy" in offered["latlon=location"] and "Eritrea" in offered["lonlat=location"]
    assert read(path, columns="latlon=location")[0] == ROME


@pytest.mark.parametrize(
    ("spelling", "name", "rows"),
    [
        ("{lat},{lon}", "location", ROWS),
        ("{lon},{lat}", "coordinates", ROWS),
        ("{lon},{lat}", "position", [*ROWS, *(("z", NOON + 9000 + n, 1.5, 2.5) for n in range(9))]),
        ("{lat},{lon}", "LatLng", ROME),
        ("{lon},{lat}", "lon_lat", ROME),
        ("SRID=4326;POINT({lon} {lat})", "geom", ROME),
    ],
)
def test_values_or_a_name_may_settle_the_order(save, spelling, name, rows):
    assert read(save(one_column(spelling, name, rows)))[0] == rows


def test_points_with_no_header_are_a_choice_and_where_sees_their_degrees(save):
    path = save(table("{id};{time}+00;POINT({lat} {lon})\n", "", ROME), "taxi.txt")
    assert "Rome" in suggestions(path)["id,time,latlon"]
    assert read(path, columns="id,time,latlon", where="lat > 41.9")[0] == ROME[1:]


@pytest.mark.parametrize(
    "text", [one_column("POINT({lat} {lon})", "the geom", ROWS), table(header="id,time,Lon,Lat\n")], ids=range(2)
)
def test_the_advice_for_swapped_coordinates_works(save, text):
    (columns,) = suggestions(save(text))
    assert read(save(text), columns=columns)[0] == ROWS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("srid", "rows"), [(4326, ROME), (32633, UTM)])
def test_hexadecimal_points_as_postgis_prints_them(save, srid, rows):
    points = shapely.set_srid(shapely.points([row[:1:-1] for row in rows]), srid)
    hexed = shapely.to_wkb(points, hex=True, include_srid=True)
    text = table(
        "{id},{time},{lat}\n", "id,time,geom\n", [(*row[:2], h, 0) for row, h in zip(rows, hexed, strict=True)]
    )
    found, stats = read(save(f"{text}x,{NOON},POINT(nan nan)\ny,{NOON},oops\n"))
    assert (found, stats.reasons()) == (near(ROME), {"no_position": 2})


def test_lists_and_nested_points(save):
    records = [{"id": id, "t": t, "loc": {"type": "Point", "coordinates": [x, y]}} for id, t, y, x in ROWS]
    pairs = [record | {"loc": record["loc"]["coordinates"]} for record in records]
    for source in (save(json.dumps(records), "a.json"), save(json.dumps(pairs), "b.json"), pl.DataFrame(pairs)):
        assert read(source)[0] == ROWS


@pytest.mark.parametrize("row", ["{id},{time},{lon:.4f},{lat:.4f}\n", '"{id}",{time},{lon},{lat}\n'])
@pytest.mark.parametrize("header", ["id,time,x,y\n", "id,time,Easting,Northing\n"])
def test_projected_coordinates_need_their_system(save, row, header):
    path = save(table(row, header, [*UTM, ("lost", NOON, 0, 0)]))
    with pytest.raises(InputError, match="--crs"):
        read(path)
    rows, stats = read(path, crs="EPSG:32633")
    assert (rows, stats.reasons()) == (near(ROME), {"zero_position": 1})


def test_marks_between_thousands_and_full_width_digits():
    spellings = [
        "4,640,983.5",
        "4.640.983,5",
        "4 640 983,5",
        "4'640'983.5",
        "４６４０９８３．５",
        "41,983",
        "4,640,983",
        None,
    ]
    assert numbers(pl.Series(spellings)).to_list() == [4_640_983.5] * 5 + [41.983, None, None]


@pytest.mark.parametrize(("crs", "message"), [("EPSG:32633", "look like degrees"), ("UTM?", "not a reference system")])
def test_a_wrong_system_is_refused(save, crs, message):
    with pytest.raises(InputError, match=message):
        read(save(table(rows=ROME)), crs=crs)


def test_a_missing_library_is_named_by_its_extra(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyproj", None)
    transformer.cache_clear()
    with pytest.raises(DenseError, match="'geo' extra"):
        read(save(table()), crs="EPSG:32633")


def test_longitudes_from_0_to_360_but_not_one_bad_longitude(save):
    pacific = [("a", NOON + n, -17.5, lon) for n, lon in enumerate([179.25, 179.5, 179.75, -179.75])]
    for rows in (pacific, [("a", NOON, 40.75, -74.0)]):
        assert read(save(table(rows=[(*row[:3], row[3] % 360) for row in rows])))[0] == rows
    assert read(save(table(rows=[*ROME, ("a", NOON, 41.9, 250.0)])))[1].reasons() == {"out_of_range": 1}


def test_x_and_y_are_preferred_to_projected_columns_beside_them(save):
    assert read(save(table("{id},{time},{lon},{lat},290000,4640000\n", "id,time,x,y,easting,northing\n")))[0] == ROWS


def test_the_longitude_that_ais_gives_for_none_is_not_wrapped(save):
    rows, stats = read(save(table(rows=[("a", NOON, -17.0, 178.4), ("b", NOON, -17.0, 181)])))
    assert (len(rows), stats.reasons()) == (1, {"out_of_range": 1})
