import asyncio
import sqlite3

import numpy as np
import pytest

from dense.core.fixes import Drop, Fixes
from dense.ingest.bodies import ParsedFix
from dense.ingest.refusals import Overloaded, Unavailable, UnknownStream
from dense.node import roster
from tests.node.cluster import PERIOD_US, SECOND_US, Cluster, crowd, huddle

DAY_US = 86_400 * SECOND_US


def test_a_bad_clock_harms_only_its_own_fix(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        now_us = round(cluster.world.now() * SECOND_US)
        reasons = []
        for ahead_us, lat in [(0, 1), (5 * 365 * DAY_US, 2), (60 * SECOND_US, 3), (-7168 * DAY_US, 4)]:
            fix = ParsedFix(None, now_us + ahead_us, lat, 20.0)
            reasons.append(await cluster.insist(lambda p, fix=fix: p.node.intake.accept_one("watch", 7, fix)))
        await asyncio.sleep(10)
        before = cluster.present().lat.tolist()
        await asyncio.sleep(60.2)
        return reasons, before, cluster.present().lat.tolist(), (await cluster.status()).tally

    reasons, before, after, tally = cluster.world.run(scenario())
    assert reasons == [None, Drop.FUTURE, None, Drop.WEEK_ROLLOVER]
    assert (before, after) == ([1], [3])
    assert (tally.received, tally.accepted, tally.dropped) == (4, 2, {"future": 1, "week_rollover": 1})


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("restart", [False, True])
def test_an_event_ends_once_in_total_silence(tmp_path, size, restart):
    cluster = Cluster(0, tmp_path, size)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=20)
        await cluster.send(huddle(cluster), "host0")
        await asyncio.sleep(6)
        for name in cluster.names if restart else ():
            cluster.world.host(name).kill()
        await asyncio.sleep(5)
        for name in cluster.names if restart else ():
            cluster.boot(name)
        await asyncio.sleep(40)
        return await cluster.status(), cluster.world.now()

    status, now = cluster.world.run(scenario())
    seen = [event for period in cluster.periods() for event in period.sightings.event.tolist()]
    assert len(seen) == 10 and len(set(seen)) == 1
    assert [event for period in cluster.periods() for event in period.ended.tolist()] == seen[:1]
    assert status.online == 0 and now - status.end_us / SECOND_US < 3 and now - status.tally.heard_at > 50


def test_the_status_says_when_periods_wait_because_a_clock_ran_ahead(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall")
        errors = []
        for skew_s in (600, 0, 600):
            cluster.world.host("host0").skew_s = skew_s
            await asyncio.sleep(65)
            errors.append((await cluster.status()).error)
        return errors

    before, waiting, after = cluster.world.run(scenario())
    assert before is after is None and "clock" in waiting


def test_a_late_fix_is_counted_and_applies_from_the_next_period(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=60)
        fixes = huddle(cluster)
        await asyncio.sleep(7)
        tally = await cluster.send(fixes)
        await asyncio.sleep(2)
        return tally

    assert cluster.world.run(scenario()).late == 12
    assert [period.online for period in cluster.periods()][-2:] == [0, 12]


def test_a_replay_skips_decades_in_which_nobody_is_present(tmp_path):
    cluster, rng = Cluster(0, tmp_path, 3), np.random.default_rng(0)
    last_us = 1_600_000_000 * SECOND_US

    async def scenario():
        await cluster.start(ttl_s=4)
        await cluster.send(Fixes.concat([crowd(rng, 0, PERIOD_US), crowd(rng, 0, last_us)]))
        await cluster.complete(last_us)
        await cluster.published(last_us)

    cluster.world.run(scenario(), limit_s=30)
    assert [period.end_us for period in cluster.periods() if period.online] == [PERIOD_US, 2 * PERIOD_US, last_us]


def test_periods_are_partial_while_a_shard_and_its_standby_are_both_away(tmp_path):
    cluster = Cluster(0, tmp_path, 5)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(huddle(cluster))
        await asyncio.sleep(6)
        status = await cluster.status()
        region = next(region for region in status.regions if status.devices[region.owner])
        away = [name for name in cluster.names if cluster.world.host(name).peer.id in (region.owner, region.standby)]
        for name in away:
            cluster.world.host(name).kill()
        await asyncio.sleep(20)
        for name in away:
            cluster.boot(name)
        await asyncio.sleep(10)

    cluster.world.run(scenario())
    periods = [period for period in cluster.periods() if period.online or period.partial]
    assert sum(period.partial for period in periods) > 5
    assert not periods[-1].partial and periods[-1].online == 12
    assert periods[-1].sightings.event.tolist() == periods[0].sightings.event.tolist()
    assert not any(len(period.ended) for period in periods)


def test_fixes_are_refused_rather_than_put_at_risk(tmp_path, monkeypatch):
    cluster = Cluster(0, tmp_path, 3)
    monkeypatch.setattr("dense.node.intake.backlog.MAX_BACKLOG", 20)

    async def scenario():
        await cluster.start()
        await asyncio.sleep(1)
        host, node = cluster.world.host("host0"), cluster.processes["host0"].node
        with pytest.raises(UnknownStream):
            await host.run(node.intake.accept("other", huddle(cluster)))
        await host.run(node.intake.accept("watch", huddle(cluster, range(30))))
        with pytest.raises(Overloaded):
            await host.run(node.intake.accept("watch", huddle(cluster)))
        await cluster.complete(round(cluster.world.now() * SECOND_US) + PERIOD_US)
        await asyncio.sleep(1)
        await host.run(node.intake.accept("watch", huddle(cluster)))
        cluster.world.network.split(["host0"], ["host1", "host2"])
        with pytest.raises(Unavailable):
            await host.run(node.intake.accept("watch", huddle(cluster)))

    cluster.world.run(scenario())


def test_a_full_disk_refuses_fixes_and_damages_nothing(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        host, node = cluster.world.host("host0"), cluster.processes["host0"].node
        await cluster.send(huddle(cluster))
        limit = "PRAGMA max_page_count = {}".format
        await host.run(node._store.run(sqlite3.Connection.execute, limit(1)))
        with pytest.raises(Unavailable, match="full"):
            await host.run(node.intake.accept("watch", huddle(cluster, range(100, 5000), lat=10)))
        await asyncio.sleep(10)
        await host.run(node._store.run(sqlite3.Connection.execute, limit(10**6)))
        await cluster.send(huddle(cluster, range(20, 25)))
        await asyncio.sleep(10)
        return await cluster.status()

    status = cluster.world.run(scenario())
    assert status.online == status.tally.received == 17


def test_fixes_go_to_the_next_standby_when_the_first_freezes(tmp_path):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        await cluster.start()
        await asyncio.sleep(1)
        hosts = {host.peer.id: host for host in map(cluster.world.host, cluster.names)}
        me = cluster.world.host("host0")
        hosts[roster.standby(me.peer.id, hosts)].freeze()
        return await me.run(cluster.processes["host0"].node.intake.accept("watch", huddle(cluster)))

    assert cluster.world.run(scenario()).accepted == 12
