"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_MOST_THREADS = 8


def usable_cores(root: Path = Path("/")) -> float:
    """Count the cores that this process may run on, or give its container's or service's CPU limit if that is less."""
    limits = [float(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)]
    groups = [Path()]
    with suppress(OSError):
        own = Path((root / "proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        groups = [own, *own.parents]
    version_1 = ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]
    for names in [*([f"{group}/cpu.max"] for group in groups), version_1]:
        with suppress(OSError, ValueError):  # with no limit, the quota is "max" or -1
            quota, period = map(int, " ".join((root / "sys/fs/cgroup" / name).read_text() for name in names).split())
            if quota > 0:
                limits.append(quota / period)
    return min(limits)


THREADS = min(_MOST_THREADS, math.ceil(usable_cores()))  # to share one computation between
