"""No token can take so much of a node's buffers or connections that another is refused."""

import asyncio
import socket
from contextlib import AsyncExitStack

import aiohttp
import pytest
from yarl import URL

from dense.ingest import limits
from tests.web.served import crowd, eventually

FIXES = "/v1/fixes/phones"
T = 1_700_000_040


@pytest.fixture
async def start(served):
    """Opens a connection that sends the start of a request, and reads next to nothing."""
    writers = []

    async def start(method, path, token, length=0, body=b""):
        raw = socket.socket()
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        raw.connect(("127.0.0.1", URL(served.url).port))
        reader, writer = await asyncio.open_connection(sock=raw, limit=1024)
        head = f"{method} {path}?token={token} HTTP/1.1\r\nHost: node\r\nContent-Length: {length}\r\n\r\n"
        writer.write(head.encode() + body)
        writers.append(writer)
        return reader

    yield start
    for writer in writers:
        writer.transport.abort()


def until(condition):
    async def check():
        return condition()

    return eventually(check)


@pytest.mark.parametrize("bearer", [("device", "phones", "greedy"), ("gateway", "phones")])
async def test_stalled_uploads_use_only_their_own_tokens_share(served, start, bearer):
    await served.submit()
    greedy, bodies, size = served.token(*bearer), served.services.quotas.bodies, limits.SMALL_BODY_BYTES
    fitting = limits.BODIES[bearer[0]].each // size
    for _ in range(fitting):
        await start("POST", FIXES, greedy, size, b" " * (size - 1))
    await until(lambda: bodies.held == fitting * (size - 1))
    assert b" 429 " in await (await start("POST", FIXES, greedy, size)).readline()

    await served.call("POST", FIXES, crowd(4000, T))
    await served.call("POST", FIXES, crowd(4000, T), token=served.token("gateway", "phones"))
    rows = [{"lat": 1, "lon": 2, "time": T}] * 4000
    await served.call("POST", FIXES, rows, token=served.token("device", "phones", "a"))


async def test_a_token_has_its_share_of_sockets_and_feeds(served, monkeypatch):
    monkeypatch.setitem(limits.FEEDS, "viewer", limits.Bound(6, 4))
    await served.submit()
    device, viewer, feed = served.token("device", "phones", "a"), served.token("viewer"), "/v1/apps/phones/feed"
    async with AsyncExitStack() as stack:
        for _ in range(limits.SOCKETS["device"].each):
            await stack.enter_async_context(served.socket(device))
        with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
            await served.socket(device)
        await stack.enter_async_context(served.socket(served.token("device", "phones", "b")))

        statuses = []
        for token in [viewer] * 5 + [served.token("viewer")] * 2 + [served.operator]:
            response = await stack.enter_async_context(served.session.get(f"{served.url}{feed}?token={token}"))
            statuses.append(response.status)
        assert statuses == [200] * 4 + [429, 200, 429, 200]
    await until(lambda: not served.services.quotas.sockets.held)


async def test_a_socket_that_never_reads_is_cut_off_and_leaves_nothing_held(served, monkeypatch):
    monkeypatch.setitem(limits.UNREAD, "gateway", limits.Bound(9 << 20, 6 << 20))
    await served.submit()
    quotas, readings = served.services.quotas, [{"request": "r" * 200, "id": "a", "value": 1}] * 5000
    async with served.socket(served.token("gateway", "phones")) as deaf:
        deaf._conn.transport.pause_reading()
        with pytest.raises(ConnectionError):
            for _ in range(100):
                await deaf.send_json({"readings": readings})
        deaf._conn and deaf._conn.close()
    await until(lambda: not quotas.sockets.held)
    assert quotas.unread.held == quotas.bodies.held == quotas.arriving.held == quotas.calls.held == 0


async def test_unread_answers_are_bounded_and_their_connections_cut_off(served, start, monkeypatch):
    async def estimates(*_):
        return [{"answered": 9, "size": 9, "field": "x" * (12 << 20)}]

    await served.submit()
    monkeypatch.setattr(served.services.apps, "estimates", estimates)
    deaf, path, unread = served.token("viewer"), "/v1/apps/phones/estimates", served.services.quotas.unread
    monkeypatch.setattr(limits, "UNREAD_WAIT_S", 6)
    answers = [await start("GET", path, deaf) for _ in range(3)]
    assert sorted([(await answer.readline()).split()[1] for answer in answers]) == [b"200", b"200", b"429"]
    assert len((await served.call("GET", path, token=served.token("viewer")))[0]["field"]) == 12 << 20
    monkeypatch.setattr(limits, "UNREAD_WAIT_S", 0.2)
    await until(lambda: not unread.held)


async def test_a_token_past_its_share_of_devices_is_told_so_and_locks_nobody_out(served, monkeypatch):
    monkeypatch.setattr("dense.node.intake.device_limit.MAX_DEVICES", 30)
    await served.submit(clock="wall")
    greedy, fix = served.token("gateway", "phones"), {"lat": 1, "lon": 2}
    assert (await served.call("POST", FIXES, crowd(25), token=greedy))["dropped"] == {"too_many_devices": 5}
    assert (
        "too_many_devices" in (await served.call("POST", FIXES, fix | {"id": "new"}, token=greedy, status=422))["error"]
    )
    await served.call("POST", FIXES, fix | {"id": "d0"}, token=greedy)
    await served.call("POST", FIXES, fix | {"id": "other"}, token=served.token("gateway", "phones"))
    await served.call("POST", FIXES, fix, token=served.token("device", "phones", "a"))
    assert "6 fixes have been dropped" in (await served.call("GET", "/v1/apps/phones/gaps"))[0]
