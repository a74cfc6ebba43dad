"""Three nodes on the wall clock under steady load, with one killed every minute.

python -m benchmarks.soak [MINUTES]
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.fleet import Fleet, post
from benchmarks.measure import report
from dense.core.fixes import Fixes
from tests.nodes import Cluster, graph, wait_for

DEVICES = 10_000
PERIOD_S = 2
STEPS = "sample: {use: k-sampling, input: events, k: 100}\n  log: {use: file, input: events, max_size: 1MB}"


class Feed(threading.Thread):
    """Each second a tenth of the fleet reports, with one fix at 0, 0 and one from a device never heard again."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(daemon=True)
        self.cluster, self.fleet, self.batches, self.fixes, self.done = cluster, Fleet(DEVICES, 50), 0, 0, False

    def run(self) -> None:
        while not self.done:
            now_us = time.time_ns() // 1000
            odd = Fixes.of(device=[0, DEVICES + self.batches], time_us=[now_us] * 2, lat=[0, 41], lon=[0, 110])
            fixes = Fixes.concat([self.fleet.report(now_us, 0.1 if self.batches else 1), odd])
            post(self.cluster, "city", fixes)
            self.batches, self.fixes = self.batches + 1, self.fixes + len(fixes)
            time.sleep(1)


def footprint(cluster: Cluster) -> list[float]:
    """The most memory, disk and open files of any node."""
    processes = [psutil.Process(node.pid) for node in cluster.nodes]
    disks = [sum(file.stat().st_size for file in node.folder.glob("*.sqlite*")) for node in cluster.nodes]
    memory = max(process.memory_info().rss for process in processes)
    return [memory / 1e6, max(disks) / 1e6, max(process.num_fds() for process in processes)]


def main(minutes: int = 30) -> None:
    """The first node is spared, so that a leak in a process has the whole run to show."""
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)).start(3) as cluster:
        settings = {"eps": "500m", "min_points": 15, "period": f"{PERIOD_S}s", "ttl": "1d", "clock": "wall"}
        cluster.submit(graph("city", **settings, top="keep: 5m", more=STEPS))
        feed, samples, started = Feed(cluster), [], time.monotonic()
        feed.start()
        for minute in range(1, minutes + 1):
            time.sleep(max(0, started + 60 * minute - time.monotonic()))
            samples.append(footprint(cluster))
            print(f"minute {minute}: MB of memory, MB of disk, open files: {np.round(samples[-1])}", flush=True)
            victim = cluster.nodes[1 + minute % 2]
            victim.kill()
            time.sleep(5 * (minute % 3))
            victim.start().wait_ready()
        survived, feed.done = feed.is_alive(), True
        feed.join()
        expected = DEVICES + feed.batches
        stream = wait_for(lambda: [s for s in cluster.status()["streams"] if s["online"] >= expected])[0]
        tracebacks = sum(node.log.read_text().count("Traceback") for node in cluster.nodes)

    middle, last = (np.max(third, axis=0) for third in np.array_split(samples, 3)[1:])
    for name, before, after in zip(("Memory, MB", "Disk, MB", "Open files"), middle, last, strict=True):
        report(name, f"{before:.0f} in the middle third, {after:.0f} in the last", "level", after <= 1.1 * before)
    resent = stream["dropped"]["zero_position"] - feed.batches
    measured = f"{feed.fixes:,} sent, {stream['received']:,} received with {resent} batches resent"
    measured += f", {stream['online']:,} of {expected:,} devices present"
    adds_up = survived and stream["online"] == expected and stream["received"] >= feed.fixes
    report("Counts", f"{measured}, {tracebacks} tracebacks", "they add up", adds_up and not tracebacks)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
