"""Sound requests with one thing spoilt, on every route. None may fail the node. DENSE_FUZZ multiplies the rounds."""

import json
import logging
import os
import random
import re

import msgpack
import pytest

from dense.web.routes import all_routes
from tests.nodes import graph
from tests.web.served import crowd

ROUNDS = 40 * int(os.environ.get("DENSE_FUZZ", "1"))
T = 1_700_000_040
NUMBERS = [0, -1, 2**31, 2**63 - 1, -(2**63), 2**64 - 1, 1e308, -1e308, 1e-320, float("nan"), float("inf")]
TEXTS = ["", "é", "²", "٣", "\0", "%", "../..", "x" * 300, "9" * 30, "1e999", "0001-01-01T00:00+23:59", "99999999999d"]
ODD = [*NUMBERS, *TEXTS, None, True, [], {}, [[]], [None], {"base64": 1}, {"": {}}, b"", b"\xff" * 8, b"\xff" * 24]
FIX = {"id": "a", "time": T, "lat": 52.5, "lon": 13.4, "speed": 1.0, "battery": 0.5, "heartbeat": False}
POINT = {"geometry": {"coordinates": [13.4, 52.5]}, "properties": {"timestamp": T, "device_id": "a", "speed": 1}}
BODIES = {
    "fixes": [
        FIX,
        [FIX, FIX],
        crowd(3, T) | {"index": [0, 1, 2], "heartbeat": [False] * 3, "dropped": {"no_time": 1}},
        {"time_us": [T * 10**6] * 3, "lat": [1.0] * 3, "lon": [2.0] * 3, "speed": [1.0] * 3},
    ],
    "readings": [{"request": "1", "id": "a", "value": {"x": 1}}, [{"request": "1", "id": "a", "value": 1}]],
    "traccar": [{"device_id": "a", "location": {"timestamp": T, "coords": {"latitude": 1, "longitude": 2}}}],
    "traccar-forward": [{"device": {"id": 1}, "position": {"fixTime": T, "latitude": 1, "longitude": 2, "speed": 1}}],
    "owntracks": [{"_type": "location", "topic": "owntracks/a/b", "tst": T, "lat": 1, "lon": 2, "vel": 1}],
    "overland": [{"locations": [POINT, POINT], "current": POINT}],
    "complete": [{"until_us": T * 10**6, "last_us": T * 10**6}],
    "tokens": [{"role": "device", "stream": "phones", "id": "a"}],
    "revocations": [{"role": "device", "stream": "phones", "id": "a"}, {"token": "a.b"}],
    "apps": [{"graph": graph("other"), "source": "a.yaml", "files": {"a": "YQ=="}}],
}
QUERY = {"id": "a", "lat": "1", "lon": "2", "timestamp": str(T), "speed": "1"}


def spoilt(value, chance):
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(ODD)
    copy, place = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del copy[place]
    else:
        copy[place] = spoilt(value[place], chance)
    return copy


def spoilt_bytes(message, chance, *, packed):
    """JSON has no bytes, so there they become half of a surrogate pair."""
    message = spoilt(message, chance)
    data = bytearray(msgpack.packb(message) if packed else json.dumps(message, default=lambda _: "\ud800").encode())
    if chance.random() < 0.15:
        data[chance.randrange(len(data))] = chance.randrange(256 if packed else 128)
    return bytes(data)


@pytest.fixture
async def node(served, caplog):
    await served.submit()
    await served.call("POST", "/v1/fixes/phones", crowd(time=T - 60))
    await served.publish(T)
    yield served
    await served.call("GET", "/v1/status")
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


async def test_no_request_fails_the_node(node):
    chance = random.Random(0)
    for route in all_routes():
        bodies = BODIES.get(route.path.removeprefix("/v1/").partition("/")[0], [{}])
        for number in range(ROUNDS * len(bodies) if route.query or "POST" in route.methods else 3):
            method, packed = chance.choice(route.methods), route.body is not None and chance.random() < 0.5
            name = "phones" if number and method != "DELETE" else chance.choice(TEXTS[1:])
            query = dict(QUERY) if "GET" in route.methods and route.any_query else {}
            query[chance.choice([*route.query] or [*QUERY])] = str(chance.choice(NUMBERS + TEXTS))
            async with node.session.request(
                method,
                node.url + re.sub(r"{\w+}", name, route.path.replace("{token}", node.operator)),
                params=query,
                data=spoilt_bytes(chance.choice(bodies), chance, packed=packed) if method == "POST" else None,
                headers={
                    "Authorization": f"Bearer {node.operator}",
                    "Content-Type": "application/msgpack" if packed else "application/json",
                    "Last-Event-ID": chance.choice(TEXTS).replace("\0", ""),
                },
            ) as response:
                retried = route.retried and response.status == 503 and name != "phones"
                assert response.status < 500 or retried, (method, response.url, await response.text())


async def test_every_message_on_a_socket_is_answered(node):
    chance = random.Random(0)
    async with node.socket(node.operator) as socket:
        for _ in range(10 * ROUNDS):
            kind, packed = chance.choice(["fixes", "readings"]), chance.random() < 0.5
            data = spoilt_bytes({"seq": 1, kind: chance.choice(BODIES[kind])}, chance, packed=packed)
            await (socket.send_bytes(data) if packed else socket.send_str(data.decode()))
            answer = (await socket.receive(20)).data
            assert (msgpack.unpackb(answer) if packed else json.loads(answer))["status"] < 500, data
