"""Every promise, under seeded faults. `make simulate` runs 1,000 seeds."""

import asyncio
import json
import os
from collections import Counter
from itertools import dropwhile

import numpy as np
import pytest

from dense.core import codec
from dense.core.fixes import LEFT, Fixes
from dense.events.published import event_name
from dense.graph.component import RetryLater
from dense.node.closing import crew, journal, shard_runner
from dense.node.closing.attempt import Attempt
from dense.node.flow import COORDINATORS
from dense.node.intake import copies, routes
from dense.node.records import end_of
from dense.presence.latest import greatest_rows
from dense_components.file import File
from dense_overlay import leader_duties
from dense_overlay.health import Health
from dense_overlay.raft.log import Configuration
from tests.node.cluster import PERIOD_US, SECOND_US, Cluster, crowd, huddle, one_machine, trace_of, with_leaves
from tests.node.faults import DOWN, NETWORK, SICKNESS, choose_victims, inflict, repair, set_weather, torment

SEEDS = range(int(os.environ.get("DENSE_SEEDS", 15)))
PERIODS = 16
SINK = "  log: {use: file, input: events, path: events.jsonl}\n"
FIXES_LOST = "fewer fixes were counted than acknowledged"
PERIODS_DIFFER = "the periods differ from one machine's"
STALLED = "a healthy majority does not acknowledge and publish"
NO_RESTART = "a majority does not start again after clean stops"
UNFENCED = "a coordinator committed after it was replaced"
RESUME_S = 20  # on the slowest links, with clocks that differ by seconds
RECEIVED = {}  # notices, by cluster


@pytest.fixture(autouse=True)
def frequent_checkpoints_and_a_fickle_receiver(monkeypatch):
    monkeypatch.setattr("dense.node.intake.backlog.THIN_S", 0)

    async def deliver(self, notices, context):
        attempts[context.folder.parent] += 1
        if attempts[context.folder.parent] % 3 == 0:
            raise RetryLater(0.2)
        RECEIVED.setdefault(context.folder.parent, []).extend(notices)

    attempts = Counter()
    monkeypatch.setattr(File, "deliver", deliver)
    monkeypatch.setattr(shard_runner, "CHECKPOINT_PERIODS", 3)
    monkeypatch.setattr(journal, "PART_BYTES", 9000)


@pytest.fixture(autouse=True)
def crew_size_by_seed(request, monkeypatch, small_crowds_spread):
    """The crowd of 60 has every node, a number that changes with it, or one."""
    seed = getattr(request.node, "callspec", None) and request.node.callspec.params.get("seed")
    monkeypatch.setattr(crew, "DEVICES_PER_NODE", 20 if seed is None else [20, 2, 20, 5000, 2, 20, 5000][seed % 7])


def scatter(cluster, fixes, stream="watch"):
    """Send a period's fixes in a few batches, to any nodes, one batch twice."""
    parts = [fixes.take(slice(start, None, 3)) for start in (0, 1, 2, 0)]
    return asyncio.gather(*(cluster.send(part, stream=stream) for part in parts))


def side_traces(seed):
    """A crowd that is a handful but for the middle periods, and one that is always a handful."""
    tide, trickle = trace_of(seed + 1, PERIODS), trace_of(seed + 2, PERIODS)
    for number, end_us in enumerate(tide):
        tide[end_us] = tide[end_us].take(slice(None if 3 <= number < 7 else 6))
        trickle[end_us] = trickle[end_us].take(slice(6))
    return dict([("side-tide", tide), ("side-trickle", trickle)][: seed % 8 // 3])


def check_no_period_is_skipped(cluster):
    since_first_device = dropwhile(lambda period: not period.online, cluster.periods())
    assert set(np.diff([period.end_us for period in since_first_device])) == {PERIOD_US}


def check_history(cluster):
    assert not cluster.changed, "a published period changed"
    assert not cluster.unfenced, UNFENCED


def check_events_end_once_and_are_announced(cluster, in_flight=False):
    seen, ended = set(), Counter()
    for period in cluster.periods():
        assert not (period.partial and len(period.ended))
        assert not set(period.sightings.event.tolist()) & set(ended)
        seen |= set(period.sightings.event.tolist())
        ended.update(period.ended.tolist())
    assert set(ended) <= seen and set(ended.values()) <= {1}
    notices = RECEIVED.pop(cluster.folder)
    due = (
        {event for period in cluster.periods()[:-3] for event in period.sightings.event.tolist()} if in_flight else seen
    )
    assert set(map(event_name, due)) <= {notice["subject"] for notice in notices} <= set(map(event_name, seen))
    assert len({json.dumps(notice, sort_keys=True) for notice in notices}) == len({notice["id"] for notice in notices})


def replay_with_one_fault_at_a_time(seed, folder):
    cluster = Cluster(seed, folder, size=[3, 3, 4, 6][seed // 3 % 4])
    rng = np.random.default_rng(seed)
    traces = {"watch": {end_us: with_leaves(rng, fixes) for end_us, fixes in trace_of(seed, PERIODS).items()}}
    traces |= side_traces(seed)

    eagerness = 0.2 if crew.DEVICES_PER_NODE > 60 else 0.7  # on one node, periods that are ready close together

    async def replay(stream, trace):
        for end_us, fixes in trace.items():
            await scatter(cluster, fixes, stream)
            await asyncio.sleep(cluster.random.uniform(0, 2))
            if cluster.random.random() < eagerness or end_us == max(trace):
                await cluster.complete(end_us, stream)
        await cluster.published(max(trace), stream)

    async def scenario():
        await cluster.start(extra=SINK)
        for stream in list(traces)[1:]:
            await cluster.submit_side(stream)
        done = asyncio.Event()
        kinds = [*DOWN, *NETWORK, *SICKNESS, "wipe", "rollback", "link", "crowded", "crowded"]
        faults = asyncio.create_task(torment(cluster, done, kinds, most_victims=1))
        await asyncio.gather(*(replay(*each) for each in traces.items()))
        done.set()
        await faults
        await asyncio.sleep(5)
        return [await cluster.status(stream) for stream in traces]

    statuses = cluster.world.run(scenario(), limit_s=600)
    check_history(cluster)
    for (stream, trace), status in zip(traces.items(), statuses, strict=True):
        sent = sum(map(len, trace.values()))  # a batch that comes twice need count only once
        assert status.tally.accepted >= sent, FIXES_LOST
        expected = one_machine(trace, 5 * SECOND_US)
        assert list(map(codec.pack, cluster.periods(stream))) == list(map(codec.pack, expected)), PERIODS_DIFFER
    check_events_end_once_and_are_announced(cluster)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_replay_gives_one_machines_periods_whichever_node_fails(seed, tmp_path):
    replay_with_one_fault_at_a_time(seed, tmp_path)


@pytest.mark.parametrize("seed", SEEDS[1::3])
def test_a_live_stream_loses_no_acknowledged_fix_when_several_nodes_fail_at_once(seed, tmp_path):
    cluster = Cluster(seed, tmp_path, size=[1, 3, 5, 5, 7][seed % 5])
    rng, acknowledged = np.random.default_rng(seed), []

    async def report(number):
        fixes = crowd(rng, number, round(cluster.world.now() * SECOND_US))
        witnesses = Fixes.of(
            device=-1 - 9 * number - np.arange(9), time_us=fixes.time_us[:9], lat=fixes.lat[:9], lon=fixes.lon[-9:]
        )
        fixes = Fixes.concat([with_leaves(rng, fixes), witnesses])
        await scatter(cluster, fixes)
        acknowledged.append(fixes)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=3600, extra=SINK)
        done, reports = asyncio.Event(), []
        kinds = [*DOWN, *NETWORK, "full", "hung", "crowded"]
        faults = asyncio.create_task(torment(cluster, done, kinds, most_victims=min(len(cluster.names), 3)))
        for number in range(PERIODS):
            reports.append(asyncio.create_task(report(number)))
            await asyncio.sleep(2)
        done.set()
        await asyncio.gather(faults, *reports)
        until_us = (cluster.world.now() + 8) * SECOND_US
        while ((await cluster.status()).end_us or 0) < until_us:
            await asyncio.sleep(1)
        last = cluster.periods()[-1]
        await asyncio.sleep(5)
        cluster.world.network.duplication = 0
        while any(h.lock.locked() for p in cluster.processes.values() for h in p.node._shard_runner.by_flow.values()):
            await asyncio.sleep(0.01)
        return last, cluster.present()

    last, present = cluster.world.run(scenario(), limit_s=600)
    sent = Fixes.concat(acknowledged)
    latest = sent.take(greatest_rows(sent))
    expected = latest.take(latest.lat != LEFT)
    assert len(expected) < len(latest)
    for column in ("device", "time_us", "lat", "lon"):
        found, wanted = (getattr(fixes, column)[np.argsort(fixes.device)] for fixes in (present, expected))
        np.testing.assert_array_equal(found, wanted)
    check_history(cluster)
    assert not last.partial and last.online == len(expected)
    check_no_period_is_skipped(cluster)
    check_events_end_once_and_are_announced(cluster)


def live_with_faults_that_last(seed, folder):
    """Stop every node in turn and start only a majority, or strike a minority for good, after one passing fault."""
    cluster = Cluster(seed, folder, size=[3, 3, 4, 5][seed // 3 % 4])
    random, acknowledged, healthy = cluster.random, [], list(cluster.names)

    def last_end_us():
        """How far both flows have got."""
        return min(max(map(end_of, results), default=0) for results in (cluster.results, cluster.side_results))

    async def published_after(end_us):
        while True:
            if last_end_us() > end_us:
                return
            await asyncio.sleep(0.25)

    async def require_progress(promise):
        """Have every healthy node acknowledge new devices, and then two more periods be published."""
        try:
            async with asyncio.timeout(RESUME_S):
                for name in healthy:
                    fixes = huddle(cluster, range(len(acknowledged), len(acknowledged) + 6), random.uniform(-60, 60))
                    await cluster.send(fixes, name, only=True)
                    acknowledged.extend(fixes.device)
                await published_after(last_end_us() + PERIOD_US)
        except TimeoutError:
            pytest.fail(promise)

    async def lose_one(kinds):
        (victim,) = choose_victims(cluster, 1, healthy)
        healthy.remove(victim)
        await inflict(cluster, random.choice(kinds), victim, healthy)
        await require_progress(STALLED)
        return victim

    async def scenario():
        await cluster.start(clock="wall", ttl_s=3600, extra=SINK)
        await cluster.submit_side("side", clock="wall")
        set_weather(cluster)
        await require_progress(STALLED)
        healthy.append(await lose_one([*DOWN, *NETWORK, *SICKNESS]))
        repair(cluster, healthy[-1])
        await cluster.settled()
        await require_progress(STALLED)
        spare = (len(healthy) - 1) // 2
        if stopping := seed // 3 % 3 == 0:
            for name in random.sample(healthy, len(healthy)):
                await cluster.stop(name, in_time=False)
                await asyncio.sleep(random.choice([0, 0.5, 2]))
            healthy[:] = random.sample(healthy, len(healthy) - spare)
            for name in healthy:
                cluster.boot(name)
            await require_progress(NO_RESTART)
        for _ in range(0 if stopping else spare):
            await lose_one([*DOWN, *NETWORK, *SICKNESS, *SICKNESS, "wipe"])
        if stopping and spare > 1:  # a node and its standby may both be away, so that periods are partial
            for name in sorted(set(cluster.names) - set(healthy)):
                cluster.boot(name)
            await cluster.settled()
            await require_progress(STALLED)
        network = cluster.world.network
        network.delay_s = network.jitter_s = 0.001  # on the slowest links, periods that waited are slow to catch up
        await published_after(cluster.world.now() * SECOND_US)
        await asyncio.sleep(2)

    cluster.world.run(scenario(), limit_s=600)
    last = cluster.periods()[-1]
    check_history(cluster)
    assert not last.partial and last.online == len(acknowledged), FIXES_LOST
    assert last.end_us < (cluster.world.now() + 10) * SECOND_US, "a period of the future was published"
    check_no_period_is_skipped(cluster)
    check_events_end_once_and_are_announced(cluster, in_flight=True)


@pytest.mark.parametrize("seed", SEEDS[2::3])
def test_a_healthy_majority_goes_on_publishing_though_the_rest_never_recover(seed, tmp_path):
    live_with_faults_that_last(seed, tmp_path)


def stay_at_work(monkeypatch):
    monkeypatch.setattr(Health, "step_aside", lambda self, cause, reason: None)


def take_the_votes_of_stopped_nodes(monkeypatch):
    def wanted(current, leader, eligible, absent):
        working = sorted((node for node in eligible if not members[node].leaving), key=lambda node: node != leader)
        seats = 5 if len(working) >= 5 else 3 if len(working) >= 3 else 1
        return Configuration(tuple(working[:seats]), tuple(working[1:2] * (seats == 1))) if working else current

    def noting_members(self, *arguments):
        members.update(self._members)
        reconfigure(self, *arguments)

    members, reconfigure = {}, leader_duties.LeaderDuties._reconfigure
    monkeypatch.setattr(leader_duties.LeaderDuties, "_reconfigure", noting_members)
    monkeypatch.setattr(leader_duties, "wanted_configuration", wanted)


@pytest.mark.parametrize(("plant", "promise"), [(stay_at_work, STALLED), (take_the_votes_of_stopped_nodes, NO_RESTART)])
def test_the_simulation_catches_a_node_that_stays_at_work_and_voters_that_shrink(tmp_path, monkeypatch, plant, promise):
    with monkeypatch.context() as planted:
        plant(planted)
        with pytest.raises(pytest.fail.Exception, match=promise):
            for seed in range(2, 200, 3 if promise == STALLED else 9):
                live_with_faults_that_last(seed, tmp_path / str(seed))
    live_with_faults_that_last(seed, tmp_path / "mended")


def acknowledge_without_a_standby(monkeypatch):
    async def keep_nothing(self, copy):
        pass

    monkeypatch.setattr(copies.Copies, "_keep", keep_nothing)


def commit_whoever_is_assigned(monkeypatch):
    def unguarded(self, *args):
        start(self, *args)
        del self._unchanged[COORDINATORS + self._flow]

    start = Attempt.__init__
    monkeypatch.setattr(Attempt, "__init__", unguarded)


def keep_quiet_about_strays(monkeypatch):
    monkeypatch.setattr(routes.Routes, "_expects", lambda self, route, origins: True)


@pytest.mark.parametrize(
    ("plant", "promise"),
    [
        (acknowledge_without_a_standby, f"^({FIXES_LOST}|{PERIODS_DIFFER})"),
        pytest.param(commit_whoever_is_assigned, UNFENCED, marks=pytest.mark.thorough),
        pytest.param(keep_quiet_about_strays, PERIODS_DIFFER, marks=pytest.mark.thorough),
    ],
)
def test_the_simulation_catches_lost_copies_and_broken_fences(tmp_path, monkeypatch, plant, promise):
    with monkeypatch.context() as planted:
        plant(planted)
        with pytest.raises(AssertionError, match=promise):
            for seed in range(60):
                replay_with_one_fault_at_a_time(seed, tmp_path / str(seed))
    replay_with_one_fault_at_a_time(seed, tmp_path / "mended")  # the same seed passes without the bug
