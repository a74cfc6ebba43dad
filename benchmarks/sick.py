"""How soon two healthy nodes acknowledge and publish again when the third falls sick, with no command typed.

python -m benchmarks.sick

It starts itself again in a mount namespace of its own, where each node's folder is a small tmpfs. It needs `unshare`,
a C compiler for the library that hangs a node's syncs, and libfaketime.
"""

import json
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from benchmarks.measure import report
from dense.deploy.local_cluster import NodeProcess
from tests.nodes import Cluster, graph, wait_for

TARGET_S = 5
WATCH_S = 8
OPEN_FILES = 512
HANGING_SYNC = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static int held(long call, int file) {
    while (access(getenv("HANG_WHILE"), F_OK) == 0) usleep(20000);
    return syscall(call, file);
}
int fsync(int file) { return held(SYS_fsync, file); }
int fdatasync(int file) { return held(SYS_fdatasync, file); }
"""


class Feed:
    """Posts twelve devices to each node five times a second, and notes each acknowledgement and each new period."""

    def __init__(self, cluster: Cluster) -> None:
        self._token = cluster.call("POST", "/v1/tokens", {"role": "operator"})["token"]
        self.acknowledged: dict[str, list[float]] = {node.url: [] for node in cluster.nodes}
        self.published: dict[str, dict[float, float]] = {node.url: {} for node in cluster.nodes}  # when, by end
        for node in cluster.nodes:
            for job in (self._post, self._watch):
                threading.Thread(target=self._repeat, args=(job, node.url), daemon=True).start()

    def longest_waits(self, nodes: list[NodeProcess], since: float) -> tuple[float, float]:
        """Watch for a while. Return the longest time that one of the nodes went with no acknowledgement, or period."""
        time.sleep(WATCH_S)

        def longest(times: list[float]) -> float:
            marks = [since, *(each for each in times if each > since), time.monotonic()]
            return max(later - earlier for earlier, later in pairwise(marks))

        return (
            max(longest(self.acknowledged[node.url]) for node in nodes),
            max(longest([*self.published[node.url].values()]) for node in nodes),
        )

    def _repeat(self, job, url: str) -> None:
        while True:
            with suppress(OSError, IndexError):
                job(url)
            time.sleep(0.2)

    def _post(self, url: str) -> None:
        fixes = [{"id": f"{url}{n}", "time": time.time(), "lat": 45 + n * 1e-5, "lon": 9} for n in range(12)]
        self._call(f"{url}/v1/fixes/live", json.dumps(fixes).encode())
        self.acknowledged[url].append(time.monotonic())

    def _watch(self, url: str) -> None:
        if end := self._call(f"{url}/v1/status")["streams"][0]["last_period_end"]:
            self.published[url].setdefault(datetime.fromisoformat(end).timestamp(), time.monotonic())

    def _call(self, url: str, body: bytes | None = None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=1) as response:
            return json.load(response)


def health(node: NodeProcess) -> str:
    try:
        urllib.request.urlopen(f"{node.url}/healthz", timeout=5).close()
    except urllib.error.HTTPError as refusal:
        return json.load(refusal)["error"]
    return "well"


@contextmanager
def full_disk(node: NodeProcess) -> Iterator[None]:
    with suppress(OSError), (node.folder / "filler").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    yield
    (node.folder / "filler").unlink()


@contextmanager
def hung_disk(node: NodeProcess) -> Iterator[None]:
    Path(node.env["HANG_WHILE"]).touch()
    yield
    Path(node.env["HANG_WHILE"]).unlink()


@contextmanager
def far_clock(node: NodeProcess) -> Iterator[None]:
    set_clock(node, "+365d")
    yield
    set_clock(node, "+0")


def set_clock(node: NodeProcess, offset: str) -> None:
    draft = node.folder.with_suffix(".draft")
    draft.write_text(offset)
    draft.replace(node.env["FAKETIME_TIMESTAMP_FILE"])


def measure(name: str, feed: Feed, healthy: list[NodeProcess], since: float) -> None:
    acknowledge_s, publish_s = feed.longest_waits(healthy, since)
    measured = f"the longest wait was {acknowledge_s:.1f} s for an acknowledgement, {publish_s:.1f} s for a period"
    report(name, measured, f"{TARGET_S} s", max(acknowledge_s, publish_s) <= TARGET_S)


def all_working(cluster: Cluster) -> None:
    wait_for(lambda: all(node["working"] for node in cluster.status()["nodes"]))
    time.sleep(1.5)


def start(cluster: Cluster, scratch: Path) -> None:
    faketime = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if faketime is None:
        sys.exit("This needs libfaketime. On Debian: apt-get install faketime")
    hanging = scratch / "hang.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", hanging], input=HANGING_SYNC, text=True, check=True)
    for number in range(3):
        env = {"LD_PRELOAD": f"{hanging} {faketime}", "HANG_WHILE": str(scratch / f"hang-{number}")}
        env |= {"FAKETIME_TIMESTAMP_FILE": str(scratch / f"clock-{number}"), "FAKETIME_CACHE_DURATION": "1"}
        node = cluster.add(env=env | {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"})
        node.folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", node.folder], check=True)
        set_clock(node, "+0")
        node.start()
    for node in cluster.nodes:
        node.wait_ready()
    cluster.settle().submit(graph("live", period="1s", ttl="30s", clock="wall", top="grace: 200ms"))


def run(scratch: Path) -> None:
    with Cluster(scratch) as cluster:
        start(cluster, scratch)
        feed = Feed(cluster)
        wait_for(lambda: all(feed.published.values()) and all(feed.acknowledged.values()))
        for name, fault in {
            "A full disk": full_disk,
            "A hung disk": hung_disk,
            "A clock a year ahead": far_clock,
        }.items():
            leader = cluster.leader()
            with fault(leader):
                since = time.monotonic()
                measure(f"{name}, on the leader", feed, [node for node in cluster.nodes if node is not leader], since)
                print(f"  Its /healthz: {health(leader)}")
            all_working(cluster)

        for node in cluster.nodes:
            node.stop()
        *majority, last = cluster.nodes
        for node in majority:
            node.start()
        wait_for(lambda: all(node.log.read_text().count("is starting") == 2 for node in majority))
        measure("Three stopped in turn, and the first two started", feed, majority, time.monotonic())
        last.start().wait_ready()
        all_working(cluster)

        leader = cluster.leader()
        victim, other = (node for node in cluster.nodes if node is not leader)
        resource.prlimit(leader.pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (4 * OPEN_FILES, 4 * OPEN_FILES))
        with ExitStack() as idle:
            for port in [leader.http_port, leader.link_port] * OPEN_FILES:
                idle.enter_context(socket.create_connection(("127.0.0.1", port)))
            time.sleep(2)
            victim.kill()
            measure("Idle connections past the leader's limit, and a kill", feed, [leader, other], time.monotonic())


if __name__ == "__main__":
    if sys.argv[1:]:
        run(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            command = ["unshare", "--map-root-user", "--mount", sys.executable, "-m", "benchmarks.sick", folder]
            sys.exit(subprocess.run(command).returncode)
