"""A rolling upgrade under load: python -m planetlab.upgrade, as root. Three emulated hosts get a changed package."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import report
from dense.client.credentials import connect
from dense.deploy import wheels
from planetlab import load
from planetlab.network import emulated

_COMPONENT = '''\
from dense.graph.component import Transform


class Double(Transform):
    """Doubles every field, in version {version}."""

    def apply(self, reading):
        return {{name: 2 * value for name, value in reading.items()}}
'''


@dataclass(frozen=True)
class Outcome:
    acknowledged: int
    lost: int
    periods: int
    missing: int
    partial: int
    seconds: float
    longest_wait_s: float


def write_package(folder: Path, version: str) -> Path:
    """A user's package with one component, as a wheel."""
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: doubling\nVersion: {version}\nRequires-Dist: dense-events\n",
        "entry_points.txt": "[dense.components]\ndouble = doubling:Double\n",
    }
    wheel = wheels.pack("doubling", version, {"doubling.py": _COMPONENT.format(version=version).encode()}, about)
    (folder / wheel.file_name).write_bytes(wheel.content)
    return folder / wheel.file_name


async def under_load(urls: list[str], key_file: Path, upgrade: Callable[[], object], per_second: int) -> Outcome:
    """Each node gets its share of the fixes, from a sender that turns to the next node when it must."""
    async with AsyncExitStack() as stack:
        orders = [",".join(urls[first:] + urls[:first]) for first in range(len(urls))]
        clients = [await stack.enter_async_context(connect(order, key_file)) for order in orders]
        await clients[0].call("POST", "/v1/apps", {"graph": load.GRAPH})
        sending = load.Load()
        await sending.send(clients[0], 1)
        await load.periods_until_now(clients[0])
        async with sending.running(clients, per_second):
            begun = time.monotonic()
            await asyncio.to_thread(upgrade)
            seconds = time.monotonic() - begun
        found = await load.periods_until_now(clients[0])
        await clients[0].call("DELETE", f"/v1/apps/{load.APP}")
    lost, partial = sending.acknowledged - found[-1].online, sum(period.partial for period in found)
    return Outcome(
        sending.acknowledged, lost, len(found), load.missing(found), partial, seconds, sending.longest_wait_s
    )


def main() -> None:
    with emulated([10, 25, 40]) as network:
        folder = network.bed.folder
        network.deploy(packages=[str(write_package(folder, "1.0"))])
        newer = [str(write_package(folder, "1.1"))]
        done = asyncio.run(under_load(network.urls, network.key_file, lambda: network.deploy(packages=newer), 3000))
    report("Upgrade of three hosts", f"{done.seconds:.0f} s; a batch waited {done.longest_wait_s:.1f} s at most")
    report("Acknowledged fixes", f"{done.acknowledged:,}, of which {done.lost} lost", "none lost", not done.lost)
    whole = not (done.missing or done.partial)
    report("Periods", f"{done.periods}; {done.missing} missing, {done.partial} partial", "none of either", whole)


if __name__ == "__main__":
    main()
