"""One node, storing before it acknowledges: single fixes over HTTP, and `dense send` of T-Drive.

python -m benchmarks.node [TDRIVE_FOLDER] [--only requests|send] [--rows N]

The first needs `wrk`. The second needs T-Drive (or DENSE_TDRIVE) and, for its peer, a Python with bytewax 0.21 and
dbscan: this one, or the one in DENSE_BYTEWAX_PYTHON.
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
from benchmarks.measure import report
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


def in_time_order(folder: Path, file: Path, rows: int | None) -> int:
    """Bytewax needs the rows in time order, so both tools are given them that way."""
    schema = dict.fromkeys(("id", "time", "lon", "lat"), pl.String)
    paths = [path for path in folder.glob("*.txt") if path.stat().st_size]
    table = pl.scan_csv(paths, has_header=False, schema=schema).sort("time").slice(0, rows).collect()
    table.write_csv(file, include_header=False)
    return len(table)


def sending_s(cluster: Cluster, name: str, path: Path) -> float:
    cluster.submit(graph(name, eps="1km", min_points=30, period="20m", ttl="20m", top="tz: Asia/Shanghai"))
    began = time.perf_counter()
    cluster.dense("send", name, path, "--columns", "id,time,lon,lat")
    seconds = time.perf_counter() - began
    cluster.call("DELETE", f"/v1/apps/{name}")
    return seconds


def send(scratch: Path, folder: Path, rows: int | None) -> None:
    count = in_time_order(folder, file := scratch / "fixes.csv", rows)
    with Cluster(scratch / "send").start(1) as cluster:
        ours = min(sending_s(cluster, f"taxis-{number}", file) for number in range(2))
        if rows is None:
            report("dense send, the folder as published", f"{sending_s(cluster, 'folder', folder):.1f} s")
        report(
            "The node's memory afterwards", f"{psutil.Process(cluster.nodes[0].pid).memory_info().rss / 1e6:,.0f} MB"
        )
    measured = f"{ours:.1f} s, {count / ours / 1e6:.2f} M fixes/s"
    python = os.environ.get("DENSE_BYTEWAX_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import bytewax"], capture_output=True).returncode:
        report(f"dense send, {count:,} rows to published events", measured)
        print("Skipped Bytewax: install it, or name a Python that has it in DENSE_BYTEWAX_PYTHON.")
        return
    peer = cost_of([python, PEERS / "bytewax_flow.py", file]).seconds
    report(f"Bytewax and dbscan, {count:,} rows, clusters only", f"{peer:.1f} s, {count / peer / 1e6:.2f} M fixes/s")
    report("dense send, to published events", f"{measured}, {peer / ours:.1f}×", "6× Bytewax", peer >= 6 * ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tdrive", nargs="?", type=Path, default=os.environ.get("DENSE_TDRIVE"))
    parser.add_argument("--only", choices=["requests", "send"])
    parser.add_argument("--rows", type=int, help="Only the earliest so many rows of T-Drive.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "send":
            single_fixes(Path(scratch))
        if arguments.only != "requests" and arguments.tdrive:
            send(Path(scratch), arguments.tdrive, arguments.rows)
        elif arguments.only != "requests":
            print("Skipped dense send: give the folder of T-Drive's files as an argument, or in DENSE_TDRIVE.")


if __name__ == "__main__":
    main()
