"""Working ahead on other threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_KEPT_BYTES = 30 << 20
CORES = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def run_ahead(jobs: Iterable[Callable[[], T]], threads: int = CORES) -> Generator[T, None, None]:
    """The jobs' results, in order. Only a few jobs are taken before their turn."""
    bytes(_KEPT_BYTES)  # having freed one such block, glibc reuses smaller ones instead of mapping each afresh
    pool = ThreadPoolExecutor(threads, "dense")
    running: deque[Future[T]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
