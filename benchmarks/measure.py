"""Timing and reporting that all benchmarks share."""

import time
from collections.abc import Callable


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of several runs, after one that warms up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def report(work: str, measured: str, target: str = "", met: bool | None = None) -> None:
    """Print one figure beside its target."""
    verdict = "" if met is None else f"  [target: {target}: {'met' if met else 'MISSED'}]"
    print(f"{work}: {measured}{verdict}", flush=True)
