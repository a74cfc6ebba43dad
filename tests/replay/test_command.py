import json

import polars as pl
import pytest
from typer.testing import CliRunner

from dense import InputError
from dense.cli import app, main
from dense.results.report import page
from tests.replay.crowds import SETTINGS, START, crowd, frame

OPTIONS = [word for name, value in SETTINGS.items() for word in (f"--{name.replace('_', '-')}", str(value))]
FILES = ["clusters.csv", "events.csv", "events.geojson", "report.html", "samples.csv", "summary.json"]


@pytest.fixture(autouse=True)
def trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame([*crowd(name="=SUM(A1)"), ("lost", START, 0.0, 0.0)]).write_csv("trace.csv")


def detect(*more, path="trace.csv"):
    return CliRunner().invoke(app, ["detect", path, *OPTIONS, *more], catch_exceptions=False).stdout


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def test_the_files_and_the_console(tmp_path):
    shown = detect("--out", "a/b", "--budget", "100%")
    files = contents(tmp_path / "a/b")
    (event,) = json.loads(files["events.geojson"])["features"]
    summary = json.loads(files["summary.json"])
    assert list(files) == FILES
    assert files["clusters.csv"].decode().splitlines() == [
        "period_end,cluster,event,size,lat,lon",
        f"2020-09-13T12:40:00Z,0,{event['id']},5,48.000002,11.0",
    ]
    samples = pl.read_csv(files["samples.csv"])
    assert samples.columns == ["period_end", "event", "device", "weight", "lat", "lon"]
    assert sorted(samples["device"]) == [f"'=SUM(A1){n}" for n in range(5)]
    assert (summary["received"], summary["accepted"], summary["dropped"]) == (6, 5, {"zero_position": 1})
    assert SETTINGS.items() <= summary["settings"].items()
    assert event["id"] in shown and "1 zero_position" in shown and shown.endswith("a/b/report.html\n")


def test_a_second_run_replaces_results_and_nothing_else(tmp_path):
    detect("--out", ".", "--members", path=".")
    assert len(pl.read_csv("members.csv")) == 5
    assert "Read 6 rows" in detect("--out", ".", path=".")
    assert list(contents(tmp_path)) == [*FILES, "trace.csv"]


def test_a_users_file_of_the_same_name_is_not_overwritten(tmp_path):
    (tmp_path / "samples.csv").write_text("mine")
    with pytest.raises(InputError, match=r"samples\.csv exists"):
        detect("--out", ".")
    assert (tmp_path / "samples.csv").read_text() == "mine"


def test_an_interrupted_run_leaves_things_as_they_were(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    detect("--out", "old")
    before = contents(tmp_path / "old")
    monkeypatch.setattr(page, "report_page", interrupt)
    detect("--out", "old", "--budget", "0"), detect("--out", "new")
    assert contents(tmp_path / "old") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old", "trace.csv"]


def test_an_ignored_zone_holds_no_event(tmp_path):
    ring = [[10.9, 47.9], [11.1, 47.9], [11.1, 48.1], [10.9, 48.1], [10.9, 47.9]]
    (tmp_path / "zones.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    assert "zone to ignore" in detect("--ignore", "zones.geojson")
    assert pl.read_csv("dense-results/clusters.csv")["event"].to_list() == [None]


def test_a_saved_routine_spares_the_wait_for_history():
    def days(numbers):
        hours = [START + 3600 * (24 * day + hour) for day in numbers for hour in range(24)]
        return frame([row for time in hours for row in crowd(8, time)])

    hourly = "--period", "1h", "--ttl", "1h"
    days(range(4)).write_csv("past.csv"), days([4]).write_csv("today.csv")
    detect(*hourly, "--save-routine", "usual.routine", path="past.csv")
    assert "Events: 1 unknown" in detect(*hourly, path="today.csv")
    assert "Events: 1 routine" in detect(*hourly, "--load-routine", "usual.routine", path="today.csv")


def test_an_error_spells_out_what_would_command_the_terminal(monkeypatch):
    monkeypatch.setattr("sys.argv", ["dense", "detect", "a\x1b[2Jb.csv"])
    with pytest.raises(SystemExit, match=r"^Error: Nothing to read at a\\x1b\[2Jb\.csv"):
        main()
