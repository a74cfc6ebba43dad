import asyncio
import math
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from dense.cli.live_demo import _check_name_free
from dense.client.credentials import connect
from dense.core.errors import InputError
from dense.simulate.live import Evening
from tests.nodes import graph, wait_for


@contextmanager
def demo(**env):
    """Yields the process, and what it printed up to the dashboard's address."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DENSE_")}
    command = [sys.executable, "-m", "dense", "demo", "--live"]
    with subprocess.Popen(command, env=inherited | env, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            while "Dashboard:" not in printed:
                printed += (line := process.stdout.readline())
                assert line, printed
            yield process, printed
        finally:
            process.terminate()


def test_three_nodes_hear_the_concert_outlive_a_kill_and_are_cleaned_up(tmp_path):
    with demo(TMPDIR=str(tmp_path)) as (process, printed):
        nodes, token = re.search(r"DENSE_NODE=(\S+)", printed)[1], re.search(r"#token=([^&]+)", printed)[1]
        processes = [psutil.Process(int(number)) for number in re.findall(r"process (\d+)", printed)]

        async def get(path):
            async with connect(nodes, None, token) as client:
                return await client.call("GET", path)

        def concert(after=""):
            rows = asyncio.run(get("/v1/apps/city/estimates"))
            return [row for row in rows if row["size"] > 550 and row["answered"] > 40 and row["period_end"] > after]

        city = Evening()
        everyone = city.readings_db(city.time_us(0), city.truth["concert"].members)
        heard = wait_for(concert)[-1]
        assert heard["value"] == pytest.approx(10 * math.log10((10 ** (everyone / 10)).mean()), abs=1.5)
        events = asyncio.run(get("/v1/apps/city/events"))["features"]
        assert {"unusual", "routine"} == {event["properties"]["kind"] for event in events}

        wait_for(lambda: sum(node["voter"] for node in asyncio.run(get("/v1/status"))["nodes"]) == 3)
        latest = concert()[-1]["period_end"]
        processes[0].kill()
        wait_for(lambda: len(concert(latest)) >= 3)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "SIMULATED" in printed and len(processes) == 3
    assert not any(one.is_running() for one in processes) and not list(tmp_path.glob("dense-live-*"))


def test_it_drives_an_existing_cluster_and_gives_out_only_a_viewers_token(node):
    with demo(DENSE_NODE=node.url, DENSE_KEY=str(node.key)) as (process, printed):
        token = re.search(f"{node.url}/#token=([^&]+)", printed)[1]
        assert node.call("GET", "/v1/token", token=token)["role"] == "viewer"
        wait_for(lambda: node.stream()["online"] > 2900)
        process.terminate()
        assert process.wait(60) == 0
    _check_name_free(node.call("GET", "/v1/apps"))
    node.call("POST", "/v1/apps", {"graph": graph("city", clock="wall")})
    with pytest.raises(InputError, match="needs the name"):
        _check_name_free(node.call("GET", "/v1/apps"))
