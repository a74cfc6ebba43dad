"""Waiting fixes and present devices are bounded, with a share for each sender, and a change of timing loses none."""

import asyncio
import sqlite3

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dense.core.errors import StepFailed
from dense.core.fixes import Fixes, Tally
from dense.ingest.receiver import Sender
from dense.ingest.refusals import Overloaded
from dense.node import store
from dense.node.closing.attempt import Attempt
from dense.node.intake import backlog, batch_bytes, batches, device_limit
from dense.node.intake.device_table import ADDED, KNOWN, REFUSED, DeviceTable
from dense.presence.settle import Presence
from tests.node.cluster import GRAPH, PERIOD_US, SECOND_US, START_US, Cluster, huddle

GREEDY, MODEST = Sender("greedy", "greedy"), Sender("modest", "modest")


def submit(cluster, name="watch", period="2s", ttl_s=600, clock="wall"):
    text = GRAPH.format(clock=clock, ttl_s=ttl_s).replace("period: 2s", f"period: {period}")
    text = text.replace("name: watch", f"name: {name}").replace("gps-ingest,", "gps-ingest, stream: watch,")
    return cluster.insist(lambda p: p.apps.submit(text, {}))


def send(cluster, fixes, sender, name="host0"):
    return cluster.world.host(name).run(cluster.processes[name].node.intake.accept("watch", fixes, sender=sender))


async def waiting(cluster, name):
    (flow,) = cluster.processes[name].node.catalog.programs
    return await cluster.insist(lambda p: p.node._store.run(batches.backlog, flow), name)


async def statuses(cluster):
    return {status.apps[0]: status for status in await cluster.insist(lambda p: p.node.progress())}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([7, 10, 50, 300]), st.sampled_from([100, 2**26]))
def test_thinned_and_refiled_batches_seal_as_the_fixes_themselves_would(seed, period_us, read_bytes):
    rng, database, kept = np.random.default_rng(seed), sqlite3.connect(":memory:"), []
    database.executescript(store._SCHEMA)
    for _ in range(12):
        lat = np.where(rng.random(9) < 0.2, np.nan, rng.integers(1, 4, 9))
        accuracy = [5.0] * 9 if rng.random() < 0.5 else None
        fixes = Fixes.of(
            device=rng.integers(0, 6, 9), time_us=rng.integers(0, 300, 9), lat=lat, lon=lat, accuracy=accuracy
        )
        kept.append(Presence.arriving(fixes).greatest(100))
        batches.append(database, "flow", "me", batch_bytes.by_period(kept[-1], 100), Tally())
    batches.refile(database, "flow", period_us)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "_READ_BYTES", read_bytes)
        for group in batches.groups(database, "flow", period_us):
            batches.thin(database, "flow", group)

    def content(rows):
        return sorted(zip(rows.fixes.device, rows.fixes.time_us, np.nan_to_num(rows.fixes.lat), strict=True))

    everything = Presence.concat(kept)
    for end_us in range(period_us, 300 + period_us, period_us):
        sealed = batches.seal(database, "flow", end_us, "me", []).arrived
        assert content(sealed) == content(everything.where(everything.fixes.time_us < end_us).greatest())


def test_the_device_table_agrees_with_a_dictionary():
    rng, table, naive = np.random.default_rng(0), DeviceTable(), {}
    for turn in range(60):
        devices, times = rng.integers(-300, 300, 80) << 40, rng.integers(turn, turn + 9, 80)
        room, expected = int(rng.integers(0, 60)), []
        outcomes = table.enter(devices, times, 1 + turn % 3, room)
        for device, time in zip(devices.tolist(), times.tolist(), strict=True):
            expected.append(KNOWN if device in naive else ADDED if expected.count(ADDED) < room else REFUSED)
            if expected[-1] != REFUSED:
                before, sender = naive.get(device, (time, 1 + turn % 3))
                naive[device] = max(before, time), sender
        table.expire(turn - 3)
        naive = {device: entry for device, entry in naive.items() if entry[0] >= turn - 3}
        assert outcomes.tolist() == expected and len(table) == len(naive)
        assert sorted(table.devices_of(2)) == sorted(device for device, entry in naive.items() if entry[1] == 2)


def test_a_long_period_keeps_no_trails_and_a_shorter_one_then_shows_every_device(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "THIN_S", 5)
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await submit(cluster, period="1d")
        for step in range(10):
            await cluster.send(huddle(cluster, lat=45 + step), "host1")
            await asyncio.sleep(0.5)
        await asyncio.sleep(7)
        assert sorted([await waiting(cluster, name) for name in cluster.names]) == [0, 12, 12]
        cluster.world.host("host1").kill()
        cluster.names.remove("host1")
        await submit(cluster)
        await asyncio.sleep(12)

    cluster.world.run(scenario())
    assert cluster.present().lat.tolist() == [54.0] * 12


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("before", "after", "ttl_s"), [("1h", "2s", 5), ("2s", "6s", 60), ("7s", "3s", 5)])
def test_a_change_of_period_and_ttl_loses_no_acknowledged_fix(tmp_path, size, before, after, ttl_s):
    cluster = Cluster(0, tmp_path, size)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=3600)
        await submit(cluster, period=before, ttl_s=3600)
        await asyncio.sleep(7.1 - cluster.world.now() % 7)
        await cluster.send(huddle(cluster), cluster.names[-1])
        await asyncio.sleep(8 if before == "1h" else 0)
        await submit(cluster, period=after, ttl_s=ttl_s)
        await asyncio.sleep(10)

    cluster.world.run(scenario())
    assert max(period.online for period in cluster.periods()) == 12


def test_a_full_flow_counts_what_it_loses_and_holds_up_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BACKLOG", 45)
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await submit(cluster, "daily", period="1d")
        for first in range(0, 50, 10):
            assert (await send(cluster, huddle(cluster, range(first, first + 10)), GREEDY)).accepted == 10
            await asyncio.sleep(3)
        await send(cluster, huddle(cluster, range(100, 105)), MODEST)
        found = await statuses(cluster)
        await cluster.insist(lambda p: p.apps.stop_app("watch"))
        with pytest.raises(Overloaded, match="daily"):
            await send(cluster, huddle(cluster), GREEDY)
        return found

    found = cluster.world.run(scenario())
    assert (found["watch"].tally.accepted, found["watch"].tally.dropped) == (55, {})
    assert (found["daily"].tally.accepted, found["daily"].tally.dropped) == (35, {"backlog_full": 20})


def test_a_sender_is_not_refused_for_fixes_whose_period_closed_just_after_another(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BACKLOG", 20)
    cluster = Cluster(0, tmp_path, 1)

    def crowd_of(period):
        time_us = START_US + period * PERIOD_US - SECOND_US
        return Fixes.of(device=range(30), time_us=[time_us] * 30, lat=[45.0] * 30, lon=[90.0] * 30)

    async def scenario():
        await cluster.start()
        await asyncio.sleep(5)
        for period in 1, 2, 3:
            assert (await send(cluster, crowd_of(period), GREEDY)).accepted == 30
            await cluster.complete(START_US + period * PERIOD_US)
            await cluster.published(START_US + period * PERIOD_US)
            await asyncio.sleep(0.1)

    cluster.world.run(scenario())


def test_a_flow_that_cannot_close_leaves_another_its_new_devices_and_its_disk(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backlog, "MAX_BACKLOG", 90)
    monkeypatch.setattr(device_limit, "MAX_DEVICES", 150)
    cluster, close, run, counts = Cluster(0, tmp_path, 1), Attempt.close, store.FlowStore.run, []

    async def fail_for_one(self, *args, **options):
        if "stuck" in self._program.flow.users:
            raise StepFailed("step", "a bad day")
        return await close(self, *args, **options)

    async def count_slowly(self, job, *args):
        if job is batches.backlog and "stuck" in cluster.processes["host0"].node.catalog.programs[args[0]].flow.users:
            counts.append(await asyncio.sleep(0.5))
        return await run(self, job, *args)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=4)
        await submit(cluster, "stuck", ttl_s=5)
        for first in range(0, 250, 5):
            assert (await send(cluster, huddle(cluster, range(first, first + 5)), GREEDY)).accepted == 5
            await asyncio.sleep(1)
        return await statuses(cluster)

    monkeypatch.setattr(Attempt, "close", fail_for_one)
    monkeypatch.setattr(store.FlowStore, "run", count_slowly)
    found = cluster.world.run(scenario())
    assert (found["watch"].tally.accepted, found["watch"].error) == (250, None) and found["watch"].online
    assert (found["stuck"].tally.dropped, found["stuck"].error) == ({"backlog_full": 190}, "a bad day")
    assert len(counts) <= 6
    assert caplog.messages.count("Cannot close a period of stuck: a bad day") == 1


def test_new_ids_use_only_their_senders_share_across_a_restart_until_they_lapse(tmp_path, monkeypatch):
    monkeypatch.setattr(device_limit, "MAX_DEVICES", 90)
    cluster = Cluster(0, tmp_path, 1)

    async def outcome(devices, sender):
        tally = await send(cluster, huddle(cluster, devices), sender)
        return tally.accepted, tally.dropped.get("too_many_devices", 0)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=20)
        assert await outcome(range(100), GREEDY) == (60, 40)
        cluster.world.host("host0").kill()
        await cluster.boot("host0")
        assert await outcome(range(50, 200), GREEDY) == (10, 140)
        assert await outcome(range(1000, 1025), MODEST) == (20, 5)
        await asyncio.sleep(5)
        assert (await cluster.status()).online == 80
        await asyncio.sleep(25)
        assert await outcome(range(300, 400), GREEDY) == (60, 40)

    cluster.world.run(scenario())


def test_a_present_device_may_report_to_another_node_that_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(device_limit, "MAX_DEVICES", 90)
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await asyncio.sleep(1)
        await send(cluster, huddle(cluster, range(30)), GREEDY, "host1")
        await send(cluster, huddle(cluster, range(100, 200)), GREEDY, "host2")
        await asyncio.sleep(5)
        return await send(cluster, huddle(cluster, range(40)), GREEDY, "host2")

    tally = cluster.world.run(scenario())
    assert (tally.accepted, tally.dropped) == (30, {"too_many_devices": 10})


def test_a_replay_waits_for_room_and_loses_no_device(tmp_path, monkeypatch):
    monkeypatch.setattr(device_limit, "MAX_DEVICES", 45)
    cluster = Cluster(0, tmp_path, 1)

    def points(number):
        time_us = [START_US + number * PERIOD_US] * 10
        return Fixes.of(device=np.arange(10) + 10 * number, time_us=time_us, lat=[45.0] * 10, lon=[90.0] * 10)

    async def scenario():
        await cluster.start(ttl_s=2)
        for number in range(3):
            await cluster.send(points(number))
        with pytest.raises(Overloaded, match="present devices"):
            await send(cluster, points(3), Sender())
        for number in range(3, 8):
            await cluster.complete(START_US + number * PERIOD_US)
            await cluster.send(points(number))
        await cluster.complete(START_US + 16 * SECOND_US)
        await cluster.published(START_US + 16 * SECOND_US)

    cluster.world.run(scenario())
    assert [period.online for period in cluster.periods()] == [10] * 8
