"""Spreading one application's readings over the nodes that can process them."""

from collections.abc import Mapping
from dataclasses import dataclass

HOT = 0.6  # below this utilisation, work stays where it is
_DEAD_BAND = 0.02
_GAIN = 0.15  # news of a move takes two rounds to come back; more would overshoot


@dataclass(frozen=True)
class WorkerRoute:
    """The way to one worker, as tight as its tightest resource."""

    busy: float  # that resource's utilisation, by all applications
    max_rate: float  # how many of this application's readings it would take per second, with nothing else to do


def rebalance(shares: Mapping[str, float], routes: Mapping[str, WorkerRoute], home: str) -> dict[str, float]:
    """The next shares of readings by worker. They add up to one, and start at `home` if it is a worker.

    Hot routes shed a part of their excess over the common level, and cooler ones take it in proportion to their room.
    The step is a fraction of what would even them out if every sender took it at once, so none overshoots.
    """
    kept = {worker: share for worker, share in shares.items() if worker in routes}
    if not kept:
        kept = {home: 1.0} if home in routes else {worker: route.max_rate for worker, route in routes.items()}
    if not kept:
        return {}
    level = sum(route.busy * route.max_rate for route in routes.values()) / sum(r.max_rate for r in routes.values())
    rooms = {worker: (level - route.busy) * route.max_rate for worker, route in routes.items() if route.busy < level}
    shed = 0.0
    for worker, share in kept.items():
        if routes[worker].busy > max(HOT, level + _DEAD_BAND):
            kept[worker] = share * (1 - _GAIN * (1 - level / routes[worker].busy))
            shed += share - kept[worker]
    if shed:
        for worker, room in rooms.items():
            kept[worker] = kept.get(worker, 0.0) + shed * room / sum(rooms.values())
    total = sum(kept.values())
    return {worker: share / total for worker, share in kept.items() if share > total * 1e-3}


class WeightedRoundRobin:
    """Picks a worker for each reading, so that even a short run of picks follows the shares."""

    def __init__(self) -> None:
        self._credit: dict[str, float] = {}

    def pick(self, shares: Mapping[str, float]) -> str:
        total = sum(shares.values())
        self._credit = {worker: self._credit.get(worker, 0.0) + share / total for worker, share in shares.items()}
        worker = max(self._credit, key=self._credit.__getitem__)
        self._credit[worker] -= 1
        return worker
