"""Steps whose input is gathered, a package's and rtdbstream, on simulated nodes under faults."""

import asyncio
from importlib.metadata import EntryPoint

import pytest

from dense.core import codec
from dense.graph import registry
from dense.graph.graph import Port
from dense.graph.local import check_graph
from dense.node.hosting import runners
from dense.period import StepChain
from dense.replay.periods import ReplayState
from tests.apps import unruly
from tests.node import cluster as simulated
from tests.node.test_faults import SEEDS, scatter, torment

PACKAGE = """
  even:     {{use: even, input: gps}}
  clusters: {{use: boxes, input: even, eps: 300m, min_points: 5}}
  sample:   {{use: lottery, input: events, k: 6}}
"""
RTDBSTREAM = """
  clusters: {{use: rtdbstream, input: gps, eps: 50m, min_points: 6, half_life: 4s}}
  sample:   {{use: k-sampling, input: events, k: 6}}
"""
HEAD = """
name: watch
period: 2s
clock: {clock}
components:
  gps:      {{use: gps-ingest, ttl: {ttl_s}s}}
  events:   {{use: event-tracking, input: clusters}}"""


@pytest.fixture(autouse=True)
def a_package_that_runs_in_the_simulation(monkeypatch):
    for use, name in unruly.CLASSES.items():
        monkeypatch.setitem(registry.installed(), use, EntryPoint(use, f"{unruly.__name__}:{name}", "dense.components"))

    def in_process(self, use, settings, context):
        return runners.InProcess(runners.Instance(use, settings, context), self._offload)

    async def examine(self, *arguments):
        return registry.examine(*arguments)

    monkeypatch.setattr(runners.RunnerFactory, "open", in_process)
    monkeypatch.setattr(runners.RunnerFactory, "examine", examine)


@pytest.mark.parametrize("steps", [PACKAGE, RTDBSTREAM], ids=["package", "rtdbstream"])
@pytest.mark.parametrize("seed", SEEDS[::10])
def test_nodes_that_fail_give_the_periods_of_a_replay(steps, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(simulated, "GRAPH", HEAD + steps)
    cluster, trace = simulated.Cluster(seed, tmp_path, size=3), simulated.trace_of(seed, 16)

    async def scenario():
        await cluster.start()
        done = asyncio.Event()
        faults = asyncio.create_task(torment(cluster, done, ["kill", "wipe", "freeze", "split"], most_victims=1))
        for end_us, fixes in trace.items():
            await scatter(cluster, fixes)
            await asyncio.sleep(2)
            await cluster.complete(end_us)
        await cluster.published(max(trace))
        done.set()
        await faults

    cluster.world.run(scenario(), limit_s=600)
    (tmp_path / "app.yaml").write_text(simulated.GRAPH.format(clock="replay", ttl_s=5))
    chain, replay = StepChain.of(check_graph(tmp_path / "app.yaml").graph), ReplayState()
    periods = [replay.close(chain, end_us, fixes) for end_us, fixes in trace.items()]
    expected = [{"events": each.first(Port.EVENTS).period, "sample": each.first(Port.READINGS)} for each in periods]
    found = [codec.unpack(value).outputs for _, value in sorted(cluster.results.items())]
    assert codec.pack(found) == codec.pack(expected) and not cluster.changed
    assert sum(len(each["sample"].samples) for each in found) > 30
