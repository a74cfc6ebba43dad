"""Requests for readings, and the answers, over WebSocket and HTTP."""

import time

import msgpack
from aiohttp import WSCloseCode

from dense.ingest import limits, wire
from tests.web.served import crowd, eventually

LIVE = {
    "clock": "wall",
    "period": "1s",
    "top": "grace: 50ms",
    "more": "sample: {use: k-sampling, input: events, sensor: sound_db, k: 12}\n"
    "  noise: {use: weighted-aggregate, input: sample, field: sound_db, statistic: mean}",
}


async def next_with(socket, field):
    while field not in (message := await socket.receive_json(timeout=20)):
        pass
    return message


async def test_a_gateway_is_pushed_requests_and_its_readings_become_an_estimate(served):
    await served.submit(**LIVE)
    async with served.socket(served.token("gateway", "phones")) as socket:
        await socket.send_json({"seq": 1, "fixes": crowd()})
        assert (await next_with(socket, "seq")).items() >= {"seq": 1, "status": 200, "accepted": 12}.items()
        requests = (await next_with(socket, "requests"))["requests"]
        assert {request["id"] for request in requests} <= set(crowd()["id"])
        assert {request["sensor"] for request in requests} == {"sound_db"}
        readings = [{"id": one["id"], "request": one["request"], "value": 70} for one in requests]
        await socket.send_json({"seq": 2, "readings": [*readings, readings[0] | {"id": "stranger"}]})
        answer = await next_with(socket, "seq")
        assert (answer["accepted"], [refusal["code"] for refusal in answer["refused"]]) == (
            len(requests),
            ["unrequested"],
        )
    first, *_ = await eventually(lambda: served.call("GET", "/v1/apps/phones/estimates"))
    assert (round(first["value"], 6), first["answered"]) == (70, len(requests))


async def test_a_device_that_polls_finds_its_request_in_the_next_reply(served):
    await served.submit(**LIVE)
    await served.call("POST", "/v1/fixes/phones?requests=no", crowd())
    token = served.token("device", "phones", "mine")

    async def report():
        return (await served.call("POST", "/v1/fixes/phones", {"lat": 52.5, "lon": 13.4}, token=token))["requests"]

    request, *_ = await eventually(report)
    assert request["expires_at"] > time.time()
    reading = {"request": request["request"], "value": {"sound_db": 61.5, "clip": {"base64": "AAEC"}}}
    await served.call("POST", "/v1/readings/phones", reading | {"request": "made-up"}, token=token, status=409)
    assert (await served.call("POST", "/v1/readings/phones", reading, token=token))["accepted"] == 1


async def test_a_batchs_reply_names_the_devices_that_are_asked(served):
    await served.submit(**LIVE)

    async def report():
        return (await served.call("POST", "/v1/fixes/phones", crowd()))["requests"]

    assert {request["id"] for request in await eventually(report)} <= set(crowd()["id"])


async def test_a_socket_answers_in_kind_and_outlives_a_bad_message(served):
    await served.submit()
    async with served.socket(served.token("device", "phones", "a")) as socket:
        for bad in ("{", '{"seq": 1}', '{"seq": 1, "fixes": {"lng": 1}}'):
            await socket.send_str(bad)
            assert (await socket.receive_json())["status"] == 400
        await socket.send_bytes(wire.encode({"seq": 7, "fixes": {"lat": 1, "lon": 2}}, packed=True))
        assert msgpack.unpackb(await socket.receive_bytes()).items() >= {"seq": 7, "accepted": 1}.items()
        served.services.stop()
        assert (await socket.receive()).data == WSCloseCode.GOING_AWAY


async def test_a_socket_is_cut_off_when_arriving_messages_outgrow_the_node(served, monkeypatch):
    monkeypatch.setitem(limits.BODIES, "operator", limits.Bound(150_000, 100_000))
    await served.submit()
    async with served.socket(served.operator) as large, served.socket(served.operator) as small:
        await large.send_str(" " * 150_000)
        await large.receive(20)
        assert large.closed
        for _ in range(3):
            await small.send_str('{"fixes": []}' + " " * 60_000)
            assert (await small.receive_json())["status"] == 200
    assert served.services.quotas.arriving.held == 0
