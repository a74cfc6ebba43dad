"""Sharing a large loop between cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from dense.core.cores import THREADS

_LEAST_PART = 20_000  # a shorter loop ends before a second thread wakes


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """This process's threads. Each process has its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS - 1, thread_name_prefix="dense-clustering")


def in_parts(work: Callable[..., object], size: int, *arguments: object) -> None:
    """Call `work(*arguments, start, stop)` on parts of `range(size)` that may run at once.

    The caller takes back any part that has not begun, so it never waits for a thread that is busy elsewhere.
    """
    if size < 2 * _LEAST_PART or THREADS == 1:
        work(*arguments, 0, size)
        return
    parts = min(THREADS, size // _LEAST_PART)
    spans = [(size * part // parts, size * (part + 1) // parts) for part in range(parts)]
    offered = [_pool(os.getpid()).submit(work, *arguments, *span) for span in spans[1:]]
    work(*arguments, *spans[0])
    for span, future in zip(spans[1:], offered, strict=True):
        if future.cancel():
            work(*arguments, *span)
        else:
            future.result()
