"""Third-party components that burn CPU or misbehave, as each reading tells them to."""

import os
import time
from pathlib import Path

from dense.graph.component import Port, Sink, Step, Transform


def install(folder):
    """Make these components a package in `folder`, and return what to put on PYTHONPATH."""
    info = folder / "unruly-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: unruly\nVersion: 1.0\n")
    points = ["burn = unruly:Burn", "note = unruly:Note", "meddle = unruly:Meddle", "broken = unruly:Missing"]
    (info / "entry_points.txt").write_text("\n".join(["[dense.components]", *points]))
    (folder / "unruly.py").write_text(Path(__file__).read_text())
    return str(folder)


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

    def run(self, turn, *inputs):
        yield from ()
