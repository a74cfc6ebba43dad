"""Loading and compiling everything that closing a period needs, before the node takes part in one."""

from importlib import import_module

import numpy as np

from dense.core import codec
from dense.core.fixes import Fixes
from dense.core.units import Radius
from dense.events.routine.surges import CandidateBlocks, highest_neighbours
from dense.events.settings import Tracking
from dense.node.catalog import Program
from dense.node.closing.orders import EMPTY, Order, Shard
from dense.node.flow import SOURCE, Flow, StepSpec
from dense.period import CoordinatorState, ShardState, close_period
from dense.presence.settle import Presence, Reach, nobody
from dense.regions.exchange import run_together
from dense.regions.plan import Plan
from dense.sampling.design import METHODS

_HOUR_US = 3600 * 10**6
_DEVICES = 100
_DENSITY = {"eps": "100m", "min_points": 5}
_STEPS = [
    StepSpec("clusters", "dynamic-clustering", _DENSITY, [SOURCE], "UTC"),
    StepSpec("faded", "stream-clustering", _DENSITY, [SOURCE], "UTC"),
    StepSpec("events", "event-tracking", {}, ["clusters"], "UTC"),
    *(StepSpec(way, "k-sampling", {"k": 10, "sensor": "any", "method": way}, ["events"], "UTC") for way in METHODS),
]


def warm_up() -> None:
    """Close a few periods of a small crowd that straddles two regions. The first time, compiling takes a while."""
    import_module("dense.sampling.estimates")
    grid = Tracking(Radius(100), 5, _HOUR_US).grid  # so small a crowd makes no surge
    highest_neighbours(grid, CandidateBlocks(grid.cells(lat=np.ones(1), lon=np.ones(1)), np.ones(1), np.ones(1)))
    program = Program(codec.pack(Flow("warm-up", "warm-up", _HOUR_US, _HOUR_US, 0, True, 0, _STEPS, {})))
    plan = Plan(Plan.whole().split(np.array([0])).starts, np.array([1, 2, 1, 2]))
    shards = [Shard(name, name, EMPTY, [name]) for name in "ab"]
    states = [ShardState() for _ in range(3)]
    central = [CoordinatorState(spare=[0, 1, 1]) for _ in range(3)]
    lat, lon = np.random.default_rng(0).normal([[51.5], [0.0]], 0.0005, (2, _DEVICES))
    for end_us in range(_HOUR_US, 4 * _HOUR_US, _HOUR_US):
        first = end_us == _HOUR_US
        order = Order("warm-up", b"", EMPTY, end_us, "a", {}, shards, 2, plan, first, first, partial=False)
        fixes = Fixes.of(device=np.arange(_DEVICES), time_us=np.full(_DEVICES, end_us - 1), lat=lat, lon=lon)
        regions = zip(states, (nobody(), Presence.arriving(fixes, Reach.PUSHED), nobody()), central, strict=True)
        run_together([close_period(program, order, index, *region) for index, region in enumerate(regions)])
