"""Building a peer on this machine's disk, clock and network."""

import asyncio
import fcntl
import socket
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from typing import IO, Any

import psutil

from dense_overlay.database import Folder
from dense_overlay.errors import SetupError
from dense_overlay.keys import KeyFile
from dense_overlay.links.addresses import WILDCARDS, Address, bind
from dense_overlay.links.network import TlsTransport
from dense_overlay.machine import Machine
from dense_overlay.members import RESERVED
from dense_overlay.peer import Peer
from dense_overlay.store import OverlayStore
from dense_overlay.table import FIRST_KEY, Row

THREADS = 64
"""The most threads for offloaded work, and again for the disk's. Work that waited for one would seem a hung disk."""


def build_peer(
    folder: Path,
    *,
    listen: str,
    advertise: str | None = None,
    join: Sequence[str] = (),
    key_file: Path,
    info: Mapping[str, Any] | None = None,
) -> Peer:
    """Build a peer that holds its data folder and its port until it is stopped. Raises SetupError.

    Port 0 takes a free one. `advertise` defaults to `listen`, or to the host's name if that is a wildcard. With no
    other node to join and nothing stored, the peer founds a cluster.
    """
    keys, bound = KeyFile(key_file), Address.parse(listen)
    with ExitStack() as on_failure:
        lock = on_failure.enter_context(lock_folder(folder))
        Folder(folder).free_reserve()  # even starting takes a write, and the disk may be full
        listener = on_failure.enter_context(bind(bound))
        bound = bound._replace(port=listener.getsockname()[1])
        address = _public_address(bound, advertise)
        targets = [Address.parse(target, bound.port) for target in join]
        others = [str(target) for target in targets if target not in (address, bound)]
        transport = TlsTransport(listener, str(address), keys)
        peer = Peer(_machine(folder, lock), transport, join=others, info=info or {})
        on_failure.pop_all()
    return peer


def restore(folder: Path, rows: Iterable[Row]) -> None:
    """Found a new cluster from a backup of the table. The node next started on `folder` is its only member."""
    random = Random()
    with lock_folder(folder), closing(OverlayStore(Folder(folder), random)) as store:
        if store.cluster is not None:
            raise SetupError(f"{folder} already belongs to a cluster. Restore into an empty data folder.")
        try:
            store.found(random, (row for row in rows if row[0] >= FIRST_KEY and not row[0].startswith(RESERVED)))
        except sqlite3.Error as error:
            raise SetupError(f"Cannot write in {folder}: {error}.") from None


def _public_address(bound: Address, advertise: str | None) -> Address:
    if advertise is None:
        return bound._replace(host=socket.gethostname()) if bound.host in WILDCARDS else bound
    address = Address.parse(advertise, bound.port)
    if address.host in WILDCARDS:
        raise SetupError(f"Other nodes cannot reach {address}. Advertise this host's name or its own address.")
    return address._replace(port=address.port or bound.port)


def lock_folder(folder: Path) -> IO[bytes]:
    """Take a data folder for this process, until the returned file is closed."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (folder / "overlay.lock").open("ab")
    except OSError as error:
        raise SetupError(f"Cannot use the data folder {folder}: {error.strerror}.") from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise SetupError(f"Another node is running on the data folder {folder}. Give each its own.") from None
    return file


def _machine(folder: Path, lock: IO[bytes]) -> Machine:
    threads, disk_threads = ThreadPoolExecutor(THREADS, "overlay"), ThreadPoolExecutor(THREADS, "disk")
    process = psutil.Process()

    async def release() -> None:
        await asyncio.to_thread(threads.shutdown)
        await asyncio.to_thread(disk_threads.shutdown)
        lock.close()

    return Machine(
        Folder(folder),
        Random(),
        wall_clock=time.time,
        offload=lambda work: asyncio.get_running_loop().run_in_executor(threads, work),
        offload_disk=lambda database, work: asyncio.get_running_loop().run_in_executor(disk_threads, work),
        release=release,
        usage=lambda: (process.cpu_percent() / 100, process.memory_info().rss),
        suspended_s=_suspended_s,
    )


def _suspended_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic() if hasattr(time, "CLOCK_BOOTTIME") else 0.0
