"""Real node processes on free loopback ports.

    with Cluster(tmp_path).start(3) as cluster:
        cluster.submit(graph("cabs"))
        cluster.dense("send", "cabs", trace)
        cluster.leader().kill()          # also .stop(), .signal(SIGSTOP), and .start().wait_ready() to restart

For nodes with options of their own: `cluster.add("--serves", "0,0,1,1").start().wait_ready()`, then `cluster.settle()`.
"""

import os
import subprocess
import sys
import time
from itertools import pairwise

from dense.deploy.local_cluster import LocalCluster


def graph(name, *, eps="100m", min_points=5, period="1m", ttl="3m", clock="replay", more="", top=""):
    """The three components that make an application. `more` adds components, and `top` adds settings."""
    return (
        f"name: {name}\nperiod: {period}\nclock: {clock}\n{top}\ncomponents:\n"
        f"  gps: {{use: gps-ingest, ttl: {ttl}}}\n"
        f"  clusters: {{use: dynamic-clustering, input: gps, eps: {eps}, min_points: {min_points}}}\n"
        f"  events: {{use: event-tracking, input: clusters}}\n  {more}\n"
    )


def wait_for(condition, timeout_s=60, sleep=time.sleep):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        sleep(0.1)
    return value


class Cluster(LocalCluster):
    """Its methods block, so call them from plain tests, not async ones."""

    def __init__(self, folder):
        super().__init__(folder, folder / "cluster.key")

    def __exit__(self, failure, *_):
        """Kills the nodes, and shows their logs if the test failed."""
        for node in self.nodes:
            node.kill()
        for node in self.nodes if failure else ():
            if node.log.exists():
                print(f"--- {node.log}\n{node.log.read_text()[-6000:]}")

    def start(self, count, options=()):
        try:
            return super().start(count, options).settle()
        except BaseException as error:
            self.__exit__(error)
            raise

    def start_in_stripes(self, borders):
        """Start a node for each stripe of the map between these longitudes, so that even a small stream uses all."""
        try:
            for west, east in pairwise([-180, *borders, 180]):
                self.add(*[f"--serves={west},-90,{east},90"] * bool(borders)).start().wait_ready()
            return self.settle()
        except BaseException as error:
            self.__exit__(error)
            raise

    def status(self, node=None):
        return self.call("GET", "/v1/status", node=node)

    def submit(self, text, node=None):
        return self.call("POST", "/v1/apps", {"graph": text}, node=node)

    def leader(self):
        url = wait_for(lambda: [node["url"] for node in self.status()["nodes"] if node["leader"] and node["alive"]])[0]
        return next(node for node in self.nodes if node.url == url)

    def spawn(self, *words, **env):
        """Start a `dense` command that is pointed at the cluster. Returns its Popen, with text output."""
        command = [sys.executable, "-m", "dense", *map(str, words)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env={**os.environ, **self.env, **env}, stdout=pipe, stderr=pipe, text=True)

    def dense(self, *words, **env):
        """Run a `dense` command, which must succeed, and return what it printed."""
        with self.spawn(*words, **env) as process:
            try:
                printed, complaint = process.communicate(timeout=280)
            finally:
                process.kill()
        assert process.returncode == 0, complaint
        return printed
