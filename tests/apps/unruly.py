"""Third-party components: some that are plain, and some that burn CPU or misbehave as they are told to."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from dense.graph.component import Clusterer, FixFilter, Port, Sampler, Sink, Source, Step, Transform

CLASSES = {
    "burn": "Burn",
    "note": "Note",
    "meddle": "Meddle",
    "broken": "Missing",
    "even": "EvenSeconds",
    "boxes": "Boxes",
    "lottery": "Lottery",
    "huddle": "Huddle",
}


def install(folder):
    """Make these components a package in `folder`, and return what to put on PYTHONPATH."""
    info = folder / "unruly-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: unruly\nVersion: 1.0\n")
    points = [f"{use} = unruly:{name}" for use, name in CLASSES.items()]
    (info / "entry_points.txt").write_text("\n".join(["[dense.components]", *points]))
    (folder / "unruly.py").write_text(Path(__file__).read_text())
    return str(folder)


def trouble(mood):
    """Raise or hang, if the file `mood` says so. Returns whether to give nonsense."""
    wish = Path(mood).read_text() if mood and Path(mood).exists() else ""
    if wish == "raise":
        raise ValueError("a bad day")
    while wish == "hang" and Path(mood).read_text() == wish:
        time.sleep(0.05)
    return wish == "nonsense"


class EvenSeconds(FixFilter):
    """Drops the fixes of odd seconds, which are often a device's latest."""

    def keep(self, fixes):
        return fixes.time_us // 10**6 % 2 == 0


class Boxes(Clusterer):
    """Crowded boxes of a grid, under labels that are neither small nor positive."""

    mood: str = ""

    def labels(self, *, lat, lon):
        if trouble(self.mood):
            return "clusters"
        box = np.floor(lat * 111_195 / self.eps_m) * 10**7 + np.floor(lon * 111_195 / self.eps_m)
        _, which, sizes = np.unique(box, return_inverse=True, return_counts=True)
        return np.where(sizes[which] >= self.min_points, -box.astype(int), -1)


class Lottery(Sampler):
    def choose(self, *, lat, lon, k):
        return np.random.choice(len(lat), k, replace=False), np.random.uniform(1, 2, k)


class Huddle(Source):
    mood: str = ""

    async def fixes(self, context):
        while True:
            ids = np.arange(20)
            yield 7 if trouble(self.mood) else {"id": ids, "lat": 50 + ids * 1e-6, "lon": np.full(20, 8.0)}
            await asyncio.sleep(0.2)


class Burn(Transform):
    """Spins for the reading's `ms` of CPU time."""

    typical_ms: float = 0.0

    def example(self, sensor):
        return {"ms": self.typical_ms}

    def apply(self, reading):
        print(end="")
        if "raise" in reading:
            print("about to raise")
            raise ValueError("a bad clip")
        if "exit" in reading:
            sys.exit("no licence")
        if "abort" in reading:
            os.kill(os.getpid(), signal.SIGKILL)
        if "worker" in reading:
            return {"pid": subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid}
        if "crash" in reading:
            os._exit(3)
        time.sleep(reading.get("hang", 0))
        until = time.process_time() + reading.get("ms", 0) / 1000
        while time.process_time() < until:
            sum(range(200))
        return {"level": reading.get("level", 1.0), "pid": os.getpid()}


class Note(Sink):
    async def deliver(self, notices, context):
        (context.folder / "note").write_text(f"{os.getpid()} {notices[-1]['id']}")


class Meddle(Step):
    inputs = (Port.FIXES,)

    def run(self, context, *inputs):
        yield from ()
