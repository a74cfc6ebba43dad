"""Wrong clocks and real outages, on simulated nodes."""

import asyncio

import numpy as np
import pytest

from dense.ingest.device_keys import DeviceKeys
from dense.ingest.receiver import Receiver
from dense.node.apps import gaps
from tests.apps.test_applications import COLLECT, told
from tests.apps.town import Town, graph, positions

YEAR_S, WEEK_S = 365 * 86_400, 7 * 86_400


async def restart(town, skew_s):
    town.kill(town.hosts["host0"])
    town.world.host("host0").skew_s = skew_s
    await town.boot("host0")


async def gaps_of(town):
    return await town.on(lambda host: gaps.describe(host.node.peer, host.apps, host.node, "watch", None))


async def check_unharmed(town, first_us):
    """Every period is there up to now, with the same two events, and the sink has heard only that they started."""
    history = await town.history()
    assert history[0].end_us == first_us and set(np.diff([each.end_us for each in history])) == {10**7}
    assert 0 < town.world.now() - history[-1].end_us / 1e6 < 12
    assert len({tuple(each.period.sightings.event) for each in history}) == 1
    assert {notice["type"] for notice in town.notices} == {"dense.event.started"}
    assert not history[-1].tally.dropped


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("skew_s", "lasts_s"), [(YEAR_S, 13), (YEAR_S, 100), (-YEAR_S, 100)])
def test_a_lone_node_whose_clock_jumps_loses_nothing_and_resumes(tmp_path, skew_s, lasts_s, restarts):
    async def scenario(town):
        town.crowd = 20
        for name in ("watch", "stopped"):
            await town.submit(graph(name, *[COLLECT] * (name == "watch"), top="keep: 1h"))
        await asyncio.sleep(25)
        await town.on(lambda host: host.apps.stop_app("stopped"))
        first_us = (await town.history())[0].end_us
        for skew, wait_s in ((skew_s, lasts_s), (0, 15)):
            town.world.host("host0").skew_s = skew
            if restarts:
                await restart(town, skew)
            await asyncio.sleep(wait_s)
            (flow,) = await town.on(lambda host: host.node.progress())
            assert ("clock" in (flow.error or "")) == bool(skew)
        await check_unharmed(town, first_us)
        assert await town.history("stopped")
        assert restarts or not await gaps_of(town)

    Town(tmp_path).run(scenario)


def test_a_clock_that_was_set_back_needs_no_witness_once_it_has_caught_up(tmp_path):
    async def scenario(town):
        town.crowd = 0
        await town.submit(graph("watch"))
        await asyncio.sleep(25)
        town.world.host("host0").skew_s = -400
        await asyncio.sleep(60)
        assert "back" in town.leader().node.wall_clock.problem
        await asyncio.sleep(380)
        return town.world.now() - 400 - (await town.history())[-1].end_us / 1e6

    assert 0 < Town(tmp_path).run(scenario) < 12


def test_fixes_with_no_time_outlast_a_jump_that_is_put_right(tmp_path):
    async def send(host):
        receiver, devices = Receiver(host.node.intake, DeviceKeys(bytes(32)), host.apps.devices), np.arange(20)
        body = {"id": devices.tolist()} | {name: each.tolist() for name, each in positions(devices, 2).items()}
        await receiver.store("phones", await receiver.read(body))

    async def scenario(town):
        town.crowd = 0
        await town.submit(graph("watch", COLLECT, ttl_s=10))
        for skew_s in [0] * 8 + [YEAR_S] * 12 + [0] * 8:
            town.world.host("host0").skew_s = skew_s
            await town.on(send)
            await asyncio.sleep(2)
        await check_unharmed(town, (await town.history())[0].end_us)

    Town(tmp_path).run(scenario)


def test_a_host_that_was_suspended_believes_its_clock_and_records_the_outage(tmp_path):
    async def scenario(town):
        town.crowd = 0
        await town.submit(graph("watch"))
        await asyncio.sleep(25)
        town.world.host("host0").skew_s, town.leader().node.peer.suspended_s = WEEK_S, lambda: WEEK_S
        await asyncio.sleep(12)
        assert (await town.history())[-1].end_us / 1e6 > town.world.now() + WEEK_S - 12
        assert "not running" in "".join(await gaps_of(town))

    Town(tmp_path).run(scenario)


@pytest.mark.parametrize("which", ["leader", "follower"])
def test_a_node_far_from_the_others_time_stands_aside_until_it_is_set(tmp_path, which):
    async def scenario(town):
        town.crowd = 30
        await town.submit(graph("watch", COLLECT, top="keep: 1h", ttl_s=120))
        await asyncio.sleep(25)
        first_us, far = (await town.history())[0].end_us, getattr(town, which)()
        town.world.host(far.name).skew_s = YEAR_S
        await asyncio.sleep(50)
        assert "365d ahead" in far.node.peer.aside and not far.node.peer.leading
        await check_unharmed(town, first_us)
        town.world.host(far.name).skew_s = 0
        await asyncio.sleep(10)
        assert not far.node.peer.aside and not far.node.wall_clock.problem
        town.kill(town.leader())
        await asyncio.sleep(20)
        await check_unharmed(town, first_us)

    Town(tmp_path, 3).run(scenario)


@pytest.mark.parametrize("crowd", [0, 20])
def test_a_week_off_is_a_gap_into_which_no_event_runs_on(tmp_path, crowd):
    async def scenario(town):
        town.crowd = 20
        await town.submit(graph("watch", COLLECT, top="keep: 1d", ttl_s=1800))
        await asyncio.sleep(25)
        before, town.crowd, town.skew_s = await town.history(), crowd, WEEK_S
        await restart(town, WEEK_S)
        await asyncio.sleep(15 if crowd else 45)
        after = await town.history()
        assert after[0].end_us == before[0].end_us and after[-1].end_us > before[-1].end_us + WEEK_S * 10**6
        assert sum(each.end_us < before[-1].end_us + WEEK_S * 10**6 for each in after) <= len(before) + 1
        assert told(town).count("ended") == 2 and told(town).count("started") == (4 if crowd else 2)
        (gap,) = await gaps_of(town)
        assert "not running from 2023-11-14 23:13" in gap and "to 2023-11-21 23:13" in gap

    Town(tmp_path).run(scenario)


@pytest.mark.parametrize("nodes", [1, 2])
def test_periods_of_a_wrong_time_that_was_believed_are_moved_aside(tmp_path, monkeypatch, nodes):
    monkeypatch.setattr("dense.node.closing.crew.DEVICES_PER_NODE", 5000)  # so that a second node only stands by

    async def scenario(town):
        town.crowd = 20
        await town.submit(graph("watch", COLLECT, top="keep: 1h"))
        await asyncio.sleep(25)
        first_us = (await town.history())[0].end_us
        for skew_s in (YEAR_S, 0):
            for name in town.names:
                town.world.host(name).skew_s = town.skew_s = skew_s  # the devices share the nodes' clock
            await asyncio.sleep(60)
        assert all(max(host.node.intake.sealed_us.values()) < town.world.now() * 1e6 for host in town.up())
        history = await town.history()
        assert history[0].end_us == first_us and 0 < town.world.now() - history[-1].end_us / 1e6 < 12
        assert history[-1].period.online == 20 and len(await town.history("watch.1")) >= 5
        events = [what for what in told(town) if what in ("started", "ended")]
        assert events.count("started") == 6 and events.count("ended") == 4 and events[-2:] == ["started"] * 2
        town.crowd = 0
        await asyncio.sleep(50)
        assert told(town)[-3:] == ["silent", "ended", "ended"]

    Town(tmp_path, nodes).run(scenario)
