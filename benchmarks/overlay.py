"""The overlay between real processes on loopback: links, commits, a snapshot, and noticing a lost node.

python -m benchmarks.overlay
"""

import asyncio
import multiprocessing
import os
import signal
import ssl
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop

from benchmarks.measure import report
from dense_overlay import keys
from dense_overlay.links.handshake import tls_context
from dense_overlay.peer import Peer
from dense_overlay.real import build_peer

BATCH = os.urandom(32 << 10)
RUN_S = 1.5


def tls(folder: Path, *, dialled: bool) -> ssl.SSLContext:
    return tls_context(keys.load(folder / "key").link[0], dialled=dialled)


async def serve(folder: Path, join: list[str], pipe: Connection) -> None:
    """A node that acknowledges calls, beside a bare TLS server that acknowledges batches."""

    async def acknowledge(sender: str, body: bytes) -> bytes:
        return b""

    async def bare(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while not reader.at_eof() and (await reader.read(1)):
            await reader.readexactly(len(BATCH) - 1)
            writer.write(b".")

    peer = build_peer(folder / str(os.getpid()), listen="127.0.0.1:0", join=join, key_file=folder / "key")
    peer.handle("sink", acknowledge)
    peer.info["pid"] = os.getpid()
    server = await asyncio.start_server(bare, "127.0.0.1", 0, ssl=tls(folder, dialled=False), limit=1 << 20)
    peer.info["bare"] = server.sockets[0].getsockname()[1]
    await peer.start()
    pipe.send(peer.address)
    await asyncio.Event().wait()


def node(folder: Path, join: list[str], pipe: Connection) -> None:
    uvloop.run(serve(folder, join, pipe))


@asynccontextmanager
async def cluster(others: int, *, founder: bool = False) -> AsyncIterator[tuple[Peer, Path, Callable[[], None]]]:
    """This process's peer among `others` more, and a way to add one."""
    spawn, processes, addresses = multiprocessing.get_context("spawn"), [], list[str]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        keys.load_or_create(folder / "key")

        pipes: list[Connection] = []

        def add() -> None:
            ours, theirs = spawn.Pipe()
            processes.append(spawn.Process(target=node, args=(folder, addresses[:1], theirs), daemon=True))
            processes[-1].start()
            if not addresses:
                addresses.append(ours.recv())
            pipes.append(ours)

        if not founder:
            add()
        peer = build_peer(folder / "own", listen="127.0.0.1:0", join=addresses, key_file=folder / "key")
        addresses.append(peer.address)
        try:
            await peer.start()
            while len(processes) < others:
                add()
            while len(peer.members) <= others or len(peer.voters) < (3 if others > 1 else 1):
                await peer.changed()
            yield peer, folder, add
        finally:
            await peer.stop()
            for process in processes:
                process.kill()
                process.join()


async def per_second(work: Callable[[], Awaitable[object]], at_once: int) -> float:
    async def repeat() -> int:
        done = 0
        while time.perf_counter() < start + RUN_S:
            await work()
            done += 1
        return done

    start = time.perf_counter()
    return sum(await asyncio.gather(*(repeat() for _ in range(at_once)))) / (time.perf_counter() - start)


async def links() -> None:
    async with cluster(1) as (peer, folder, _):
        (other,) = (member for member in peer.members.values() if member.id != peer.id)
        reader, writer = await asyncio.open_connection("127.0.0.1", other.info["bare"], ssl=tls(folder, dialled=True))

        async def bare() -> None:
            writer.writelines([BATCH] * 32)
            await reader.readexactly(32)

        report("Bare asyncio TLS, 32 KB batches", f"{await per_second(bare, 1) * 32 * len(BATCH) / 1e6:.0f} MB/s")
        writer.close()
        rate = await per_second(lambda: peer.call(other.id, "sink", BATCH), 32)
        report("Calls of 32 KB, 32 at once", f"{rate * len(BATCH) / 1e6:.0f} MB/s")
        for at_once in (1, 32):
            rate = await per_second(lambda: peer.call(other.id, "sink", b""), at_once)
            report(f"Empty calls, {at_once} at once", f"{rate:,.0f}/s")
        start, waits = time.perf_counter(), []
        large = peer.spawn(peer.call(other.id, "sink", bytes(1 << 30), timeout=120))
        while not large.done():
            await asyncio.sleep(0.02)
            asked = time.perf_counter()
            await peer.call(other.id, "sink", b"")
            waits.append(time.perf_counter() - asked)
        await large
        report("One call of 1 GiB", f"{(1 << 30) / (time.perf_counter() - start) / 1e6:.0f} MB/s")
        report(
            "Empty calls meanwhile", f"median {statistics.median(waits) * 1e3:.0f} ms, worst {max(waits) * 1e3:.0f} ms"
        )


async def commits() -> None:
    for others in (0, 2):
        async with cluster(others, founder=True) as (peer, _, _):
            for at_once in (1, 32):
                rate = await per_second(lambda: peer.commit({os.urandom(8).hex(): BATCH[:1024]}), at_once)
                report(f"Commits of 1 KB on {others + 1} nodes, {at_once} at once", f"{rate:,.0f}/s")


async def snapshot() -> None:
    async with cluster(0, founder=True) as (peer, _, add):
        for number in range(256):
            await peer.commit({f"history/{number}": BATCH * 128})
        start, term = time.perf_counter(), peer.term
        add()
        add()
        while len(peer.voters) < 3:
            await peer.commit({"c/clock": str(peer.now()).encode()})
            await asyncio.sleep(0.01)
        took = f"{time.perf_counter() - start:.1f} s, {peer.term - term} elections"
        report("Two new voters copy a 1 GiB table under commits", took)


async def failures() -> None:
    for fault in (signal.SIGKILL, signal.SIGSTOP):
        for leader in (True, False):
            async with cluster(2) as (peer, _, _):
                await asyncio.sleep(0.5)
                victim = next(m for m in peer.members.values() if m.id != peer.id and (m.id == peer.leader) == leader)
                start = time.perf_counter()
                os.kill(victim.info["pid"], fault)
                while peer.members[victim.id].alive:
                    await peer.changed()
                took_s = time.perf_counter() - start
                work = f"{fault.name} to a {'leader' if leader else 'follower'} of three, until marked dead"
                report(work, f"{took_s:.2f} s", "2.5 s", took_s <= 2.5)


if __name__ == "__main__":
    for part in (links, commits, snapshot, failures):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            uvloop.run(part())
