"""`dense demo --live`."""

import asyncio
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dense.cli.connection import ClusterOptions
from dense.cli.console import announcing_compilation, say
from dense.client.client import Client, NoNodeAnswered
from dense.client.credentials import connect
from dense.core.errors import InputError
from dense.deploy.local_cluster import LocalCluster
from dense.simulate import live
from dense.simulate.live import PACE, Evening
from dense.simulate.place_names import PLACES_FILE, places_file

_NODES = 3
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WAIT_S = 600.0  # for nodes that were started at the same time as the demo, and may be compiling


def run_live(given: ClusterOptions) -> None:
    """Drive the cluster that --node names, or else one made for the purpose, until a signal."""
    city = Evening()
    say(f"A SIMULATED city: {city.devices:,} invented devices, at {PACE} times life's pace. No real person is in it.")
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if given.node:
            asyncio.run(_drive(city, given, role="viewer"))
        else:
            _on_own_nodes(city)
    say("Stopped.")


def _on_own_nodes(city: Evening) -> None:
    with tempfile.TemporaryDirectory(prefix="dense-live-") as folder:
        cluster = LocalCluster(Path(folder), Path(folder, "cluster.key"))
        try:
            say(f"Starting {_NODES} nodes. The very first start also compiles, which can take a minute.")
            cluster.start(_NODES)
            say(
                *(f"  {node.url}  process {node.pid}" for node in cluster.nodes),
                "Kill any one, and the others carry on. For other commands to use them:",
                *(f"  export {name}={value}" for name, value in cluster.env.items()),
            )
            asyncio.run(_drive(city, ClusterOptions(cluster.env["DENSE_NODE"], cluster.key_file), role="operator"))
        finally:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            for node in cluster.nodes:
                node.kill()  # their data goes with the folder, so there is nothing to hand over


async def _drive(city: Evening, cluster: ClusterOptions, *, role: str) -> None:
    stop = asyncio.Event()
    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    working = asyncio.create_task(_work(city, cluster, role))
    working.add_done_callback(lambda _: stop.set())
    await stop.wait()
    working.cancel()
    with suppress(asyncio.CancelledError):
        await working


async def _work(city: Evening, cluster: ClusterOptions, role: str) -> None:
    async with connect(cluster.node, cluster.key, cluster.token) as client:
        _check_name_free(await _first_answer(client))
        routine = await asyncio.to_thread(_learn, city)
        files = {live.ROUTINE_FILE: routine, PLACES_FILE: places_file(city)}
        await client.call("POST", "/v1/apps", {"graph": live.GRAPH, "files": files})
        sender = await client.call("POST", "/v1/tokens", {"role": "gateway", "stream": live.APP})
        reader = await client.call("POST", "/v1/tokens", {"role": role})
    say("", f"Dashboard: {reader['url']}/#token={reader['token']}&app={live.APP}", "")
    say("Ctrl-C stops the demo." if role == "operator" else f"Ctrl-C stops the devices. Then: dense stop {live.APP}")
    started = time.monotonic()
    await live.drive(city, lambda: city.time_us(time.monotonic() - started), client.urls, sender["token"])


def _learn(city: Evening) -> bytes:
    say("Learning the routine from a simulated week.")
    from dense.simulate.live_routine import learn_routine

    with announcing_compilation():
        return learn_routine(city, time.time_ns() // 1000)


async def _first_answer(client: Client) -> Any:
    deadline, told = time.monotonic() + _WAIT_S, False
    while True:
        try:
            return await client.call("GET", "/v1/apps")
        except NoNodeAnswered as error:
            if time.monotonic() > deadline:
                raise
            if not told:
                say(f"{error} Waiting for one.")
            told = True


def _check_name_free(apps: list[dict[str, Any]]) -> None:
    """Refuse to replace somebody's application, or to mix invented devices into their stream."""
    for app in apps:
        ours = app["name"] == live.APP and live.INGEST in app["components"]
        if not ours and (app["name"] == live.APP or (app["running"] and app["stream"] == live.APP)):
            raise InputError(
                f"The demo needs the name and the stream {live.APP!r}, which the application {app['name']} uses. "
                "Leave out --node and DENSE_NODE, and it starts nodes of its own."
            )
