"""Sending and exporting: an export says when it is not whole, and a replay loses nothing unasked."""

import json
import time

import pytest

from dense.client.credentials import connect
from dense.client.export import export
from dense.client.sending import AppInput, send_trace
from dense.core.errors import InputError
from dense.node.apps import retention
from dense.traces.options import ReadOptions
from dense.traces.trace import read_trace
from tests.nodes import graph
from tests.web.served import crowd, eventually

T = 1_700_000_040


@pytest.fixture
async def client(served):
    async with connect(served.url, token=served.operator) as client:
        yield client


async def gaps(client, out, app="phones", **options):
    await export(client, app, out, **options)
    found = json.loads((out / "summary.json").read_text())["gaps"]
    assert all(gap in (out / "report.html").read_text() for gap in found)
    return " ".join(found)


async def play(served, minutes):
    for minute in minutes:
        await served.call("POST", "/v1/fixes/phones", crowd(time=T + 60 * minute))
    await served.publish(T + 60 * (minutes[-1] + 1))


async def test_an_unfinished_replay_late_fixes_and_changed_settings_are_told(served, client, tmp_path):
    await served.submit()
    await served.call("POST", "/v1/complete/phones", {"until_us": T * 10**6, "last_us": (T + 130) * 10**6})
    await play(served, [0, 1])
    assert "has reached 2023-11-14 23:16 Europe/Berlin, and its trace runs to 2023-11-14 23:17" in await gaps(
        client, tmp_path
    )
    await play(served, [2])
    assert await gaps(client, tmp_path) == ""
    assert "only the last 1m" in await gaps(client, tmp_path, since="1m")
    await play(served, [0])
    assert await gaps(client, tmp_path) == ""
    await served.call("POST", "/v1/fixes/phones", crowd(time=T + 1))
    assert "12 fixes came after" in await gaps(client, tmp_path)
    assert "run afresh" in (await served.submit(eps="50m"))["notes"][0]
    assert "up to 2023-11-14 23:17 Europe/Berlin ran under other settings" in await gaps(client, tmp_path)


async def test_deleted_periods_are_told_and_a_new_run_keeps_the_old_one(served, client, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "_EVERY_S", 0.05)
    await served.submit(top="keep_size: 10KB")
    await play(served, range(12))
    await eventually(lambda: served.call("GET", "/v1/apps/phones/gaps"))
    await served.call("DELETE", "/v1/apps/phones")
    assert "have been deleted" in await gaps(client, tmp_path / "before")

    assert "kept as phones.1" in (await served.submit())["notes"][0]
    await play(served, [0])
    assert await gaps(client, tmp_path / "new") == ""
    assert "have been deleted" in await gaps(client, tmp_path / "kept", "phones.1")
    before, kept = ((tmp_path / run / "clusters.csv").read_text().splitlines() for run in ("before", "kept"))
    assert len(kept) > 2 and kept[-2:] == before[-2:]


async def test_another_clusterer_with_the_same_eps_is_told_as_a_change(served):
    await served.submit()
    await play(served, [0, 1])
    assert not (await served.submit())["notes"]
    updated = await served.call("POST", "/v1/apps", {"graph": graph("phones").replace("dynamic-", "stream-")})
    assert "run afresh" in updated["notes"][-1]


async def test_a_send_says_at_once_why_periods_do_not_close(served, client, tmp_path, monkeypatch):
    call, failures, warnings = client.call, [{"published": False, "error": "mine failed"}] * 2, []

    async def failing(method, path, *body, **query):
        return failures.pop() if "/published/" in path and failures else await call(method, path, *body, **query)

    (file := tmp_path / "one.csv").write_text(f"id,time,lat,lon\na,{T},52.5,13.4\n")
    await served.submit()
    monkeypatch.setattr(client, "call", failing)
    with read_trace(file) as trace:
        await send_trace(client, await AppInput.of(client, "phones"), trace, warn=warnings.append)
    assert len(warnings) == 1 and warnings[0].endswith("mine failed")


async def test_rows_with_no_id_are_points_to_stream_clustering(served, client, tmp_path, monkeypatch):
    monkeypatch.setattr("dense.client.sending.BATCH_FIXES", 25)
    rows = [f"{T + second},52.5,13.4,7\n" for second in (1, 2) for _ in range(20)]
    (points := tmp_path / "pickups.csv").write_text("time,lat,lon,fare\n" + "".join(rows))
    await served.call("POST", "/v1/apps", {"graph": graph("phones").replace("dynamic-", "stream-")})
    target = await AppInput.of(client, "phones")
    with read_trace(points, ReadOptions(points_unless_ids=target.points)) as trace:
        await send_trace(client, target, trace)
    (event,) = (await served.call("GET", "/v1/apps/phones/events"))["features"]
    assert event["properties"]["peak_size"] == 40

    (named := tmp_path / "named.csv").write_text(f"id,time,lat,lon\na,{T},1,1\n")
    with pytest.raises(InputError, match="Some files have an id column"):
        read_trace([points, named], ReadOptions(points_unless_ids=True))


async def test_long_ids_are_sent_in_bodies_that_fit(served, client, tmp_path, monkeypatch):
    monkeypatch.setattr("dense.ingest.limits.BODY_BYTES", 20_000)
    rows = "".join(f"{'x' * (200 + number)},{T},52.5,13.4\n" for number in range(200))
    (file := tmp_path / "long.csv").write_text(f"id,time,lat,lon\n{rows}")
    await served.submit()
    with read_trace(file) as trace:
        await send_trace(client, await AppInput.of(client, "phones"), trace)
    assert (await served.stream())["online"] == 200


async def test_a_replay_and_a_live_application_on_one_stream_take_only_their_own_fixes(served, client, tmp_path):
    await served.submit(clock="wall")
    await served.call("POST", "/v1/fixes/phones?clock=replay", crowd(time=T), status=400)
    again = graph("again").replace("gps-ingest,", "gps-ingest, stream: phones,")
    await served.call("POST", "/v1/apps", {"graph": again})
    await served.call("POST", "/v1/fixes/phones", crowd(3))
    await served.call("POST", "/v1/fixes/phones", {"id": "slow", "time": T, "lat": 1, "lon": 2}, status=422)
    await served.call("POST", "/v1/fixes/phones", crowd(10, time=T))
    (file := tmp_path / "recent.csv").write_text(f"id,time,lat,lon\na,{int(time.time()) - 600},52.5,13.4\n")
    with read_trace(file) as trace:
        await send_trace(client, await AppInput.of(client, "again"), trace)
    streams = (await served.call("GET", "/v1/status"))["streams"]
    assert {stream["apps"][0]: stream["received"] for stream in streams} == {"phones": 4, "again": 11}


async def test_accuracy_goes_from_a_spilled_file_to_a_node_and_its_export(served, client, tmp_path, monkeypatch):
    monkeypatch.setattr("dense.traces.runs.MEMORY_ROWS", 1)
    rows = "".join(f"d{number},{T},41.9,12.48,3000\n" for number in range(12))
    (file := tmp_path / "tower.csv").write_text("id,time,lat,lon,accuracy\n" + rows)
    await served.submit()
    with read_trace(file) as trace:
        await send_trace(client, await AppInput.of(client, "phones"), trace)
    exported = await export(client, "phones", tmp_path / "out")
    assert exported.events == 0 and "12 fixes joined no cluster" in " ".join(exported.notes)
    assert json.loads((tmp_path / "out/summary.json").read_text())["inaccurate"] == 12
