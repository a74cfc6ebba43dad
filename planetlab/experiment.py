"""The wide-area experiment: deploy, replay a trace with each area sent to its own node, and compare with one machine.

python -m planetlab.experiment hosts.yaml PATH...
python -m planetlab.experiment emulated PATH...
"""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import dense
from benchmarks.measure import report
from dense.cli.option_groups import with_option_groups
from dense.cli.trace_options import Paths, TraceOptions, open_trace
from dense.client.client import Client
from dense.client.credentials import connect
from dense.client.export import export
from dense.core.arrays import Ints
from dense.core.fixes import Fixes
from dense.core.times import iso_time
from dense.core.units import parse_duration_us
from dense.ingest import wire
from dense.presence.latest import period_end
from dense.traces.trace import Trace
from planetlab.network import deploy, emulated

DELAYS_MS = [10, 15, 25, 35, 40]  # round trips of 50 to 150 ms
_GRAPH = """
name: {app}
period: {period}
tz: {tz}
clock: replay
components:
  gps:      {{use: gps-ingest, ttl: {ttl}}}
  clusters: {{use: dynamic-clustering, input: gps, eps: {eps}, min_points: {min_points}}}
  events:   {{use: event-tracking, input: clusters}}
"""

Area = Sequence[float]  # west, south, east, north


@dataclass
class Run:
    """One replay. There is a client and an area for each node."""

    app: str
    clients: list[Client]
    areas: list[Area | None]
    trace: Trace
    storing_s: list[float] = field(default_factory=list)
    confirming_s: list[float] = field(default_factory=list)
    sealed_at: dict[str, float] = field(default_factory=dict)  # by the period's end
    published_at: dict[str, float] = field(default_factory=dict)

    async def watch(self, leader: Client) -> None:
        async for name, period in leader.listen(f"/v1/apps/{self.app}/feed"):
            if name == "period":
                self.published_at[period["period_end"]] = time.monotonic()

    async def play(self, end_us: int, fixes: Fixes, leader: Client) -> None:
        """The leader seals a period as it answers the declaration, and feeds it out as it is published.

        Both messages come the same way, so the time between them needs no clock but this machine's.
        """
        homes = home_of(fixes, self.areas)
        await asyncio.gather(*(self._send(client, fixes.take(homes == n)) for n, client in enumerate(self.clients)))
        begun, until = time.monotonic(), {"until_us": end_us}
        await leader.call("POST", f"/v1/complete/{self.app}", until)
        self.sealed_at[iso_time(end_us)] = time.monotonic()
        while not (state := await leader.call("POST", f"/v1/published/{self.app}", until))["published"]:
            if time.monotonic() - begun > 120:
                sys.exit(f"A period did not close: {state['error']}")
        self.confirming_s.append(time.monotonic() - begun)

    async def _send(self, client: Client, fixes: Fixes) -> None:
        if len(fixes):
            devices, index = np.unique(fixes.device, return_inverse=True)
            body = wire.pack_batch(replace(fixes, device=index), self.trace.ids(devices).to_list())
            begun = time.monotonic()
            await client.call("POST", f"/v1/fixes/{self.app}", body, requests="no")
            self.storing_s.append(time.monotonic() - begun)


def home_of(fixes: Fixes, areas: Sequence[Area | None]) -> Ints:
    """The node that serves each fix's place. A device in nobody's area keeps to some one node."""
    homes = fixes.device % len(areas)
    for node, area in enumerate(areas):
        if area:
            west, south, east, north = area
            between = (fixes.lon - west) % 360 < ((east - west) % 360 or 360)
            homes[between & (south <= fixes.lat) & (fixes.lat < north)] = node
    return homes


def by_period(trace: Trace, period_us: int) -> Iterator[tuple[int, Fixes]]:
    held = Fixes.of()
    for block in trace.blocks():
        held = Fixes.concat([held, block])
        ends, starts = np.unique(period_end(held.time_us, period_us), return_index=True)
        for end_us, start, stop in zip(ends.tolist(), starts, starts[1:], strict=False):
            yield end_us, held.take(slice(start, stop))
        held = held.take(slice(starts[-1], None))
    yield int(period_end(held.time_us, period_us)[0]), held


def strips(trace: Trace, count: int) -> list[Area]:
    """Areas from west to east with equal shares of the fixes."""
    edges = [-180, *np.quantile(trace.sample().lon, np.arange(1, count) / count).round(4).tolist(), 180]
    return [[edges[n], -90, edges[n + 1], 90] for n in range(count)]


async def measure(trace: Trace, settings: dict[str, Any], out: Path) -> None:
    app, key_file = f"wide-area-{time.time():.0f}", Path(os.environ["DENSE_KEY"])
    async with AsyncExitStack() as stack:
        anyone = await stack.enter_async_context(connect(os.environ["DENSE_NODE"], key_file))
        await anyone.call("POST", "/v1/apps", {"graph": _GRAPH.format(app=app, **settings)})
        await asyncio.sleep(3)  # until every node has heard of it, and has reported its traffic
        nodes = [node for node in (await anyone.call("GET", "/v1/status"))["nodes"] if node["alive"]]
        clients = [await stack.enter_async_context(connect(node["url"], key_file)) for node in nodes]
        leader = next(client for client, node in zip(clients, nodes, strict=True) if node["leader"])
        run, begun = Run(app, clients, [node["serves"] for node in nodes], trace), time.monotonic()
        stack.callback(asyncio.create_task(run.watch(leader)).cancel)
        for end_us, fixes in by_period(trace, parse_duration_us(settings["period"])):
            await run.play(end_us, fixes, leader)
        seconds = time.monotonic() - begun
        await asyncio.sleep(2)
        views = [(await client.call("GET", "/v1/status"))["nodes"] for client in clients]
        await export(anyone, app, out)
        await anyone.call("DELETE", f"/v1/apps/{app}")
    _report_run(run, seconds, nodes, views)


def _report_run(run: Run, seconds: float, before: list[Any], views: list[list[Any]]) -> None:
    periods, fixes = len(run.confirming_s), run.trace.stats.accepted
    trips = [2000 * delay for view in views for node in view if (delay := (node["link"] or {}).get("delay_s"))] or [0]
    report("Nodes", f"{len(before)}, with round trips of {min(trips):.0f} to {max(trips):.0f} ms as they measure them")
    report("Replayed", f"{fixes:,} fixes in {periods} periods, in {seconds:.0f} s")
    report("From sending a batch to its acknowledgement", _spread(run.storing_s))
    delays_s = [run.published_at[end] - sealed_at for end, sealed_at in run.sealed_at.items()]
    report("From seal to publication", _spread(delays_s), "p99 within 2 s", bool(np.quantile(delays_s, 0.99) <= 2))
    report("From sending the declaration to hearing that the period is published", _spread(run.confirming_s))
    after = {node["id"]: node for node in views[0]}
    for node in before:
        now = after[node["id"]]
        sent = now["load"]["sent_bytes"] - node["load"]["sent_bytes"]
        role = " (leader)" * node["leader"]
        report(
            f"{node['address']}{role}",
            f"sent other nodes {sent / periods / 1e3:,.0f} kB a period; holds {now['devices']:,} devices",
        )


def _spread(seconds: list[float]) -> str:
    return "median {:.2f} s, p99 {:.2f} s, at most {:.2f} s".format(*np.quantile(seconds, [0.5, 0.99, 1]))


@with_option_groups
def main(
    inventory: Annotated[str, typer.Argument(help="An inventory, or `emulated` for five hosts on this machine.")],
    paths: Paths,
    reading: TraceOptions,
    eps: str = "300m",
    min_points: int = 10,
    period: str = "10m",
    ttl: str = "30m",
) -> None:
    tz = reading.tz or "UTC"
    settings: dict[str, Any] = {"eps": eps, "min_points": min_points, "period": period, "ttl": ttl, "tz": tz}
    with tempfile.TemporaryDirectory() as scratch, open_trace(paths, reading.read_options()) as trace:
        one, many = Path(scratch, "one"), Path(scratch, "many")
        found = dense.detect(paths, budget=0, as_live=True, **vars(reading) | settings)
        found.write(one)
        if inventory == "emulated":
            with emulated(DELAYS_MS) as network:
                deploy(network.inventory(strips(trace, len(DELAYS_MS))))
                asyncio.run(measure(trace, settings, many))
            print("The network was EMULATED, and all nodes shared this machine.")
        else:
            deploy(Path(inventory))
            asyncio.run(measure(trace, settings, many))
        same = all(
            (one / name).read_bytes() == (many / name).read_bytes() for name in ("clusters.csv", "events.geojson")
        )
    verdict = (
        f"{len(found.clusters):,} clusters and {len(found.events):,} events, {'identical' if same else 'DIFFERENT'}"
    )
    report("Against one machine", verdict, "the same files", same)
    sys.exit(not same)


if __name__ == "__main__":
    typer.run(main)
