"""Running jobs on other threads, a few ahead of the one whose result is wanted."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from dense.core.cores import THREADS

T = TypeVar("T")

_KEPT_BYTES = 30 << 20


def run_ahead(jobs: Iterable[Callable[[], T]], threads: int = THREADS) -> Generator[T, None, None]:
    """Run jobs on other threads and yield their results in order. Only a few run ahead, which bounds memory."""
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
