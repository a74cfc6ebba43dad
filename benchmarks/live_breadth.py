"""A node on unusual loads, each at two sizes, through the commands and HTTP; and offered ten times what it can take.

python -m benchmarks.live_breadth [--only WORD]
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
import numpy as np
import polars as pl
import psutil

from benchmarks.breadth import districts
from benchmarks.measure import best_seconds, report
from benchmarks.package import Rented, install
from tests.nodes import Cluster, graph, wait_for

START_S = 1_600_041_600
BATCH = 10_000
RANDOM = np.random.default_rng(0)


def trace(devices: int, *, crowds: int, spread: float, periods: int = 5, period_s: int = 60, prefix: str = "d"):
    """Devices scattered anew around their crowd's centre in every period, by `spread` degrees."""
    device, period = np.tile(np.arange(devices), periods), np.repeat(np.arange(periods), devices)
    centres = RANDOM.uniform([-60, -179], [60, 179], (crowds, 2))
    lat, lon = RANDOM.normal(centres[device % crowds], spread).T
    table = pl.DataFrame({"id": device, "time": START_S + period * period_s, "lat": lat, "lon": lon})
    return table.with_columns(id=prefix + pl.col("id").cast(pl.String)), f"{period_s}s"


LOADS: dict[str, tuple[int, Callable[[int], tuple[pl.DataFrame, str]]]] = {
    "One crowd of {:,}": (30_000, lambda n: trace(n, crowds=1, spread=0.002)),
    "A worldwide fleet of {:,}": (30_000, lambda n: trace(n, crowds=n, spread=0.01)),
    "{:,} ids of 200 characters": (15_000, lambda n: trace(n, crowds=20, spread=0.002, prefix="x" * 194)),
    "{:,} events at once": (500, lambda n: trace(10 * n, crowds=n, spread=0.0001)),
    "{:,} periods of 1 s": (60, lambda n: trace(500, crowds=5, spread=0.0003, periods=n, period_s=1)),
    "{:,} days of 6 h periods": (37, lambda n: trace(200, crowds=5, spread=0.0003, periods=4 * n, period_s=21_600)),
}
# Each feature is tried on crowds of 30 devices, and changes this text of the graph.
FEATURES = {
    "Points": ("", ""),
    "A package's clusterer": ("dynamic-clustering", "rented"),
    "Named places": ("event-tracking", "event-tracking, places: places.geojson"),
    "Kept ids": ("gps-ingest", "gps-ingest, ids: keep"),
}
LOADS |= {f"{each}, {{:,}} at once": (15_000, lambda n: trace(n, crowds=n // 30, spread=0.0003)) for each in FEATURES}


def row(cluster: Cluster, name: str, feature: str, table: pl.DataFrame, period: str) -> list[str]:
    def command(*words: object) -> str:
        began = time.perf_counter()
        cluster.dense(*words)
        return f"{time.perf_counter() - began:.1f} s"

    def get(path: str, **query: int) -> str:
        return f"{best_seconds(lambda: cluster.call('GET', path, **query), 1) * 1000:,.0f} ms"

    table.write_parquet(file := cluster.folder / "trace.parquet")
    (cluster.folder / "places.geojson").write_text(districts(table))
    text = graph(name, period=period, ttl=period).replace(*FEATURES.get(feature, ("", "")))
    (application := cluster.folder / "app.yaml").write_text(text)
    cluster.dense("submit", application)
    sending = command("send", name, file, *["--points"] * (feature == "Points"))
    cells = [f"{len(table):,}", sending, command("events", name), command("status")]
    cells += [command("export", name, "--out", cluster.folder / "out"), get(f"/v1/apps/{name}/events", limit=20)]
    cells += [get(f"/v1/apps/{name}/periods/latest?limit=200"), get("/v1/status")]
    cluster.call("DELETE", f"/v1/apps/{name}")
    return cells


async def offer(url: str, token: str, node: psutil.Process) -> int:
    """Each batch has one device of its own, by which it can be found afterwards. Returns those acknowledged."""
    places = RANDOM.uniform([52, 13], [53, 14], (BATCH, 2)).round(6).tolist()
    rest = json.dumps([{"id": f"d{n}", "lat": lat, "lon": lon} for n, (lat, lon) in enumerate(places[1:])]).encode()[1:]
    answers, sent = Counter[tuple[int, bool]](), 0

    async def post() -> None:
        nonlocal sent
        sent += 1
        with suppress(aiohttp.ClientConnectionError):
            async with session.post(url, data=b'[{"id":"own-%d","lat":1,"lon":1},%b' % (sent, rest)) as answer:
                answers[answer.status, "Retry-After" in answer.headers] += 1

    headers, connector = {"Authorization": f"Bearer {token}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=connector) as session:
        began = time.monotonic()
        while time.monotonic() < began + 4:
            await asyncio.gather(*(post() for _ in range(4)))
        capacity, calm, posts, memory, files = sent / (time.monotonic() - began), sent, [], [], []
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < 20 or not all(each.done() for each in posts):
            posts += [asyncio.create_task(post()) for _ in range(int(10 * capacity * min(elapsed, 20)) - len(posts))]
            files.append(node.num_fds())
            memory.append(node.memory_info().rss / 1e6)
            await asyncio.sleep(0.05)
        await asyncio.gather(*posts)
    taken, seconds = answers[200, False], time.monotonic() - began
    report("Capacity, in JSON rows", f"{capacity * BATCH:,.0f} fixes/s")
    report("Offered for 20 s", f"{len(posts) * BATCH / 20:,.0f} fixes/s, on up to {max(files):,} connections")
    report(f"Taken in the {seconds:.0f} s until all were answered", f"{(taken - calm) * BATCH / seconds:,.0f} fixes/s")
    report("Peak memory, by quarter", ", ".join(f"{max(part):,.0f} MB" for part in np.array_split(memory, 4)))
    report("Refused with 429 and Retry-After", f"{answers[429, True]:,} of {sent - taken:,} refusals")
    report("Of those, connections that broke", f"{sent - answers.total():,}")
    return taken


def overload(cluster: Cluster) -> None:
    (node,) = cluster.nodes
    cluster.submit(graph("flood", clock="wall", period="5s", ttl="1h"))
    token = cluster.call("POST", "/v1/tokens", {"role": "gateway", "stream": "flood"})["token"]
    taken = asyncio.run(offer(f"{node.url}/v1/fixes/flood", token, psutil.Process(node.pid)))
    node.kill()
    killed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    node.start().wait_ready()
    (stream,) = wait_for(lambda: [one for one in cluster.status()["streams"] if one["last_period_end"] > killed])
    found = stream["online"] - (BATCH - 1)
    whole = (found, stream["accepted"]) == (taken, taken * BATCH)
    report("Acknowledged batches present after SIGKILL", f"{found:,} of {taken:,}", "all", whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="The loads whose names hold this word, or `overload`.")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        if loads := [(title, *load) for title, load in LOADS.items() if only in title]:
            print("| Load | Fixes | `send` | `events` | `status` | `export` | `/events` | `/periods` | `/status` |")
            print("|---" * 9 + "|")
            with Cluster(Path(scratch, "breadth")) as cluster:
                cluster.add(env=install(Path(scratch, "site"), {"rented": Rented})).start().wait_ready()
                for number, (title, usual, make) in enumerate(loads):
                    for size in (usual, 10 * usual):
                        cells = row(cluster, f"load-{number}-{size}", title.partition(",")[0], *make(size))
                        print("|", " | ".join([title.format(size), *cells]), "|", flush=True)
        if only in ("", "overload"):
            with Cluster(Path(scratch, "overload")).start(1) as cluster:
                overload(cluster)


if __name__ == "__main__":
    main()
