"""The sampling loop and the outbox through random kills, freezes, splits, duplicates and skew.

`python -m tests.apps.test_faults 100` runs more seeds.
"""

import asyncio
import logging
import sys
import tempfile
from pathlib import Path

import pytest

from dense.events.published import event_name
from tests.apps.town import Town, costly, graph


async def disturb(town):
    random, network = town.world.random, town.world.network
    name, fault = random.choice(town.names), random.choice(["kill", "freeze", "split"])
    host = town.world.host(name)
    if fault == "split":
        network.split([name], [other for other in town.names if other != name])
    else:
        getattr(host, fault)()
    town.crowd, town.receiver_down = random.choice([0, 40, 80]), random.random() < 0.3
    await asyncio.sleep(random.uniform(0.5, 12))
    network.heal()
    host.thaw()
    if fault == "kill":
        await town.boot(name)
    await asyncio.sleep(random.uniform(0, 6))


async def scenario(town):
    town.crowd, town.costs["watch"], town.world.network.duplication = 40, 0.02, 0.05
    for name in town.names:
        town.world.host(name).skew_s = town.world.random.uniform(-0.1, 0.1)
    sink = "out: {use: collect, input: [events, mean]}"
    await town.submit(graph("watch", *costly("level", most=20), sink, period_s=5, ttl_s=8))
    for _ in range(5):
        await disturb(town)
    town.crowd, town.receiver_down, before = 40, False, town.on_time()["watch"]
    await asyncio.sleep(25)
    assert town.on_time()["watch"] >= before + 40
    town.crowd = 0
    await asyncio.sleep(90)

    estimates, events = await town.estimates(), set()
    for published in await town.history():
        events |= set(map(event_name, published.period.sightings.event.tolist()))
    distinct = {}
    for notice in town.notices:
        assert distinct.setdefault(notice["id"], notice) == notice
    told = {
        kind: [each for each in distinct.values() if each["type"].endswith(kind)]
        for kind in ("started", "ended", "estimate")
    }
    assert sorted(each["subject"] for each in told["started"]) == sorted(events)
    assert sorted(each["subject"] for each in told["ended"]) == sorted(events)
    assert [each["data"] for each in told["estimate"]] == estimates
    assert len({(row["event"], row["period_end"]) for row in estimates}) == len(estimates)


@pytest.mark.parametrize("seed", range(2))
def test_every_event_and_estimate_is_told_under_one_id(tmp_path, caplog, seed):
    Town(tmp_path, 3, seed=seed).run(scenario)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    for number in range(int(sys.argv[1])):
        print("seed", number, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            Town(Path(folder), 3 + number % 3, seed=number).run(scenario)
