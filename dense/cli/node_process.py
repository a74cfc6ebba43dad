"""A node as a process: its log, its event loop and its signals."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import resource
import signal
import sys
from contextlib import suppress

import uvloop

from dense.cli.console import announcing_compilation
from dense.cli.serving import listening, serving
from dense.node.process.settings import NodeSettings
from dense.node.warm_up import warm_up
from dense_overlay.database import Folder

log = logging.getLogger(__name__)

_OPEN_FILES = 65_536
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def run_node(settings: NodeSettings, log_level: str = "INFO") -> None:
    """Run until SIGINT or SIGTERM. A second signal ends the process at once, which also loses nothing."""
    level = logging.getLevelNamesMapping()[log_level]
    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s", level=max(level, logging.WARNING))
    for name in ("dense", "dense_overlay", "dense_components"):
        logging.getLogger(name).setLevel(level)
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it would quote malformed requests, tokens and all
    sys.setswitchinterval(0.0005)  # so that the event loop soon gets the interpreter back from a working thread
    if platform.libc_ver()[0] == "glibc":
        _reuse_memory()
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, _OPEN_FILES) if most > 0 else _OPEN_FILES, most))
    uvloop.run(_run(settings))


def _reuse_memory() -> None:
    """Have a period reuse the memory that the last one freed, since fresh pages cost more than the work on them."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_ARENA_MAX, 1)  # or each thread keeps what it has freed
    mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    if not mallopt(_M_MMAP_THRESHOLD, 128 << 20):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that older versions allow


async def _run(settings: NodeSettings) -> None:
    stop, working = asyncio.Event(), False

    def on_signal() -> None:
        if stop.is_set() or not working:
            os._exit(int(working))
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    async with listening(settings) as services:
        peer = services.peer
        Folder(settings.data).take_temporary_files()
        log.info(
            "Node %s is starting, with data in %s and the key file %s", peer.id, settings.data, services.key_file.path
        )
        with announcing_compilation():
            await asyncio.to_thread(warm_up)
        gc.freeze()
        gc.set_threshold(10_000)  # requests in flight are many and short-lived, and would each be scanned
        if settings.join:
            log.info("Joining through %s", ", ".join(settings.join))
        async with serving(services, settings):
            working = True
            log.info("Node %s is ready at %s. Other nodes may --join %s", peer.id, services.url, peer.address)
            await stop.wait()
            log.info("Stopping")
    log.info("Stopped")
