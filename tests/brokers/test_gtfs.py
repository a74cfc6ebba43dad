import gzip
import math
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from google.transit.gtfs_realtime_pb2 import FeedMessage

from dense.core.errors import InputError
from dense.core.fixes import Drop
from dense_components import gtfs
from dense_components.gtfs_feed import read_vehicles
from tests.brokers.servers import failure, received, submit
from tests.web.served import eventually

HERE = {"latitude": 52.5, "longitude": 13.25}
MONDAY = "Mon, 06 May 2024 08:00:00 GMT"


def feed(*entities, **header):
    return FeedMessage(header={"gtfs_realtime_version": "2.0", **header}, entity=entities).SerializePartialToString()


def bus(name, time):
    return {"id": "1", "vehicle": {"vehicle": {"id": name}, "timestamp": time, "position": HERE}}


def test_what_an_entity_lacks_has_its_fallback_and_is_never_zero():
    entities = [
        {"id": "e", "vehicle": {"vehicle": {"id": "v", "label": "l"}, "timestamp": 100, "position": HERE}},
        {"id": "e", "vehicle": {"vehicle": {"label": "l"}, "position": HERE | {"speed": 3}}},
        {"id": "e", "vehicle": {"timestamp": 0, "position": HERE}},
        bus("ms", 1_700_000_000_000),
        {"vehicle": {"position": HERE}},
        {"id": "e", "vehicle": {"timestamp": 100}},
        {"id": "e", "vehicle": {"position": {"latitude": 52.5}}},
        bus("far", 2**64 - 1),
        {"id": "e", "trip_update": {"trip": {}}},
        bus("gone", 100) | {"is_deleted": True},
    ]
    items = read_vehicles(feed(*entities, timestamp=200), fetched_at=300)
    expected = [("v", 100), ("l", 200), ("e", 200), ("ms", 1_700_000_000)]
    assert [item[:4] for item in items[:4]] == [(name, time * 10**6, 52.5, 13.25) for name, time in expected]
    assert items[4:] == [Drop.NO_DEVICE, Drop.NO_POSITION, Drop.NO_POSITION, Drop.NO_TIME]
    assert math.isnan(items[0].speed) and items[1].speed == 3
    assert read_vehicles(feed(entities[1]), fetched_at=300)[0].time_us == 300 * 10**6


def test_an_id_that_is_not_utf8_is_still_an_id():
    (fix,) = read_vehicles(feed(bus("caf?", 100)).replace(b"caf?", b"caf\xe9"), 0)
    assert fix.id == "caf\\xe9"


@pytest.mark.parametrize("body", [b"", b"<!doctype html><title>Sign in</title>", b"{}", feed(bus("a", 1))[:-3]])
def test_other_documents_are_refused(body):
    with pytest.raises(InputError, match="not a GTFS-realtime feed"):
        read_vehicles(body, 0)


@asynccontextmanager
async def polling(served, handler, settings=""):
    app = web.Application()
    app.router.add_get("/{name}", handler)
    async with TestServer(app, host="127.0.0.1") as server:
        await submit(served, f"use: gtfs-realtime, url: '{server.make_url('/feed')}?key=private', every: 1s{settings}")
        yield


async def test_polls_are_conditional_and_a_repeated_fix_counts_once(served, monkeypatch):
    monkeypatch.setenv("DENSE_SECRET_FEED", "sesame")
    polls = []

    async def answer(request):
        polls.append((request.headers.get("If-Modified-Since"), request.headers["X-Api-Key"]))
        if len(polls) == 2:
            return web.Response(status=304)
        return web.Response(
            body=feed(bus("a", 1000), bus("b", 1000 + min(len(polls), 3))), headers={"Last-Modified": MONDAY}
        )

    async with polling(served, answer, ", key_env: DENSE_SECRET_FEED, key_header: X-Api-Key"):
        assert (await received(served, 3))["accepted"] == 3
    assert polls[:3] == [(None, "sesame"), (MONDAY, "sesame"), (MONDAY, "sesame")]


async def test_a_failing_feed_is_reported_without_its_address_and_polled_again(served, monkeypatch):
    monkeypatch.setattr(gtfs, "MAX_FEED_BYTES", 1 << 20)
    monkeypatch.setenv("DENSE_SECRET_FEED", "sesame")
    reply = {"body": gzip.compress(bytes(2 << 20)), "headers": {"Content-Encoding": "gzip"}}

    async def answer(request):
        assert request.path == "/feed"
        return web.Response(**reply)

    async def redirect_refused():
        return await failure(served) == "127.0.0.1 answered 302"

    async with polling(served, answer, ", key_env: DENSE_SECRET_FEED"):
        assert await failure(served) == "The feed at 127.0.0.1 is larger than 1 MB."
        reply = {"status": 302, "headers": {"Location": "/elsewhere"}}
        await eventually(redirect_refused)
        reply = {"body": feed(bus("a", 1000))}
        assert (await received(served, 1))["accepted"] == 1
