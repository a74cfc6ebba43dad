import asyncio
import json
import signal
import subprocess
from contextlib import closing

import aiomqtt
import msgpack
import pytest

from dense.graph.component import Context
from dense.ingest import limits
from dense_components.mqtt import MqttSink
from tests.brokers.servers import failure, fed_by, received, submit
from tests.web.served import crowd, eventually
from tests.web.test_requests import LIVE

FIX = {"time": 1000, "lat": 52.5, "lon": 13.4}


def client(broker, **options):
    return aiomqtt.Client("127.0.0.1", broker.port, protocol=aiomqtt.ProtocolVersion.V5, **options)


async def publish(broker, messages, retain=False, **options):
    async with client(broker, **options) as sender:
        for topic, body in messages:
            await sender.publish(topic, body if isinstance(body, bytes) else json.dumps(body), qos=1, retain=retain)


async def subscribed(served, broker, settings="", **options):
    """Submit, and wait until the source has taken one retained message, which it counts as `no_time`."""
    await publish(broker, [("dense/phones/old/fixes", {"lat": 1, "lon": 2})], retain=True)
    await submit(served, f"use: mqtt-source, url: '{broker.url}'{settings}", **options)
    assert (await received(served, 1))["dropped"] == {"no_time": 1}


async def test_a_bad_message_costs_only_itself_and_a_topic_speaks_for_one_device(served, mosquitto):
    await subscribed(served, mosquitto.start())
    bad = [b"{", b"\xc1", b"[" * 100_000, b"7", {"lat": 1, "lng": 1}, FIX | {"id": "b"}, [FIX | {"id": "b"}]]
    messages = [("a", body) for body in (*bad, b"", b" " * (limits.SMALL_BODY_BYTES + 1), FIX | {"lat": 0, "lon": 0})]
    messages += [("", FIX), ("a", FIX), ("c", msgpack.packb(FIX)), ("d", [FIX | {"id": "d"}]), ("é", [FIX] * 2)]
    await publish(mosquitto, [(f"dense/phones/{name}/fixes", body) for name, body in messages])
    stream = await received(served, 15)
    assert stream["accepted"] == 5
    assert stream["dropped"] == {"no_time": 1, "malformed": 7, "zero_position": 1, "no_device": 1}
    await served.call("POST", "/v1/fixes/phones", FIX | {"id": "é"})
    await served.publish(1020)
    assert (await served.stream())["online"] == 4


async def test_where_reads_a_messages_own_fields(served, mosquitto):
    messages = [(f"dense/phones/{route}/fixes", FIX | {"route": route}) for route in "abc"]
    await publish(mosquitto.start(), messages, retain=True)
    await submit(served, f"use: mqtt-source, url: '{mosquitto.url}', where: route = 'a' OR id = 'b'")
    assert (await received(served, 3))["dropped"] == {"filtered": 1}


async def test_applications_that_differ_in_where_and_ttl_share_one_subscription(served, mosquitto):
    await subscribed(served, mosquitto.start(), ", where: route = 'a'")
    source = f"use: mqtt-source, url: '{mosquitto.url}', stream: phones, where: route = 'b', ids: keep"
    await served.call("POST", "/v1/apps", {"graph": fed_by(source, ttl="1h").replace("name: phones", "name: other")})

    async def sources():
        parts = [app["components"]["gps"] for app in (await served.call("GET", "/v1/status"))["apps"]]
        return len(parts) == 2 and all(part["nodes"] for part in parts)

    await eventually(sources)
    await publish(mosquitto, [(f"dense/phones/{n}/fixes", FIX | {"route": route}) for n, route in enumerate("abb")])

    async def counts():
        streams = (await served.call("GET", "/v1/status"))["streams"]
        found = {one["apps"][0]: (one["accepted"], one["dropped"].get("no_time", 0)) for one in streams}
        return sum(accepted for accepted, _ in found.values()) == 3 and found

    # A second subscriber would take the first one's session, and be sent the retained message again.
    assert await eventually(counts) == {"phones": (1, 1), "other": (2, 0)}


async def test_owntracks_is_known_by_its_topic_and_judged_by_its_own_time(served, mosquitto):
    fix = {"_type": "location", "tst": 1000, "lat": 52.5, "lon": 13.4, "tid": "xx", "topic": "owntracks/ann/phone"}
    messages = {"ann/phone": fix, "ann/tablet": fix, "bob/phone": fix, "cy/phone": {"_type": "lwt"}, "di/phone": b"?"}
    await publish(mosquitto.start(), [(f"owntracks/{name}", body) for name, body in messages.items()], retain=True)
    await submit(served, f"use: mqtt-source, url: '{mosquitto.url}', format: owntracks")
    assert (await received(served, 4))["dropped"] == {"malformed": 1}
    await served.publish(1020)
    assert (await served.stream())["online"] == 3


async def test_only_chosen_devices_are_asked_and_their_readings_become_an_estimate(served, mosquitto):
    await subscribed(served, mosquitto.start(), **LIVE | {"more": LIVE["more"].replace("k: 12", "k: 3")})

    async def answer(devices):
        async for message in devices.messages:
            request = json.loads(message.payload)
            assert message.topic.value == f"dense/phones/{request['id']}/requests"
            reading = {"request": request["request"], "value": 70}
            forged = json.dumps(reading | {"id": request["id"], "value": 1})
            await devices.publish("dense/phones/stranger/readings", forged, qos=1)
            await devices.publish(f"dense/phones/{request['id']}/readings", json.dumps(reading), qos=1)

    async def estimates():
        rows = await served.call("GET", "/v1/apps/phones/estimates")
        return [row for row in rows if (row["size"], row["answered"]) == (12, 3)]

    async with client(mosquitto) as devices, asyncio.TaskGroup() as group:
        await devices.subscribe("dense/phones/+/requests", qos=1)
        answering = group.create_task(answer(devices))
        await publish(
            mosquitto, [(f"dense/phones/d{n}/fixes", {"lat": 52.5 + n / 1e5, "lon": 13.4}) for n in range(12)]
        )
        first, *_ = await eventually(estimates)
        answering.cancel()
    assert (round(first["value"], 6), first["asked"]) == (70, 3)


async def test_a_broker_that_goes_away_is_reported_and_its_messages_arrive_later(served, mosquitto):
    await subscribed(served, mosquitto.start())
    mosquitto.stop()
    assert mosquitto.url in await failure(served)
    await publish(mosquitto.start(), [(f"dense/phones/d{n}/fixes", FIX) for n in range(30)])

    async def all_accepted():
        return (await served.stream())["accepted"] == 30

    await eventually(all_accepted, 60)


async def test_a_password_comes_from_the_nodes_environment(served, mosquitto, monkeypatch):
    subprocess.run(["mosquitto_passwd", "-c", "-b", mosquitto.folder / "users", "node", "sesame"], check=True)  # noqa: ASYNC221
    mosquitto.start(f"password_file {mosquitto.folder}/users")
    await publish(mosquitto, [("dense/phones/a/fixes", FIX)], retain=True, username="node", password="sesame")
    monkeypatch.setenv("DENSE_SECRET_MQTT", "wrong")
    await submit(served, f"use: mqtt-source, url: '{mosquitto.url}', username: node, password_env: DENSE_SECRET_MQTT")
    assert "Not authorized" in await failure(served)
    monkeypatch.setenv("DENSE_SECRET_MQTT", "sesame")
    assert (await received(served, 1))["accepted"] == 1


async def test_the_sink_keeps_a_notice_until_the_broker_takes_it(served, mosquitto):
    mosquitto.start(acl="topic read #\n")
    await served.submit(more=f"out: {{use: mqtt-sink, input: events, url: '{mosquitto.url}'}}")
    async with client(mosquitto, identifier="reader", clean_start=False) as reader:
        await reader.subscribe("dense-notices/#", qos=1)
        await served.call("POST", "/v1/fixes/phones", crowd(time=1000))
        await served.publish(1020)
        assert "Not authorized" in await failure(served, "out")
        (mosquitto.folder / "acl").write_text("topic readwrite #\n")
        mosquitto.process.send_signal(signal.SIGHUP)
        message = await asyncio.wait_for(anext(reader.messages), 60)
    assert message.topic.value == "dense-notices/phones/event/started"
    assert json.loads(message.payload)["data"]["properties"]["peak_size"] == 12


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("url: 'mqtt://ann:sesame@127.0.0.1:1'", "password_env"),
        ("url: '127.0.0.1:1'", "mqtts://"),
        ("url: 'mqtt://127.0.0.1:1', topic: 'fleet/#'", "wildcards"),
        ("url: 'mqtt://127.0.0.1:1', password_env: HOME", "may not read"),
    ],
)
async def test_wrong_settings_are_refused(served, settings, complaint):
    graph = fed_by(f"use: mqtt-source, {settings}")
    assert complaint in (await served.call("POST", "/v1/apps", {"graph": graph}, status=400))["error"]


async def test_the_sink_keeps_to_the_brokers_receive_maximum_and_names_its_content(tmp_path):
    most, packets = 0, []

    async def broker(reader, writer):
        """Allows 10 unacknowledged messages, and acknowledges only when no more come."""
        nonlocal most
        waiting = []
        with closing(writer):
            while True:
                try:
                    kind = await asyncio.wait_for(reader.read(1), 0.05)
                except TimeoutError:
                    writer.writelines(b"\x40\2" + number for number in waiting)
                    waiting = []
                    continue
                if kind in (b"", b"\xe0"):
                    return
                packet = await reader.readexactly((await reader.readexactly(1))[0])
                if kind == b"\x10":
                    writer.write(b"\x20\6\0\0\3\x21\0\x0a")
                elif kind == b"\x32":
                    packets.append(packet)
                    waiting.append(packet[2 + packet[1] :][:2])
                    most = max(most, len(waiting))

    async with await asyncio.start_server(broker, "127.0.0.1", 0) as server:
        sink = MqttSink(url=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}", topic="t")
        await sink.deliver([{"type": "dense.estimate"}] * 35, Context("app", "out", "phones", tmp_path))
        await sink.close()
    assert len(packets) == 35 and most <= 10
    assert all(b"\3\0\x2bapplication/cloudevents+json; charset=utf-8" in packet for packet in packets)
