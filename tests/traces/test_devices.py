import json

import polars as pl
import pytest

from dense import InputError
from tests.traces.traces import NOON, clock, read, suggestions, table

WALK = [(str(n), NOON + 20 * n, 41.9 + n * 1e-4, 12.48) for n in range(12)]


def devices(source, **options):
    return sorted({row[0] for row in read(source, **options)[0]})


def numbered(other, value="u7", rows=WALK):
    return table(f"{{id}},{value},{{time}},{{lat}},{{lon}}\n", f"id,{other},time,lat,lon\n", rows)


def test_row_numbers_give_way_to_a_column_that_repeats(save):
    text = numbered("user")
    features = [
        {"id": id, "properties": {"track_id": "u7", "time": time}, "geometry": {"type": "Point", "coordinates": [x, y]}}
        for id, time, y, x in WALK
    ]
    twice = text + text.partition("\n")[2]
    collection = save(json.dumps({"features": features}), "a.geojson")
    for source in (save(text), save(twice, "twice.csv"), collection, pl.read_csv(text.encode())):
        assert devices(source) == ["u7"]
    assert "'user'. The column 'id' never repeats" in (rule := read(save(text))[1].notes[0])
    assert "--columns id=id" in rule
    assert len(devices(save(text), columns="id=id")) == 12


def test_row_numbers_may_start_again_in_each_file(save, tmp_path):
    for user in "abcde":
        save(numbered("user", user), f"{user}.csv")
    assert devices(tmp_path) == list("abcde")


@pytest.mark.parametrize("other", ["name", "agent", "tag"])
def test_a_column_that_only_might_be_the_device_is_offered(save, other):
    path = save(numbered(other))
    offered = suggestions(path)
    assert [len(devices(path, columns=columns)) for columns in offered] == [1, 12]


def test_numbered_rows_that_follow_one_path_are_not_taken_for_a_crowd(save):
    path = save(table(rows=[(n, NOON + n, 41.9 + n * 1e-4, 12.48) for n in range(60)]))
    assert [len(devices(path, columns=columns)) for columns in suggestions(path)] == [1, 60]


def test_files_that_each_number_their_rows_are_told_from_snapshots(save, tmp_path):
    for turn in range(3):
        save(table(rows=[(id, time + turn, *place) for id, time, *place in WALK]), f"logs/{turn}.csv")
        save(table(rows=[(id, time + 600 * turn, *place) for id, time, *place in WALK]), f"polls/{turn}.csv")
    assert [len(devices(tmp_path / "logs", columns=columns)) for columns in suggestions(tmp_path / "logs")] == [3, 12]
    assert len(devices(tmp_path / "polls")) == 12


def test_numbered_rows_of_a_device_at_rest_are_not_taken_for_a_crowd(save):
    path = save(table(rows=[(n, NOON + 10 * n + n % 2, 41.9 + n % 3 * 1e-5, 12.48) for n in range(200)]))
    assert [len(devices(path, columns=columns)) for columns in suggestions(path)] == [1, 200]
    assert len(devices(save(table(rows=[(n, NOON + n * n, 41.9, 12.48) for n in range(200)])))) == 200


@pytest.mark.parametrize(
    "text",
    [table(rows=WALK), numbered("route_id"), numbered("user", rows=[(id, NOON, *place) for id, _, *place in WALK])],
    ids=range(3),
)
def test_a_snapshot_has_a_device_in_each_row(save, text):
    rows, stats = read(save(text))
    assert (len({row[0] for row in rows}), stats.notes[0]) == (12, "Devices are named by the column 'id'.")


def point(tag, row, name=""):
    return f'<{tag} lat="{row[2]}" lon="{row[3]}"><time>{clock(row[1], "%FT%T")}</time><name>{name}</name></{tag}>'


def track(rows):
    return f"<trk><name>Evening Run</name><trkseg>{''.join(point('trkpt', row) for row in rows)}</trkseg></trk>"


def test_files_of_one_name_are_different_devices_unless_their_folders_are_dates(save, tmp_path):
    for folder in ("people/ann", "people/bob", "days/2021-03-20", "days/2021/03/21", "both/a/day1", "both/a/day2"):
        save(f"<gpx>{track(WALK)}</gpx>", f"{folder}/track.gpx")
    save(table("{time},{lat},{lon}\n", "time,lat,lon\n"), "both/b/day1/track.csv")
    assert devices(tmp_path / "people") == ["ann/track", "bob/track"]
    assert devices(tmp_path / "days") == ["track"]
    assert devices(tmp_path / "both") == ["a/track", "b/track"]


def test_waypoints_make_no_devices(save, tmp_path):
    photos = "".join(point("wpt", row, f"IMG_{row[0]}") for row in WALK)
    for runner in "abc":
        save(f"<gpx>{point('wpt', WALK[3], 'Water')}{track(WALK)}</gpx>", f"run/{runner}.gpx")
    assert devices(tmp_path / "run") == list("abc")
    assert devices(save(f"<gpx>{photos}{track(WALK)}</gpx>", "ann.gpx")) == ["ann"]
    assert devices(save(f"<gpx>{photos}</gpx>", "ann.gpx")) == ["ann"]


def test_overlapping_tracks_of_one_name_stay_apart_within_and_between_files(save, tmp_path):
    for name in "ab":
        save(f"<gpx>{track(WALK) * 2}</gpx>", f"{name}.gpx")
    assert len(devices(tmp_path)) == 4


def test_gpx_times_are_utc_even_with_no_zone(save):
    assert read(save(f"<gpx>{track(WALK)}</gpx>", "a.gpx"), tz="Europe/Rome")[0][0][1] == NOON


def test_a_file_with_no_header_is_offered_each_reading_with_its_place(save):
    rows = [(43000 + n, NOON + n, 53.35012, -6.26034 - n / 100) for n in range(12)]
    path = save(table("{time},42,0,{lon:.5f},{lat},177,{id}\n", "", rows))
    offered = suggestions(path)
    assert list(offered) == ["time,-,-,lat,lon,-,id", "time,-,-,lon,lat,-,id"]
    assert "Seychelles" in offered["time,-,-,lat,lon,-,id"] and "Dublin, Ireland" in offered["time,-,-,lon,lat,-,id"]
    assert read(path, columns="time,-,-,lon,lat,-,id")[0][0] == ("43000", *rows[0][1:])


def test_no_columns_are_suggested_where_none_can_be_told(save):
    with pytest.raises(InputError, match="no single column holds times") as refusal:
        read(save(table("{id},{time},{time},{lat},{lon}\n", "")))
    assert "--columns id," not in str(refusal.value)


def test_ids_that_never_repeat_are_noted_even_if_a_stray_date_is_set_aside(save):
    rows = [(n, NOON + n * n, 40 + n % 7 / 100, 116 + n % 5 / 100) for n in range(25)]
    _, stats = read(save(table(rows=[*rows, (25, 86_400, 40.0, 116.0)])))
    assert stats.reasons() == {"stray_date": 1}
    assert any(note.startswith("No id repeats") for note in stats.notes)
