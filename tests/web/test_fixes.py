import asyncio
import base64
import gzip
import io
import json
import re
import time

import msgpack
import pytest

from dense.ingest import limits, wire
from dense.node.intake import writer
from tests.web.served import crowd, eventually

FIXES = "/v1/fixes/phones"
T = 1_700_000_040


async def centre(served):
    (event,) = (await served.call("GET", "/v1/apps/phones/events"))["features"]
    return event["properties"]["peak_size"], event["properties"]["lat"], event["properties"]["lon"]


async def test_a_fix_is_acknowledged_with_its_owner(served):
    await served.submit()
    assert await served.call("POST", FIXES, {"id": "a", "lat": 52.5, "lon": 13.4}) == {
        "received": 1,
        "accepted": 1,
        "late": 0,
        "dropped": {},
        "owner": served.url,
        "requests": [],
    }


async def test_every_row_is_accepted_or_dropped_by_reason(served):
    await served.submit()
    rows = [(52.5, 13.4), (0, 0), (91, 181), (None, 3)]
    batch = [{"id": "a", "lat": lat, "lon": lon} for lat, lon in rows] + [{"id": None, "lat": 1, "lon": 1}]
    dropped = {"zero_position": 1, "out_of_range": 1, "no_position": 1, "no_device": 1}
    assert (await served.call("POST", FIXES, batch))["dropped"] == dropped
    for fix in batch[1:]:
        assert (await served.call("POST", FIXES, fix, status=422))["code"] == "dropped"
    stream = await served.stream()
    assert (stream["received"], stream["accepted"]) == (9, 1)
    assert stream["dropped"] == dict.fromkeys(dropped, 2)


async def test_a_clock_that_jumps_ahead_harms_no_other_fix(served):
    await served.submit(clock="wall", period="200ms", top="grace: 50ms", min_points=1, eps="10m")
    now = time.time() - 70
    await served.call("POST", FIXES, {"id": "other", "time": now, "lat": 10, "lon": 10})
    for offset_s, lat, status in ((0, 50, 200), (5 * 365 * 86_400, 51, 422), (60, 52, 200)):
        await served.call("POST", FIXES, {"id": "a", "time": now + offset_s, "lat": lat, "lon": 10}, status=status)

    async def settled():
        latest = await served.services.apps.latest("phones")
        return latest and sorted(latest.period.clusters.lat.round()) == [10, 52]

    await eventually(settled)
    assert (await served.stream())["dropped"] == {"future": 1}


async def test_a_week_rollover_is_dropped_as_such(served):
    await served.submit(clock="wall")
    fix = {"id": "a", "time": time.time() - 7168 * 86_400, "lat": 52.5, "lon": 13.4}
    assert (await served.call("POST", FIXES, fix, status=422))["dropped"] == {"week_rollover": 1}


async def test_a_resent_batch_of_anonymous_points_counts_once(served):
    await served.submit()
    points = {"time": [T] * 8, "lat": [52.5] * 8, "lon": [13.4] * 8}
    packed = {"Content-Type": wire.MSGPACK, "Content-Encoding": "gzip"}
    await served.call("POST", FIXES, points)
    await served.call("POST", FIXES, data=gzip.compress(msgpack.packb(points)), headers=packed)
    await served.publish(T + 60)
    assert await centre(served) == (8, 52.5, 13.4)


async def test_heartbeats_keep_devices_present(served):
    await served.submit(ttl="2m")
    await served.call("POST", FIXES, crowd(7, T))
    await served.call("POST", FIXES, [{"id": f"d{n}", "time": T + 100, "heartbeat": True} for n in range(4)])
    await served.call("POST", FIXES, {"id": "d4", "time": T + 100, "heartbeat": True})
    await served.request("GET", f"/v1/traccar/phones?id=d5&timestamp={T + 100}")
    await served.publish(T + 180)
    assert (await served.stream())["online"] == 6


async def test_traccar_spellings_are_one_device_in_one_place(served):
    await served.submit(min_points=1)
    token = served.token("device", "phones", "a")
    path, fix = f"/v1/traccar/phones?token={token}", f"id=a&lat=52.5&lon=13.4&timestamp={T}"
    location = {"timestamp": "2023-11-14T22:14:00.000Z", "coords": {"latitude": 52.5, "longitude": 13.4}}
    for response in (
        await served.request("GET", f"{path}&{fix}", token=""),
        await served.request("POST", path, data=fix, token=""),
        await served.request("POST", path, {"device_id": "a", "location": location}, token=""),
        await served.request("POST", f"{path}&id=a", data=fix.replace("id=a", "id=123456"), token=""),
    ):
        assert (response.status, await response.text()) == (200, "")
    await served.publish(T + 60)
    assert await centre(served) == (1, 52.5, 13.4)
    stream = await served.stream()
    assert (stream["accepted"], stream["dropped"]) == (1, {})  # the same fix each time


async def test_owntracks_is_always_answered_with_an_empty_list(served):
    await served.submit()
    good = json.dumps({"_type": "location", "lat": 52.5, "lon": 13.4, "tst": T})
    basic = base64.b64encode(f"ann:{served.token('gateway', 'phones')}".encode()).decode()
    headers = {"X-Limit-U": "ann", "X-Limit-D": "phone", "Authorization": f"Basic {basic}"}
    for body in ("", '{"_type": "unheard-of"}', good):
        assert await served.call("POST", "/v1/owntracks/phones", data=body, headers=headers) == []
    stream = await served.stream()
    assert (stream["received"], stream["accepted"]) == (1, 1)


async def test_a_phones_unusable_fix_is_acknowledged_and_counted(served):
    await served.submit()
    point = {"geometry": {"coordinates": [13.4, 52.5]}, "properties": {"timestamp": "2023-11-14T22:14:00Z"}}
    overland = {"locations": [point, point | {"geometry": {"coordinates": [0, 0]}}]}
    for token in (served.token("device", "phones", "a"), served.token("gateway", "phones")):
        assert await served.call("POST", "/v1/overland/phones", overland, token=token) == {"result": "ok"}
    assert (await served.request("POST", "/v1/traccar-forward/phones", data="<html>")).status == 200
    assert (await served.request("GET", "/v1/osmand/phones?id=a&lat=nan&lon=1")).status == 200
    stream = await served.stream()
    assert stream["accepted"] == 1
    assert stream["dropped"] == {"zero_position": 1, "no_device": 2, "malformed": 1, "no_position": 1}


async def test_mistakes_are_named(served):
    await served.submit()
    for path, body, status, cause in (
        (FIXES, '{"id": "a", "lat": 1, "lng": 2}', 400, "lng: there is no such field"),
        (FIXES, '{"id": "a", "lat": "1", "lon": 2}', 400, "In lat"),
        (FIXES, "id=a&lat=1", 400, "not JSON"),
        (FIXES, "", 400, "not JSON"),
        ("/v1/fixes/other", '{"id": "a", "lat": 1, "lon": 2}', 404, "No application reads the stream"),
        ("/v1/fix/phones", "{}", 404, "openapi.json"),
    ):
        assert cause in (await served.call("POST", path, data=body, status=status))["error"]


async def test_a_body_past_the_limit_is_refused_however_it_comes(served):
    await served.submit()
    token, body = served.token("device", "phones", "a"), b" " * (limits.SMALL_BODY_BYTES + 1)

    async def chunks():
        yield body

    for options in ({"data": chunks()}, {"data": gzip.compress(body), "headers": {"Content-Encoding": "gzip"}}):
        assert (await served.call("POST", FIXES, token=token, status=413, **options))["code"] == "too_large"
    await served.call("POST", FIXES, token=token, status=413, data=io.BytesIO(body))
    assert served.services.quotas.bodies.held == 0


@pytest.mark.parametrize("limit", ["storing", "bodies"])
async def test_overload_is_answered_with_429_and_only_what_was_acknowledged_counts(served, monkeypatch, limit):
    await served.submit()
    if limit == "storing":
        monkeypatch.setattr(writer, "MAX_STORING", 7500)
    else:
        monkeypatch.setitem(limits.BODIES, "operator", limits.Bound(600_000, 400_000))
    responses = await asyncio.gather(*(served.request("POST", FIXES, crowd(4000, T + n)) for n in range(12)))
    refused = [response for response in responses if response.status != 200]
    assert {(response.status, response.headers["Retry-After"]) for response in refused} == {(429, "1")}
    assert (await served.stream())["accepted"] == 4000 * (12 - len(refused))


async def test_inaccurate_fixes_are_counted_and_leaves_come_in_every_shape(served, tmp_path):
    await served.submit()
    await served.call("POST", "/v1/fixes/phones", crowd(time=1000) | {"accuracy": [3000] * 12})
    for body in (
        {"id": "d0", "time": 1001, "leave": True},
        [{"id": "d1", "time": 1001, "leave": True, "lat": 52.5, "lon": 13.4}],
        {"id": ["d2"], "time": [1001], "lat": [None], "lon": [None], "leave": [True]},
    ):
        assert (await served.call("POST", "/v1/fixes/phones", body))["accepted"] == 1
    await served.publish(1020)
    stream = await served.stream()
    assert (stream["online"], stream["inaccurate"]) == (9, 9)
    assert (await served.call("GET", "/v1/apps/phones/events"))["total"] == 0
    assert re.search(r"dense_fixes_inaccurate_total.* 9", await (await served.request("GET", "/metrics")).text())
    answer = await served.call("POST", "/v1/fixes/phones", {"id": "d0", "time": 1021, "heartbeat": True}, status=422)
    assert answer["dropped"] == {"not_present": 1} and "Send its position" in answer["error"]
