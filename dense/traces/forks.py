"""Refusing to read in a forked process that has lost Polars' threads, where any query would wait for ever."""

import os
import sys
import threading
from functools import cache

import polars as pl

from dense.core.errors import DenseError

_PATIENCE_S = 3


def refuse_dead_threads() -> None:
    """Raise in a `multiprocessing` worker that was forked after its parent had used Polars."""
    pools = sys.modules.get("multiprocessing")
    if pools and pools.parent_process() and "multiprocessing.popen_fork" in sys.modules and not _answers(os.getpid()):
        raise DenseError(
            "This process was forked from one that had used Polars, whose threads do not survive a fork. "
            'Make the pool with multiprocessing.get_context("spawn"), or use threads.'
        )


@cache
def _answers(process: int) -> bool:
    """Try a small query, once in each process. A parent that only imported Polars leaves it working."""
    query = pl.LazyFrame({"a": [2, 1, 2]}).unique().sort("a")
    trial = threading.Thread(target=query.collect, daemon=True)
    trial.start()
    trial.join(_PATIENCE_S)
    return not trial.is_alive()
