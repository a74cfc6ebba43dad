"""With no zone given, files and nodes take the same one from where the devices are."""

import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import dense
from dense.client.credentials import connect
from dense.client.export import export
from dense.client.sending import AppInput, send_trace
from dense.core.fixes import Fixes
from dense.presence.time_zone import agree_on_zone
from dense.regions.exchange import Region, run_together
from dense.traces.options import ReadOptions
from dense.traces.trace import read_trace
from tests.nodes import graph
from tests.replay.crowds import SETTINGS, START, crowd, frame
from tests.web.served import served  # noqa: F401

TOKYO = {"lat": 35.68, "lon": 139.76}
# A trial fix in Bavaria comes first, and decides nothing.
ROWS = frame([*crowd(1, START - 7200, name="trial"), *crowd(5, START, **TOKYO), *crowd(5, START + 600, **TOKYO)])
NAIVE = ROWS.with_columns(pl.from_epoch("time"))


def zone_of(found):
    return found.summary["settings"]["tz"]


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [("Europe/Rom", "Europe/Rome"), ("rome", "Europe/Rome"), ("utc", "UTC"), ("CEST", None), ("PST", None)],
)
def test_a_mistyped_zone_suggests_its_place_and_never_another_abbreviation(typed, suggested):
    with pytest.raises(dense.InputError, match=f"--tz {suggested or 'Asia/Shanghai'}.$"):
        dense.detect(ROWS, tz=typed)


def test_a_cut_by_time_never_moves_with_a_routines_zone(tmp_path):
    cut = f"'{datetime.fromtimestamp(START + 300, UTC):%F %T}'"
    dense.detect(ROWS, where=f"time < {cut}", **SETTINGS).save_routine(routine := tmp_path / "routine")
    with pytest.raises(dense.InputError, match="Give --tz Asia/Tokyo"):
        dense.detect(ROWS, where=f"time >= {cut}", load_routine=routine, **SETTINGS)
    for rows, options in (ROWS, {"tz": "Asia/Tokyo"}), (NAIVE, {}):
        assert dense.detect(rows, where=f"time >= {cut}", load_routine=routine, **options, **SETTINGS).summary[
            "devices"
        ]


@pytest.mark.parametrize(
    ("header", "spelling", "zone"),
    [
        ("time", "%s", "Asia/Tokyo"),
        ("time", "%FT%TZ", "Asia/Tokyo"),
        ("time", '"%d %b %Y %T +0000"', "Asia/Tokyo"),
        ("time_utc", "%F %T", "Asia/Tokyo"),
        ("time_utc", '"%d %b %Y %T"', "Asia/Tokyo"),
        ("time", "%F %T", "UTC"),
        ("time", '"%d %b %Y %T"', "UTC"),
    ],
)
def test_instants_take_the_zone_of_their_position_and_other_times_stay_utc(tmp_path, header, spelling, zone):
    path = tmp_path / "trace.csv"
    NAIVE.with_columns(pl.col("time").dt.strftime(spelling)).rename({"time": header}).write_csv(
        path, quote_style="never"
    )
    found = dense.detect(path, **SETTINGS)
    assert zone_of(found) == zone
    assert found.events["start"].to_list() == [datetime.fromtimestamp(START + 600, UTC)]
    assert ("add --tz Asia/Tokyo" if zone == "UTC" else "The time zone is Asia/Tokyo") in " ".join(found.notes)


def test_a_given_zone_wins_and_so_does_a_saved_routine(tmp_path):
    given = dense.detect(ROWS, tz="UTC", **SETTINGS)
    given.save_routine(tmp_path / "routine")
    app = graph("a", eps="150m").replace("input: clusters", "input: clusters, saved_routine: routine")
    (tmp_path / "app.yaml").write_text(app)
    loaded = dense.detect(ROWS, load_routine=tmp_path / "routine", **SETTINGS)
    assert "The time zone is UTC, in which the routine was learnt." in loaded.notes
    assert {zone_of(given), zone_of(loaded), zone_of(dense.run(tmp_path / "app.yaml", ROWS))} == {"UTC"}


@pytest.mark.parametrize(
    ("lat", "lon", "zone"), [(*TOKYO.values(), "Asia/Tokyo"), (30, -40, "Etc/GMT+3"), (1, 1, "UTC")]
)
def test_regions_agree_on_the_zone_of_most_devices(lat, lon, zone):
    def present(*positions):
        lat, lon = np.array(positions, float).reshape(-1, 2).T
        return Fixes.of(device=np.arange(len(lat)), time_us=np.zeros(len(lat), int), lat=lat, lon=lon)

    held = [present(), present((48, 11), (48, 11), (lat, lon)), present((lat, lon), (lat + 0.02, lon), (90, 180))]
    for least, agreed in ((6, zone), (7, None)):
        stages = [agree_on_zone(Region(index, 3), fixes, least) for index, fixes in enumerate(held)]
        assert run_together(stages) == [agreed] * 3


@pytest.mark.parametrize(
    ("rows", "tz", "zone"), [(ROWS, None, "Asia/Tokyo"), (NAIVE, None, "UTC"), (NAIVE, "Asia/Seoul", "Asia/Seoul")]
)
async def test_a_node_takes_the_zone_that_files_take_and_keeps_it(served, tmp_path, rows, tz, zone):  # noqa: F811
    (tmp_path / "app.yaml").write_text(graph("phones"))
    assert (await served.submit())["app"]["tz_pending"]
    async with connect(served.url, token=served.operator) as client:
        with read_trace(rows, ReadOptions(tz=tz or "UTC")) as trace:
            await send_trace(client, await AppInput.of(client, "phones"), trace, tz=tz)
        assert (await served.submit())["app"]["tz"] == zone
        await served.call("DELETE", "/v1/apps/phones")
        await export(client, "phones", tmp_path / "node")
    dense.detect(rows, tz=tz, eps="100m", min_points=5, period="1m", ttl="3m", as_live=True).write(tmp_path / "detect")
    dense.run(tmp_path / "app.yaml", rows, tz=tz).write(tmp_path / "run")
    folders = [tmp_path / name for name in ("node", "detect", "run")]
    assert {json.loads((folder / "summary.json").read_text())["settings"]["tz"] for folder in folders} == {zone}
    assert len({(folder / "events.geojson").read_text() for folder in folders}) == 1


async def test_an_update_that_gives_no_zone_keeps_the_one_of_the_routine(served):  # noqa: F811
    await served.submit(top="tz: UTC")  # as version 0.1.0 stored a graph that gave none
    updated = await served.submit(min_points=6)
    assert (updated["app"]["tz"], updated["app"]["tz_pending"]) == ("UTC", False)
    assert "keeps the time zone UTC" in updated["notes"][0]
