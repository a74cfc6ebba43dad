"""The client and the sender against stand-ins for nodes that misbehave."""

import asyncio
import time
from contextlib import asynccontextmanager

import numpy as np
import polars as pl
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from dense.client import client as client_module
from dense.client import sending
from dense.client.client import Client, NoNodeAnswered
from dense.client.failover import Refused
from dense.client.sending import AppInput, send_trace
from dense.deploy.local_cluster import free_ports
from dense.ingest import wire
from dense.traces.options import ReadOptions
from dense.traces.trace import read_trace

T_US = 1_700_000_040_000_000
MINUTE_US = 60_000_000


@asynccontextmanager
async def node(handler):
    async with RawTestServer(handler) as server:
        yield str(server.make_url("")).rstrip("/")


def refusing(status, code):
    return web.json_response({"error": "No.", "code": code}, status=status, headers={"Retry-After": "0"})


async def fine(request):
    return web.json_response("fine")


async def test_dead_unavailable_and_frozen_nodes_are_passed_over(monkeypatch):
    monkeypatch.setattr(client_module, "_PROBE_AFTER_S", 0.05)

    async def unavailable(request):
        return refusing(503, "unavailable")

    async def frozen(request):
        await asyncio.sleep(60)

    async with node(unavailable) as second, node(frozen) as third, node(fine) as last:  # noqa: SIM117
        async with Client([f"http://127.0.0.1:{free_ports(1)[0]}", second, third, last], str) as client:
            assert await client.call("GET", "/") == "fine"
            assert client.url == last


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [(503, "unavailable", NoNodeAnswered), (403, "forbidden", Refused), (429, "overloaded", None)],
)
async def test_only_overload_is_waited_out_without_limit(status, code, error):
    until = time.monotonic() + 0.5

    async def busy(request):
        return refusing(status, code) if error or time.monotonic() < until else await fine(request)

    async with node(busy) as url, Client([url], str, patience_s=0.05) as client:
        if error:
            with pytest.raises(error, match="No"):
                await client.call("GET", "/")
        else:
            assert await client.call("GET", "/") == "fine"


class Recorder:
    """Refuses some batches, delays others, and checks that no period is declared complete too soon."""

    def __init__(self, times_us, stalls):
        self.stalls, self.awaited = stalls, []  # how many fixes were stored past each time that was waited for
        self.expected, self.stored, self.declared, self.dropped = times_us, [], [], []
        self.random = np.random.default_rng(0)

    async def __call__(self, request):
        message = wire.decode(await request.read(), packed=True)
        stored = np.array(self.stored)
        if "published" in request.path:
            self.awaited.append((stored >= message["until_us"]).sum())
            return web.json_response({"published": not self.stalls or len(self.awaited) > 1})
        if "until_us" in message:
            assert (stored < message["until_us"]).sum() >= (self.expected < message["until_us"]).sum()
            self.declared.append(message["until_us"])
            return web.json_response({})
        await asyncio.sleep(self.random.random() / 100)
        if self.random.random() < 0.3:
            return refusing(*[(429, "overloaded"), (503, "unavailable")][len(self.stored) % 2])
        times_us = np.frombuffer(message["time_us"], "<i8")
        self.stored += times_us.tolist()
        self.dropped += message["dropped"].items()
        return web.json_response({"accepted": len(times_us), "late": 0, "dropped": message["dropped"]})


async def send(times_us, *, replay=True, speed=None, stalls=False):
    times = pl.Series([*times_us, T_US]).cast(pl.Datetime("us"))
    frame = pl.DataFrame({"id": "a", "time": times, "lat": [1.0] * len(times_us) + [0.0], "lon": 0.0})
    target, recorder = AppInput("s", replay, MINUTE_US, MINUTE_US, future_us=2 * T_US), Recorder(times_us, stalls)
    async with node(recorder.__call__) as url, Client([url], str) as client:
        with read_trace(frame, ReadOptions(keep_strays=True)) as trace:
            return await send_trace(client, target, trace, speed=speed), recorder


async def test_a_period_is_declared_complete_only_once_all_before_it_is_stored(monkeypatch):
    monkeypatch.setattr(sending, "BATCH_FIXES", 7)
    times_us = np.append(T_US + np.arange(300) * 5_000_000, 2 * T_US + 1)
    tally, recorder = await send(times_us)
    assert sorted(recorder.stored) == times_us.tolist()
    assert recorder.stored != times_us.tolist()
    assert recorder.declared[-1] == T_US + 25 * MINUTE_US  # the row from the future moves nothing
    assert recorder.dropped == [("zero_position", 1)]
    assert tally.received == 302


@pytest.mark.parametrize(("stalls", "waits"), [(False, range(5, 12)), (True, [2])])
async def test_a_replay_keeps_a_little_ahead_of_its_periods_unless_they_stall(monkeypatch, stalls, waits):
    monkeypatch.setattr(sending, "BATCH_FIXES", 12)
    monkeypatch.setattr(sending, "_LEAD_FIXES", 30)
    _, recorder = await send(T_US + np.arange(144) * 5_000_000, stalls=stalls)
    assert len(recorder.stored) == 144 and len(recorder.awaited) in waits
    assert all(30 < ahead <= 8 * 12 for ahead in recorder.awaited[:-1])


async def test_at_a_chosen_pace_a_live_application_gets_fixes_dated_now(monkeypatch):
    monkeypatch.setattr(sending, "LONGEST_SILENCE_S", 0.3)
    began_us = time.time_ns() // 1000
    _, recorder = await send(T_US + np.array([0, 1, 2, 10**6]) * MINUTE_US, replay=False, speed=600)
    assert np.diff(recorder.stored).tolist() == pytest.approx([100_000, 100_000, 300_000], abs=2)
    assert began_us <= recorder.stored[0] < recorder.stored[-1] <= time.time_ns() // 1000
    assert not recorder.declared
