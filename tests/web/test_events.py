"""Looking back through the API and the commands, over periods that are written straight into the table."""

import asyncio
import csv
import io
import json
import shutil
import sys
from itertools import islice
from pathlib import Path

import polars as pl
import pytest

from dense.client.credentials import connect
from dense.core.errors import InputError
from dense.core.times import iso_time
from dense.core.units import HOUR_US, MINUTE_US
from dense.events.extents import Extents
from dense.events.output.features import features
from dense.events.output.privacy import blur_events
from dense.events.published import event_name
from dense.node import records
from dense.node.backup import archive
from dense.node.backup.restoring import restore
from dense.results.event_table import events_csv
from dense_overlay import keys
from tests.events.histories import made_up
from tests.events.scenes import fold
from tests.web.served import eventually, node_in_process
from tests.web.stored_history import store

FIRST_US = 1_700_006_400 * 10**6  # 2023-11-15 00:00 in UTC, and 09:00 in Tokyo
PATH = "/v1/apps/phones"


@pytest.fixture(autouse=True)
def index_at_once(monkeypatch):
    monkeypatch.setattr("dense.node.index.indexer._EVERY_S", 0.05)


async def with_history(served, count=120, events=60, seed=0):
    """Store all but the last periods of a history, so that some events are open. Returns them once they are indexed."""
    history = list(islice(made_up(count + 3, events, first_us=FIRST_US, seed=seed), count))
    await served.submit(top="tz: Asia/Tokyo")
    await store(served.services.peer, "phones", history)
    await eventually(lambda: asyncio.sleep(0, served.services.peer.table.scan(records.index_prefix("phones"), limit=1)))
    return [period for period, _ in history]


async def test_filters_choose_whole_events(served):
    periods = await with_history(served)
    folded, extents = fold(periods).events(), Extents.of(periods)
    span = iso_time(FIRST_US + HOUR_US), iso_time(FIRST_US + 80 * MINUTE_US)
    wanted = {
        "": lambda one: True,
        "kind=unusual,unknown": lambda one: one["kind"] != "routine",
        "pattern=moving,jam": lambda one: one["pattern"] in ("moving", "jam"),
        "from=2023-11-15 10:00&to=2023-11-15T10:20": lambda one: one["end"] >= span[0] and one["start"] <= span[1],
        f"after_us={FIRST_US + HOUR_US}": lambda one: one["end"] > span[0],
        "since=59m": lambda one: one["end"] > span[0],
        "bbox=13.4,52.5,14,53&kind=routine": lambda x: x["id"] in in_area and x["kind"] == "routine",
    }
    for role, shown in (("operator", features(folded)), ("viewer", features(blur_events(folded)))):
        in_area = [*map(event_name, extents.events_in([13.4, 52.5, 14, 53], exact=role == "operator"))]
        assert await served.call("GET", f"{PATH}/area?bbox=13.4,52.5,14,53", token=served.token(role)) == in_area
        for query, matches in wanted.items():
            expected = [one for one in shown if matches(one["properties"])]
            found = await served.call("GET", f"{PATH}/events?{query}", token=served.token(role))
            assert found["features"] == expected and 2 < len(expected) < 60 + (not query)
            page = await served.call("GET", f"{PATH}/events?{query}&offset=1&limit=2", token=served.token(role))
            assert (page["total"], page["features"]) == (len(expected), expected[1:3])
    found = await served.call("GET", f"{PATH}/events?open=yes")
    assert found["open"] == [one["id"] for one in found["features"]] == [*map(event_name, folded.event[~folded.ended])]
    metrics = await (await served.request("GET", "/metrics")).text()
    unusual = sum(one["properties"]["kind"] == "unusual" for one in found["features"])
    assert unusual and f'dense_open_events{{app="phones",kind="unusual"}} {unusual}.0' in metrics
    for wrong in ("pattern=odd", "from=soon", "from=2024-01-02&to=2024-01-01", "bbox=1,2", "offset=-1", "order=x"):
        await served.call("GET", f"{PATH}/events?{wrong}", status=400)


async def test_the_timeline_and_a_moment_show_the_periods(served):
    await served.submit(top="tz: Asia/Tokyo")
    empty = await served.call("GET", f"{PATH}/timeline")
    assert (empty["first_us"], empty["buckets"]["end_us"]) == (None, [])
    await served.call("GET", f"{PATH}/periods/latest", status=404)
    periods = await with_history(served)
    line = await served.call("GET", f"{PATH}/timeline?buckets=11&from=2023-11-15 09:30")
    buckets, ends = line["buckets"], [FIRST_US + 29 * MINUTE_US, *line["buckets"]["end_us"]]
    assert (line["first_us"], line["last_us"], sum(buckets["periods"])) == (FIRST_US, periods[-1].end_us, 90)
    assert 9 <= len(buckets["end_us"]) <= 11 and sum(buckets["partial"]) == 1
    for index, most in enumerate(buckets["devices"]["routine"]):
        seen = [each.sightings for each in periods if ends[index] < each.end_us <= ends[index + 1]]
        assert most == max(each.size[each.kind == 1].sum() for each in seen)

    for time, number in (("2023-11-15T09:30:59", 30), ("latest", 119), ("2000-01-01", 0)):
        moment, period = await served.call("GET", f"{PATH}/periods/{time}"), periods[number]
        neighbours = [periods[other].end_us if 0 <= other < 120 else None for other in (number - 1, number + 1)]
        assert [moment["end_us"], moment["previous_us"], moment["next_us"]] == [period.end_us, *neighbours]
        assert moment["events"] == features(fold([period]).events())
        assert {each["event"] for each in moment["representatives"]} == {each["id"] for each in moment["events"]}
    viewed = await served.call("GET", f"{PATH}/periods/latest?limit=1", token=served.token("viewer"))
    assert viewed["representatives"] is None and viewed["total"] == len(periods[-1].sightings)
    assert viewed["events"] == features(blur_events(fold(periods[-1:]).events()))[:1]


async def test_the_commands_list_events_and_show_one(served, monkeypatch):
    monkeypatch.setattr("dense.web.routes.events._ESTIMATED_PERIODS", 25)
    periods = await with_history(served)
    everything = features(fold(periods).events())
    rows = list(csv.DictReader(io.StringIO(await served.dense("events", "--csv"))))
    assert [row["id"] for row in rows] == [one["id"] for one in everything]
    listed = await served.dense("events", "--to", "2023-11-15", "--limit", 5, "--offset", 5)
    assert everything[5]["id"] in listed and "6 to 10 of 60" in listed
    assert "No event matches" in await served.dense("events", "--to", "2023-11-14")

    (longest,) = json.loads(await served.dense("events", "--order", "length", "--limit", 1, "--json"))["features"]
    seen = [(each, each.sightings.event == int(longest["id"][2:], 16)) for each in periods]
    course = [(each.end_us, each.sightings.size[row].item()) for each, row in seen if row.any()]
    await served.submit("other")
    detail = json.loads(await served.dense("event", longest["id"], "--json"))
    assert (detail["properties"], detail["app"], detail["open"]) == (longest["properties"], "phones", True)
    assert [*zip(detail["periods"]["end_us"], detail["periods"]["size"], strict=True)] == course
    assert [(row["period_end"], row["size"]) for row in detail["estimates"]] == [(iso_time(t), n) for t, n in course]
    printed = await served.dense("event", longest["id"])
    assert "from 2023-11-15 09:00 to 2023-11-15 10:59" in printed and "mean of level: 61.5" in printed

    await store(served.services.peer, "other", islice(made_up(123, 60, first_us=FIRST_US), 5))
    for words, problem in (([longest["id"]], "--app: other, phones"), (["ev" + "0" * 13], "No app"), (["7"], "not an")):
        with pytest.raises(InputError, match=problem):
            await served.dense("event", *words)
    assert "of other" in await served.dense("event", longest["id"], "--app", "other")


async def test_an_export_in_many_batches_writes_what_one_does(served, tmp_path, monkeypatch):
    periods = await with_history(served)
    await served.dense("export", "phones", "--out", tmp_path / "one")
    for name, small in {"tables._ROWS": 2000, "tables._ESTIMATE_ROWS": 50, "tables.FEATURES_AT_ONCE": 7}.items():
        monkeypatch.setattr(f"dense.results.{name}", small)
    monkeypatch.setattr("dense.web.routes.results._PAGE_PERIODS", 7)
    await served.dense("export", "phones", "--out", tmp_path / "many")
    for file in (tmp_path / "one").iterdir():
        assert file.read_bytes() == (tmp_path / "many" / file.name).read_bytes(), file.name
    for name in ("estimates", "clusters", "samples"):
        assert len(pl.read_csv(tmp_path / f"many/{name}.csv")) == sum(len(each.sightings) for each in periods)
    assert (tmp_path / "many/events.csv").read_text() == await served.dense("events", "--csv")


def test_the_csv_has_every_property_local_times_and_no_formula():
    (feature,) = features(fold([period for period, _ in made_up(9, 1, first_us=FIRST_US)]).events())
    feature["properties"] |= {"place": '=HYPERLINK("x"),\né', "lon": -13.5}
    (row,) = csv.DictReader(io.StringIO(events_csv([feature], "Asia/Tokyo")))
    assert row.keys() == feature["properties"].keys() | {"start_local", "peak_local", "end_local"}
    assert (row["start"], row["start_local"]) == ("2023-11-15T00:00:00Z", "2023-11-15 09:00:00")
    assert (row["place"], row["lon"]) == ('\'=HYPERLINK("x"),\né', "-13.5")
    assert events_csv([], "UTC") == ",".join(row) + "\n"


async def test_gdal_reads_every_event_of_a_long_list_and_of_a_filter(served):
    folded = fold(await with_history(served, events=2500)).events()
    address = f"{served.url}{PATH}/events?token={served.token('viewer')}"
    read = "import sys, pyogrio.raw; print(*(len(pyogrio.raw.read(each)[2]) for each in sys.argv[1:]))"
    words = sys.executable, "-c", read, address, f"{address}&kind=unusual&from=2023-11-15T09:00"
    reader = await asyncio.create_subprocess_exec(*words, stdout=asyncio.subprocess.PIPE)
    assert (await reader.communicate())[0].split() == [b"2500", b"%d" % (folded.kind == 2).sum()]


async def test_a_new_run_and_a_restored_backup_are_indexed_afresh(tmp_path):
    key, backup = tmp_path / "key", tmp_path / "backup"

    async def listed(served):
        return [(await served.call("GET", f"{PATH}{run}/events"))["features"] for run in (".1", "")]

    async with node_in_process(tmp_path / "node", key) as served:
        earlier = await with_history(served)
        await served.call("DELETE", PATH)
        expected = [features(fold(periods).events()) for periods in (earlier, await with_history(served, seed=1))]
        assert await listed(served) == expected
        async with connect(served.url, key) as client:
            await archive.save(client.stream("/v1/backup"), backup)
    restore(backup, tmp_path / "restored", keys.load(key))
    async with node_in_process(tmp_path / "restored", key) as served:
        assert await listed(served) == expected
        await eventually(lambda: asyncio.sleep(0, served.services.peer.table.scan(records.index_prefix("phones.1"))))
        assert await listed(served) == expected


async def test_a_folder_of_the_last_release_is_indexed(tmp_path, monkeypatch):
    monkeypatch.setattr("dense.node.index.segments.FULL_PERIODS", 4)
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/0.1.0.tar.gz", tmp_path)
    async with node_in_process(tmp_path / "node-1", tmp_path / "cluster.key") as served:
        await eventually(lambda: asyncio.sleep(0, served.services.peer.table.scan(records.index_prefix("kept"))[8:]))
        folded = fold([each.period async for each in served.services.apps.history("kept")]).events()
        assert (await served.call("GET", "/v1/apps/kept/events"))["features"] == features(folded) != []


async def test_a_long_history_adds_nothing_to_what_a_copy_of_the_table_reports_key_by_key(served):
    await with_history(served)
    table = served.services.peer.table
    assert len(table.scan(records.RESULTS)) > 100
    assert sum(len(table.scan(prefix)) for prefix in table.watched) < 20
