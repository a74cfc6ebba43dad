"""The synthetic city of `benchmarks.clustering` as a live fleet, and the means to feed it to node processes."""

import numpy as np
import psutil

from benchmarks.clustering import city, in_beijing
from dense.core.arrays import Ints
from dense.core.fixes import Fixes
from dense.deploy.local_cluster import NodeProcess
from dense.ingest import wire
from tests.nodes import Cluster

BATCH = 100_000


class Fleet:
    def __init__(self, devices: int, step_m: float, seed: int = 0) -> None:
        self.random, self.step_m = np.random.default_rng(seed), step_m
        self.metres = city(devices, self.random)

    def report(self, time_us: int, share: float = 1.0) -> Fixes:
        """A share of the devices moves, and says so."""
        moving = np.flatnonzero(self.random.random(len(self.metres)) < share)
        self.metres[moving] += self.random.normal(0, self.step_m, (len(moving), 2))
        lat, lon = in_beijing(self.metres[moving])
        return Fixes.of(device=moving, time_us=np.full(len(moving), time_us), lat=lat, lon=lon)


def packed(batch: Fixes) -> bytes:
    ids = [f"phone-{device}" for device in batch.device.tolist()]
    return wire.pack_batch(Fixes(**vars(batch) | {"device": np.arange(len(batch))}), ids)


def post(cluster: Cluster, stream: str, fixes: Fixes, node: NodeProcess | None = None) -> None:
    for start in range(0, len(fixes), BATCH):
        cluster.call("POST", f"/v1/fixes/{stream}", packed(fixes.take(slice(start, start + BATCH))), node=node)


def post_by(cluster: Cluster, stream: str, fixes: Fixes, entrance: Ints) -> None:
    """Send each fix to the node whose number it is given."""
    for number, node in enumerate(cluster.nodes):
        post(cluster, stream, fixes.take(entrance == number), node)


def publish(cluster: Cluster, stream: str, until_us: int) -> None:
    cluster.call("POST", f"/v1/complete/{stream}", {"until_us": until_us})
    while not cluster.call("POST", f"/v1/published/{stream}", {"until_us": until_us})["published"]:
        pass


def cpu_seconds(cluster: Cluster) -> float:
    return sum(sum(psutil.Process(node.pid).cpu_times()[:2]) for node in cluster.nodes)
