"""A replay whose periods are ready several at a time, and so are closed together."""

import asyncio
from dataclasses import replace

import pytest

from dense.core import codec
from dense.core.fixes import Fixes
from dense.node.closing import attempt, coordinator, crew
from dense.node.closing.orders import read_progress
from dense.node.intake import batches
from dense_components.tracking import EventTracking
from tests.node.cluster import Cluster, trace_of


def replayed(folder, size=1):
    """Send a trace with a lull and a gap in two halves, with a crash between. Return its results, and the commits."""
    cluster, trace = Cluster(0, folder, size), trace_of(0, 40)
    ends = [end_us for number, end_us in enumerate(trace) if number != 7 and not 25 <= number < 33]

    async def scenario():
        await cluster.start()
        for half in (ends[:15], ends[15:]):
            for name in cluster.names:
                cluster.world.host(name).kill()
            await asyncio.gather(*map(cluster.boot, cluster.names))
            await cluster.settled()
            await asyncio.sleep(3)  # until every node knows which one stores the fixes
            await cluster.send(Fixes.concat([trace[end_us] for end_us in half]))
            await cluster.complete(half[-1])
            await cluster.published(half[-1])
            await asyncio.sleep(1)
        return read_progress(cluster.world.host("host0").peer, (await cluster.status()).flow).number

    commits = cluster.world.run(scenario())
    results = [codec.unpack(packed) for _, packed in sorted(cluster.results.items())]
    assert not cluster.changed
    return [codec.pack(replace(each, sealed_at=0, tally=each.tally.accepted)) for each in results], commits


@pytest.mark.parametrize(("size", "most_rows", "most_commits"), [(1, 10**6, 10), (3, 10**6, 12), (1, 250, 20)])
def test_results_are_those_of_closing_each_alone(tmp_path, monkeypatch, size, most_rows, most_commits):
    monkeypatch.setattr(attempt, "_MOST_ROWS", most_rows)
    monkeypatch.setattr(crew, "DEVICES_PER_NODE", 1000)
    results, commits = replayed(tmp_path, size)
    monkeypatch.setattr(coordinator, "MOST_PERIODS", 1)
    alone, commits_alone = replayed(tmp_path)
    assert results == alone
    assert commits <= most_commits < len(alone) < commits_alone


def test_periods_that_are_too_large_for_one_commit_are_closed_singly(tmp_path, monkeypatch):
    together, commits_together = replayed(tmp_path)
    monkeypatch.setattr("dense_overlay.commits.MAX_COMMIT_BYTES", 15_000)
    results, commits = replayed(tmp_path)
    assert results == together and commits > commits_together


def test_no_batch_is_sealed_twice(tmp_path, monkeypatch):
    seal, sealed = batches.seal, []
    monkeypatch.setattr(batches, "seal", lambda *given: sealed.append(seal(*given)) or sealed[-1])
    monkeypatch.setattr(coordinator, "MOST_PERIODS", 1)
    replayed(tmp_path)
    times = [set(each.arrived.fixes.time_us.tolist()) for each in sealed]
    assert sum(map(len, times)) == len(set().union(*times)) > 1000


def test_the_periods_before_one_that_fails_are_published(tmp_path, monkeypatch):
    cluster, trace, run = Cluster(0, tmp_path, 1), trace_of(0, 10), EventTracking.run
    ends = list(trace)

    def failing(self, context, *inputs):
        assert context.end_us < ends[6]
        return run(self, context, *inputs)

    async def scenario():
        await cluster.start()
        await cluster.send(Fixes.concat(list(trace.values())))
        await cluster.complete(ends[-1])
        await asyncio.sleep(3)

    monkeypatch.setattr(EventTracking, "run", failing)
    cluster.world.run(scenario())
    assert [period.end_us for period in cluster.periods()] == ends[:6]
