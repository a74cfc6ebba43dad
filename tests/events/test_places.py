"""Where events are: the user's own names, what viewers are told, the table, and filters by area."""

import csv
import json

import numpy as np
import pytest
from rich.cells import cell_len

import dense
from dense.cli.findings import print_findings
from dense.core import codec
from dense.core.errors import InputError
from dense.events.chronicle import Events
from dense.events.output.features import features
from dense.events.output.privacy import blur_events, blur_period
from dense.events.published import Clusters, Period
from dense.traces.formats.shape_files import read_places
from tests.nodes import graph
from tests.replay.crowds import START, crowd, frame
from tests.web.served import crowd as sent
from tests.web.served import served  # noqa: F401

SETTINGS = {"eps": "30m", "min_points": 4, "period": "1m", "ttl": "1m", "routine": False, "budget": 0}
LAT, LON = 48.0, 11.0
M = 1 / 111_195  # of latitude


def feature(name, kind, coordinates):
    return {"type": "Feature", "properties": {"name": name}, "geometry": {"type": kind, "coordinates": coordinates}}


def box(name, north_m, reach_m, lat=LAT, lon=LON):
    (south, north), wide = (lat + (north_m + way * reach_m) * M for way in (-1, 1)), 1.5 * reach_m * M
    ring = [[lon - wide, south], [lon + wide, south], [lon + wide, north], [lon - wide, north]]
    return feature(name, "Polygon", [ring])


def point(name, north_m):
    return feature(name, "Point", [LON, LAT + north_m * M])


def saved(folder, *places, name="places.geojson"):
    (folder / name).write_text(json.dumps({"type": "FeatureCollection", "features": places}))
    return folder / name


def places(events):
    return [one["properties"]["place"] for one in features(events)]


@pytest.mark.parametrize(
    ("given", "place"),
    [
        ([box("District", 0, 3000), box("Yard", 0, 50), point("Gate", 10)], "Yard"),
        ([box("District", 0, 3000), point("Far gate", 200), point("Gate", -100)], "Gate"),
        ([box("District", 0, 3000), point("Gate", 400)], "District"),
        ([box("Yard", 100, 50), point("Gate", 400)], "near Gate"),
        ([feature("Gates", "MultiPoint", [[LON, LAT + 1], [LON, LAT]])], "Gates"),
        ([box(7, 0, 50) | {"properties": {"NAME": 7}}], "7"),
        ([box("Yard", 100, 50), point("Gate", 600)], None),
    ],
)
def test_the_smallest_or_nearest_of_the_users_places_names_an_event(tmp_path, given, place):
    found, unnamed = (dense.detect(frame(crowd()), places=file, **SETTINGS) for file in (saved(tmp_path, *given), None))
    assert found.events["place"].to_list() == [place or unnamed.events["place"][0]]
    assert found.events["place_group"][0] == (place or unnamed.events["place_group"][0]).removeprefix("near ")
    assert " of " in unnamed.events["place"][0]
    assert b"own_place" not in codec.pack(unnamed.results.sightings())


def test_a_viewer_gets_the_place_of_the_blurred_centre(tmp_path):
    file = saved(tmp_path, box("Doorstep", 0, 1))
    ((end_us, seen),) = dense.detect(frame(crowd()), places=file, **SETTINGS).results.sightings().items()
    period = Period(end_us, 12, False, Clusters.zeros(0), seen, np.zeros(0, int), *np.zeros((2, 0, 2), int))
    events = Events.of(codec.unpack(codec.pack(period)))
    assert places(events) == ["Doorstep"] != places(blur_events(events)) == places(Events.of(blur_period(period)))


@pytest.mark.parametrize(("reach_m", "named"), [(550, False), (3000, True)])
def test_a_lone_device_is_placed_no_more_finely_than_its_cell(tmp_path, reach_m, named):
    file = saved(tmp_path, box("Ward", 0, reach_m, 48.0, 11.004), point("Clinic", 0))
    rows = [row for n in range(5) for row in crowd(1, lat=LAT + 40 * n * M, lon=LON + 1e-4 * n, name=f"d{n}")]
    events = dense.detect(frame(rows), places=file, **SETTINGS | {"min_points": 1}).results.chronicle.events()
    assert places(events) == ["Clinic"] * 5
    ((place, _),) = {
        (one["properties"]["place"], one["properties"]["place_group"]) for one in features(blur_events(events))
    }
    assert "Clinic" not in place and "." not in place and (place == "Ward") == named


def test_names_stay_text_in_the_terminal_the_csv_and_the_page(tmp_path, capsys):
    name = "=1+1 [red]\x1b[2J\u202e</script><b>東京\ud800\nend"
    found = dense.detect(frame(crowd()), places=saved(tmp_path, point(name, 0)), **SETTINGS)
    report = found.write(tmp_path / "out")
    print_findings(found)
    assert r"=1+1 [red]\x1b[2J\u202e</script><b>東京\ud800 end" in capsys.readouterr().out
    with (tmp_path / "out" / "events.csv").open(encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert row["place"].startswith("'=1+1") and row["place_group"].startswith("'=1+1")
    assert "<b>東京" not in report.read_text(encoding="utf-8") + found._repr_html_()


def test_repeats_at_one_place_take_one_entry_of_the_table(tmp_path, capsys):
    airport = [crowd(9 - n, START + 600 * n, lat=LAT + 150 * n * M, name=f"a{n}") for n in range(4)]
    mall = [crowd(5, START + 600 * n, lat=LAT + (4000 + 2000 * n) * M, name=f"m{n}") for n in range(2)]
    rows = [row for each in [*airport, *mall, crowd(4, lat=49.0, name="o")] for row in each]
    print_findings(dense.detect(frame(rows), places=saved(tmp_path, box("大型 Mall", 5000, 2000)), **SETTINGS))
    table = capsys.readouterr().out.partition("Times are in Europe/Berlin")[2].strip().splitlines()[1:]
    heading, _, _, first, first_details, second, second_details, _, last_details, credit = table
    assert heading.split()[:2] == ["Place", "Pattern"] and "GeoNames" in credit
    assert " km " in first and "Sun 2020-09-13 14:31" in first_details and first_details.endswith("+3 here")
    assert second.startswith("大型 Mall") and second_details.endswith("+1 here") and "here" not in last_details
    assert {cell_len(line) for line in (heading, first, second)} == {80} == {max(map(cell_len, table))}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "holds no place"),
        ([point("a", 0), point(" ", 0)], "item 2, has no name"),
        ([point("a", 0) | {"properties": {"title": "a"}}], "Its properties are 'title'"),
        ([point("a", 0)["geometry"]], "has no name"),
        ([point("a" * 121, 0)], "Shorten it to 120"),
        ([feature("a", "Point", [48.0, 111.0])], "look swapped"),
        ([feature("a", "Point", [None, 1])], r"not \[longitude, latitude\]"),
        ([feature("a", "MultiPoint", ["12"])], r"not \[longitude, latitude\]"),
        ([feature("a", "LineString", [[1, 1], [2, 2]])], "as a Polygon or a Point"),
    ],
)
def test_bad_places_are_named(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        read_places(saved(tmp_path, *given))


async def test_a_node_names_events_for_viewers_even_after_it_stops(served, tmp_path):  # noqa: F811
    file = saved(tmp_path, box("Alexanderplatz", 0, 300, 52.5, 13.4))
    (tmp_path / "app.yaml").write_text(graph("phones").replace("input: clusters", f"input: clusters, places: {file}"))
    await served.dense("submit", tmp_path / "app.yaml")
    await served.call("POST", "/v1/fixes/phones", sent(time=START))
    await served.publish(START + 60)
    await served.call("DELETE", "/v1/apps/phones")
    (event,) = (await served.call("GET", "/v1/apps/phones/events", token=served.token("viewer")))["features"]
    assert event["properties"]["place"] == event["properties"]["place_group"] == "Alexanderplatz"
    listed = await served.dense("events")
    assert "Times are in Europe/Berlin" in listed and "\nAlexanderplatz " in listed


@pytest.mark.parametrize(
    ("setting", "started"),
    [
        ("inside: yard.json", {"Yard": 1}),
        ("outside: yard.json", {"Square": 1}),
        ("inside: yard.json, outside: yard.json", {}),
        ("min_duration: 3m", {"Yard": 4}),
        ("pattern: crowd", {"Yard": 1, "Square": 1}),
        ("pattern: [jam, moving, arrivals]", {}),
    ],
)
def test_a_filter_chooses_by_area_duration_and_pattern(tmp_path, setting, started):
    saved(tmp_path, box("Yard", 0, 100), name="yard.json")
    saved(tmp_path, box("Yard", 0, 100), point("Square", 5000))
    more = f"some: {{use: filter, input: events, {setting}}}\n  log: {{use: file, input: some}}"
    text = graph("a", ttl="1m", more=more).replace("input: clusters", "input: clusters, places: places.geojson")
    (tmp_path / "app.yaml").write_text(text)
    rows = [row for minute in range(6) for row in crowd(time=START + 60 * minute)]
    rows += [row for minute in range(3) for row in crowd(time=START + 60 * minute, lat=LAT + 5000 * M, name="s")]
    notices = dense.run(tmp_path / "app.yaml", frame(rows)).notices
    told = [one for one in notices if one["type"] == "dense.event.started"]
    assert {one["data"]["properties"]["place"]: int(one["time"][14:16]) - 30 for one in told} == started
