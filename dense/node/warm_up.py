"""Loading and compiling everything that closing a period needs, before the node takes part in one."""

import numpy as np

from dense.clustering.dbscan import cluster
from dense.core.fixes import POINT, Fixes
from dense.core.units import DAY_US
from dense.graph.component import Port, Step
from dense.graph.registry import load_built_ins
from dense.node.intake import device_limit
from dense.period import SOURCE, CoordinatorState, ShardState, StepChain, StepSpec, close_period
from dense.presence.latest import greatest_rows
from dense.presence.settle import Presence, Reach, nobody
from dense.regions.exchange import Region, run_together
from dense.regions.plan import Plan

_DEVICES = 100


def warm_up() -> None:
    """Close a few periods of a small crowd that straddles two regions. The first time, compiling takes a while.

    Each period is a day, so that the routine is known by the third. The crowd is in a new place each time, and half of
    it is points, so it surges both where it stands and as arrivals.
    """
    device_limit.warm_up()
    greatest_rows(Fixes.of())  # for roll calls
    _cluster_two_packed_crowds()
    chain = StepChain.build(DAY_US, DAY_US, _every_built_in_step())
    plan = Plan(Plan.whole().split(np.array([0])).starts, np.array([1, 2, 1, 2]))
    states = [(ShardState(), CoordinatorState(spare=[0, 1, 1])) for _ in range(3)]
    lat, lon = np.random.default_rng(0).normal([[51.5], [0.0]], 0.0005, (2, _DEVICES))
    devices, battery = np.arange(_DEVICES), np.resize([POINT, 1.0], _DEVICES)
    for day in range(3):
        first, end_us = day == 0, (day + 1) * DAY_US
        regions = [Region(index, 3, plan, replanned=first, homes=range(1, 3), regrouped=first) for index in range(3)]
        fixes = Fixes.of(device=devices, time_us=np.full(_DEVICES, end_us - 1), lat=lat + day, lon=lon, battery=battery)
        arrived = nobody(), Presence.arriving(fixes, Reach.PUSHED).greatest(), nobody()
        run_together([close_period(chain, each, end_us, arrived[each.index], *states[each.index]) for each in regions])


def _cluster_two_packed_crowds() -> None:
    """Run the searches that only thousands of devices, just out of each other's reach, call for."""
    lat, lon = np.repeat([[0, 0.001, 0], [0, 0, 0.001]], [2500, 2500, 1], axis=1)
    cluster(lat=lat, lon=lon, eps="100m", min_points=100)


def _every_built_in_step() -> list[StepSpec]:
    """Each step's rehearsals, fed by the first step that gives its input."""
    components = load_built_ins()
    giving: dict[Port | None, str] = {Port.FIXES: SOURCE}
    specs: list[StepSpec] = []
    for port in Port:
        for use, step in components.items():
            if issubclass(step, Step) and step.output == port:
                for settings in step.rehearsals():
                    specs.append(StepSpec(str(len(specs)), use, settings, [giving[step.inputs[0]]], "UTC"))
                    giving.setdefault(port, specs[-1].key)
    return specs
