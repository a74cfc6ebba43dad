"""One node, storing before it acknowledges: single fixes over HTTP, and `dense send` of T-Drive.

python -m benchmarks.node [TDRIVE_FOLDER] [--only requests|send] [--bytewax]

The first needs `wrk`. The second needs T-Drive (or DENSE_TDRIVE), and duckdb and dbscan for its peer. With
--bytewax it is also timed beside Bytewax 0.21, in this Python or the one in DENSE_BYTEWAX_PYTHON.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import psutil

from benchmarks.detect import cost_of
from benchmarks.fleet import cpu_seconds
from benchmarks.measure import report
from benchmarks.million import SAMPLER
from dense.deploy.local_cluster import free_ports
from tests.nodes import Cluster, graph

PEERS = Path(__file__).parent / "peers"
ROUNDS = 3
SECONDS = 5

# 10,000 devices over 30 km, each request with one fix.
WRK_SCRIPT = """
local requests, sent = {}, 0
init = function(args)
  local headers = {["Content-Type"] = "application/json", ["Authorization"] = "Bearer " .. args[1]}
  for n = 1, 10000 do
    local body = string.format('{"id":"phone-%d","time":%d,"lat":%.6f,"lon":%.6f,"speed":1.5}',
                               n, os.time(), 52.4 + 0.27 * math.random(), 13.2 + 0.44 * math.random())
    requests[n] = wrk.format("POST", nil, headers, body)
  end
end
request = function()
  sent = sent % #requests + 1
  return requests[sent]
end
"""


def requests_per_s(url: str, script: Path, token: str) -> float:
    command = ["wrk", "-t1", "-c64", f"-d{SECONDS}s", "-s", str(script), f"{url}/v1/fixes/phones", "--", token]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in printed or "Socket errors" in printed:
        raise SystemExit(f"Some requests failed:\n{printed}")
    return float(re.findall(r"Requests/sec:\s*([\d.]+)", printed)[0])


def single_fixes(scratch: Path) -> None:
    if not shutil.which("wrk"):
        print("Skipped single fixes: wrk is not installed.")
        return
    (script := scratch / "fixes.lua").write_text(WRK_SCRIPT)
    (port,) = free_ports(1)
    with subprocess.Popen([sys.executable, PEERS / "bare_aiohttp.py", str(port)]) as bare:
        try:
            with Cluster(scratch / "requests").start(1) as cluster:
                cluster.submit(graph("phones", clock="wall", period="10s", min_points=30))
                token = cluster.call("POST", "/v1/tokens", {"role": "gateway", "stream": "phones"})["token"]
                urls = f"http://127.0.0.1:{port}", cluster.nodes[0].url
                rounds = [[requests_per_s(url, script, token) for url in urls] for _ in range(ROUNDS)]
        finally:
            bare.terminate()
    peer, ours = map(max, zip(*rounds, strict=True))
    report("A bare aiohttp handler, 64 connections", f"{peer:,.0f} requests/s")
    report("dense node, one fix per request", f"{ours:,.0f}/s, {ours / peer:.0%}", "60%", ours >= 0.6 * peer)


def sending_s(cluster: Cluster, name: str, path: Path) -> float:
    """Time the whole command, until the last period is published, with the routine, arrivals and a sampler."""
    settings = {"eps": "1km", "min_points": 30, "period": "20m", "ttl": "20m"}
    cluster.submit(graph(name, **settings, top="tz: Asia/Shanghai", more=SAMPLER))
    began = time.perf_counter()
    cluster.dense("send", name, path, "--columns", "id,time,lon,lat")
    seconds = time.perf_counter() - began
    cluster.call("DELETE", f"/v1/apps/{name}")
    return seconds


def beside_duckdb(cluster: Cluster, folder: Path) -> None:
    script = [sys.executable, PEERS / "duckdb_script.py", folder / "*.txt"]
    before_s = cpu_seconds(cluster)
    rounds = [(cost_of(script).seconds, sending_s(cluster, f"taxis-{number}", folder)) for number in range(ROUNDS)]
    peer, ours = map(min, zip(*rounds, strict=True))
    report("The DuckDB script on the files, clusters only", f"{peer:.1f} s")
    report("dense send, stored and published", f"{ours:.1f} s, {peer / ours:.2f}×", "1×", peer >= ours)
    report("The node's CPU for each", f"{(cpu_seconds(cluster) - before_s) / ROUNDS:.1f} s")
    report("The node's memory afterwards", f"{psutil.Process(cluster.nodes[0].pid).memory_info().rss / 1e6:,.0f} MB")


def beside_bytewax(cluster: Cluster, folder: Path, file: Path) -> None:
    """Bytewax needs the rows in time order, so both are given them that way."""
    schema = dict.fromkeys(("id", "time", "lon", "lat"), pl.String)
    paths = [path for path in folder.glob("*.txt") if path.stat().st_size]
    pl.scan_csv(paths, has_header=False, schema=schema).sort("time").collect().write_csv(file, include_header=False)
    peer = cost_of([os.environ.get("DENSE_BYTEWAX_PYTHON", sys.executable), PEERS / "bytewax_flow.py", file]).seconds
    ours = sending_s(cluster, "in-order", file)
    report("Bytewax and dbscan on one file in time order, clusters only", f"{peer:.1f} s")
    report("dense send of that file", f"{ours:.1f} s, {peer / ours:.1f}×", "6×", peer >= 6 * ours)


def send(scratch: Path, folder: Path, *, bytewax: bool) -> None:
    with Cluster(scratch / "send").start(1) as cluster:
        beside_duckdb(cluster, folder)
        if bytewax:
            beside_bytewax(cluster, folder, scratch / "fixes.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tdrive", nargs="?", type=Path, default=os.environ.get("DENSE_TDRIVE"))
    parser.add_argument("--only", choices=["requests", "send"])
    parser.add_argument("--bytewax", action="store_true", help="Time Bytewax too, which takes a minute.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "send":
            single_fixes(Path(scratch))
        if arguments.only != "requests" and arguments.tdrive:
            send(Path(scratch), arguments.tdrive, bytewax=arguments.bytewax)
        elif arguments.only != "requests":
            print("Skipped dense send: give the folder of T-Drive's files as an argument, or in DENSE_TDRIVE.")


if __name__ == "__main__":
    main()
