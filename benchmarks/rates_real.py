"""Rate allocation on real node processes, with a component that really burns CPU."""

import asyncio
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from benchmarks.rates_burst import CPU, DEADLINE_S, GATHERING_S, PERIOD_S, PHASES, PRIORITIES, Run, best_rates, graphs
from dense.client.credentials import connect
from dense.core.fixes import Fixes
from dense.deploy.local_cluster import NodeProcess
from dense.ingest import wire
from tests.apps import unruly
from tests.apps.crowd import Crowd
from tests.nodes import Cluster, graph


def _token(cluster: Cluster) -> str:
    return cluster.call("POST", "/v1/tokens", {"role": "gateway", "stream": "phones"})["token"]


def _cpu_s(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


async def _figures(cluster: Cluster) -> dict[str, dict]:
    urls = ",".join(node.url for node in cluster.nodes if node.running)
    async with connect(urls, cluster.key_file, None) as client:
        return {app["name"]: app for app in (await client.call("GET", "/v1/status"))["apps"]}


def burst(folder: Path, policy: str) -> Run:
    """The optimum is over what the allowances leave after the node processes' own measured CPU."""
    run, costs_ms = Run(), dict(zip(PRIORITIES, PHASES[0].costs_ms, strict=True))

    async def scenario(cluster: Cluster, crowd: Crowd, leader_node: NodeProcess) -> None:
        on_time: dict[tuple[str, str], int] = {}  # by application and node

        async def observe() -> int:
            """The readings that were on time since the last look. A lost node's are as they were last seen."""
            before = sum(on_time.values())
            for app, figures in (await _figures(cluster)).items():
                for node, counts in figures["samplers"]["sample"]["arrivals"].items():
                    on_time[app, node] = max(counts["on_time"], on_time.get((app, node), 0))
            return sum(on_time.values()) - before

        async with crowd:
            await asyncio.sleep(3 * PERIOD_S - time.time() % PERIOD_S + 0.1)
            due, run.warm_up = time.monotonic(), await observe()
            for phase, coming in pairwise([*PHASES, PHASES[-1]]):
                costs_ms.update(zip(PRIORITIES, phase.costs_ms, strict=True))
                if phase.nodes < sum(node.running for node in cluster.nodes):
                    leader_node.kill()
                pids, seconds = [node.pid for node in cluster.nodes if node.running], phase.periods * PERIOD_S
                own_s, due = -sum(map(_cpu_s, pids)), due + seconds
                await asyncio.sleep(due - GATHERING_S - time.monotonic())
                crowd.size = coming.crowd
                await asyncio.sleep(due - time.monotonic())
                own_s += sum(map(_cpu_s, pids))
                best = best_rates(phase, phase.nodes * CPU - own_s / seconds).sum() * seconds
                print(f"  {phase.name}: {await observe():,} on time, of {best:,.0f}", flush=True)
                run.optimum += best
            crowd.silent = True
            await asyncio.sleep(DEADLINE_S + 0.1)
            await observe()
            run.sent, run.on_time = crowd.sent.total(), sum(on_time.values())

    with Cluster(folder) as cluster:
        env = {"PYTHONPATH": unruly.install(folder / "site")}
        for node in [cluster.add("--cpu", str(CPU), env=env).start() for _ in range(3)]:
            node.wait_ready()
        for text in graphs(policy):
            cluster.settle().submit(text)
        urls = [node.url for node in cluster.nodes]
        crowd = Crowd(urls, _token(cluster), PHASES[0].crowd, lambda sensor: {"ms": costs_ms[sensor]})
        asyncio.run(scenario(cluster, crowd, cluster.leader()))
    return run


async def _throttle(port: int, bytes_per_s: float) -> asyncio.Server:
    """A loopback proxy to `port`, which carries this much in each direction of each connection."""

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        free_at = 0.0
        with suppress(ConnectionError):
            while data := await reader.read(4096):
                free_at = max(free_at, time.monotonic() - 0.005) + len(data) / bytes_per_s
                await asyncio.sleep(free_at - time.monotonic())
                writer.write(data)
        writer.close()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        writer.close()

    return await asyncio.start_server(serve, "127.0.0.1", 0)


def slow_link(folder: Path, text: str, clip_bytes: int, bytes_per_s: float, period_s: float) -> list[dict]:
    """Devices use one node, and only the other has the component. Returns the status after each period."""

    async def scenario(cluster: Cluster) -> list[dict]:
        near, far = cluster.add(), cluster.add(env={"PYTHONPATH": unruly.install(folder / "site")})
        proxies = [await _throttle(node.link_port, bytes_per_s) for node in (near, far)]
        addresses = [f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}" for proxy in proxies]
        far.options = [addresses[0] if word == near.address else word for word in far.options]
        for node, address in zip((near, far), addresses, strict=True):
            node.options += ["--advertise", address]
            node.start()
        await asyncio.to_thread(lambda: (near.wait_ready(), far.wait_ready(), cluster.settle().submit(text)))
        async with Crowd([near.url], await asyncio.to_thread(_token, cluster), 400, lambda sensor: bytes(clip_bytes)):
            seen = [await asyncio.sleep(period_s) or (await _figures(cluster))["clips"] for _ in range(14)]
        for node, proxy in zip((near, far), proxies, strict=True):
            proxy.close()
            node.kill()
        await asyncio.sleep(0.5)  # for the proxies' connections to end
        return seen

    with Cluster(folder) as cluster:
        return asyncio.run(scenario(cluster))


def sharing(folder: Path, devices: int = 100_000, periods: int = 20) -> tuple[float, float]:
    """One node's CPU for a replay to one application, and to five: the least of three turns each."""
    rng, ids = np.random.default_rng(0), [f"d{number}" for number in range(devices)]
    places = rng.uniform(-0.2, 0.2, (2, devices))
    places[:, : devices // 5] = rng.uniform(-0.2, 0.2, (2, 40)).repeat(devices // 200, axis=1)

    async def replay(cluster: Cluster, stream: str) -> None:
        async with connect(cluster.env["DENSE_NODE"], cluster.key_file, None) as client:
            for period in range(periods):
                lat, lon = places + rng.normal(0, 0.0003, places.shape) + [[40], [116]]
                end_us = 1_700_000_040_000_000 + period * 60_000_000
                fixes = Fixes.of(device=np.arange(devices), time_us=np.full(devices, end_us - 1), lat=lat, lon=lon)
                await client.call("POST", f"/v1/fixes/{stream}", wire.pack_batch(fixes, ids))
                await client.call("POST", f"/v1/complete/{stream}", {"until_us": end_us})
            await client.call("POST", f"/v1/published/{stream}", {"until_us": end_us})

    with Cluster(folder).start(1) as cluster:
        used: dict[int, list[float]] = {1: [], 5: []}
        for turn, count in enumerate((1, 5) * 3):
            for app in range(count):
                alert = f"large: {{use: filter, input: events, min_size: {100 * app}}}"
                text = graph(f"app{turn}-{app}", min_points=30, more=alert)
                cluster.submit(text.replace("gps-ingest,", f"gps-ingest, stream: s{turn},"))
            before = _cpu_s(cluster.nodes[0].pid)
            asyncio.run(replay(cluster, f"s{turn}"))
            used[count].append(_cpu_s(cluster.nodes[0].pid) - before)
        return min(used[1]), min(used[5])
