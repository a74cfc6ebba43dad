"""Loading and compiling everything that closing a period needs, before the node takes part in one."""

import numpy as np

from dense import codec
from dense.fixes import Fixes
from dense.regions.exchange import run_together
from dense.regions.plan import Plan
from dense.regions.settle import Presence, Reach, nobody
from dense.runtime.catalog import Program
from dense.runtime.closing.orders import EMPTY, Order, Shard
from dense.runtime.closing.period import CoordinatorState, ShardState, close_period
from dense.runtime.flow import SOURCE, Flow, StepSpec

_HOUR_US = 3600 * 10**6
_STEPS = [
    StepSpec("clusters", "dynamic-clustering", {"eps": "100m", "min_points": 5}, [SOURCE], "UTC"),
    StepSpec("events", "event-tracking", {}, ["clusters"], "UTC"),
    StepSpec("sample", "k-sampling", {"k": 10, "sensor": "any"}, ["events"], "UTC"),
]


def warm_up() -> None:
    """Close a few periods of a small crowd that straddles two regions. The first time, compiling takes a while."""
    program = Program(codec.pack(Flow("warm-up", "warm-up", _HOUR_US, _HOUR_US, 0, True, 0, _STEPS, {})))
    plan = Plan(Plan.whole().split(np.array([0])).starts, np.array([1, 2, 1, 2]))
    shards = [Shard(name, name, EMPTY, [name]) for name in "ab"]
    states, central = [ShardState() for _ in range(3)], CoordinatorState(spare=[0, 1, 1])
    lat, lon = np.random.default_rng(0).normal([[51.5], [0.0]], 0.0005, (2, 100))
    for end_us in range(_HOUR_US, 4 * _HOUR_US, _HOUR_US):
        first = end_us == _HOUR_US
        order = Order("warm-up", b"", EMPTY, end_us, "a", {}, shards, 2, plan, first, first, partial=False)
        fixes = Fixes.of(device=np.arange(100), time_us=np.full(100, end_us - 1), lat=lat, lon=lon)
        regions = zip(
            states,
            (nobody(), Presence.arriving(fixes, Reach.PUSHED), nobody()),
            (central, CoordinatorState(), CoordinatorState()),
            strict=True,
        )
        run_together([close_period(program, order, index, *region) for index, region in enumerate(regions)])
