"""Drawing a plan: cut the map into tiles where devices are many, and give each tile to a node.

A tile goes to the node that declares it serves the area, else to the node where its fixes arrive, else to its last
owner, else to a node with room. Nodes are numbered from 0 here, in the order given.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Bools, Columns, Floats, Ints
from dense.core.codec import storable
from dense.regions.plan import Plan, codes, corners

SAMPLE_SIZE = 1024
NOBODY = -1

_TILES_PER_NODE = 16  # a tile is split while it holds more than this fraction of a node's fair share
_SMALLEST_TILE = 4**2  # codes: about 20 by 40 m
_MIXED = 0.002  # a tile is split while this share of all fixes would be clustered away from where they arrive
_LOAD_BOUND = 1.18  # times the mean, for tiles that follow their fixes
_OVERLOADED = 1.24

Box = Sequence[float]  # west, south, east, north; west > east crosses the antimeridian


@storable("regions.Spots")
@dataclass(frozen=True, eq=False)
class PositionSample(Columns):
    """A sample of positions, each standing for `weight` devices."""

    code: Ints
    weight: Floats

    @classmethod
    def sample(cls, *, lat: Floats, lon: Floats) -> "PositionSample":
        located = np.flatnonzero(np.isfinite(lat))
        rows = np.random.default_rng(0).choice(located, min(len(located), SAMPLE_SIZE), replace=False)
        return cls(codes(lat=lat[rows], lon=lon[rows]), np.full(len(rows), len(located) / max(len(rows), 1)))

    def served_by(self, areas: Sequence[Box]) -> list[int]:
        """The areas that would be given any of these positions."""
        owners: list[int] = np.setdiff1d(_declared(areas, *corners(self.code)), [NOBODY]).tolist()
        return owners

    def per_tile(self, plan: Plan, group: Ints | int = 0, groups: int = 1) -> Floats:
        """The weight in each tile (rows) and group (columns)."""
        cells = plan.tile_of(self.code) * groups + group
        return np.bincount(cells, self.weight, len(plan.starts) * groups).reshape(-1, groups).astype(np.float64)


class Planner:
    """Draws plans from samples of where the devices are, and of where their fixes arrive."""

    def __init__(
        self, held: Sequence[PositionSample], arriving: Sequence[PositionSample], serves: Sequence[Box | None]
    ) -> None:
        self.nodes = len(serves)
        self.serves = serves
        self.arriving = PositionSample.concat(arriving)
        self.entry_node = np.repeat(np.arange(self.nodes), [len(sample) for sample in arriving])
        self.load = PositionSample.concat(held)
        if 2 * self.load.weight.sum() <= self.arriving.weight.sum():
            self.load = self.arriving
        in_order = self.entry_node[np.argsort(self.arriving.code, kind="stable")]
        # Behind a load balancer, where a fix arrives says nothing about where it is.
        self.by_area = len(in_order) > 1 and float(np.mean(in_order[1:] == in_order[:-1])) > 0.8

    def revise(self, current: Plan) -> Plan:
        """A new plan if one is clearly better, else `current`, so that tiles do not wander with the sample."""
        drawn = self.draw(current)
        busiest = self._busiest(current)
        relieves = busiest > _OVERLOADED and self._busiest(drawn) < busiest - 0.04
        return drawn if relieves or self._preferred_share(drawn) > self._preferred_share(current) + 0.02 else current

    def draw(self, previous: Plan) -> Plan:
        """Draw a plan afresh. `previous` gives the tiles' last owners, which may be NOBODY."""
        plan = self._cut()
        load = self.load.per_tile(plan)[:, 0]
        mean = load.sum() / self.nodes
        west, south, east, north = plan.bounds.T
        owners = _declared(self.serves, (south + north) / 2, (west + east) / 2)
        if len(self.load):
            owners = np.where(load > 0, self._declarations(plan).argmax(axis=1) - 1, owners)
        carried = np.bincount(owners + 1, load, self.nodes + 1)[1:].astype(np.float64)

        def offer(candidates: Ints, limit: float) -> None:
            for tile in np.flatnonzero((owners == NOBODY) & (candidates != NOBODY)):
                if carried[candidates[tile]] + load[tile] <= limit:
                    owners[tile] = candidates[tile]
                    carried[owners[tile]] += load[tile]

        if self.by_area:
            arrivals = self._arrivals(plan)
            offer(np.where(arrivals.any(axis=1), arrivals.argmax(axis=1), NOBODY), _LOAD_BOUND * mean)
        offer(np.where(load > 0, previous.owners[previous.tile_of(plan.starts)], NOBODY), mean)
        node = int(carried.argmin())
        for tile in np.flatnonzero((owners == NOBODY) & (load > 0)):
            if carried[node] + load[tile] / 2 > mean:
                node = int(carried.argmin())
            owners[tile] = node
            carried[node] += load[tile]
        return Plan(plan.starts, _spread_to_empty_tiles(owners)).merged()

    def _cut(self) -> Plan:
        plan = Plan.whole()
        most = max(self.load.weight.sum() / self.nodes / _TILES_PER_NODE, 4 * self.load.weight.max(initial=0))
        while True:
            declared = self._declarations(plan)
            split = (declared.sum(axis=1) > most) | _mixed(declared)
            if self.by_area:
                split |= _mixed(self._arrivals(plan))
            split &= plan.sizes > _SMALLEST_TILE
            if not split.any():
                return plan
            plan = plan.split(np.flatnonzero(split))

    def _arrivals(self, plan: Plan) -> Floats:
        return self.arriving.per_tile(plan, self.entry_node, self.nodes)

    def _declarations(self, plan: Plan) -> Floats:
        """Each tile's load by the node that serves it, with NOBODY in the first column."""
        declared = _declared(self.serves, *corners(self.load.code)) + 1 if any(self.serves) else 0
        return self.load.per_tile(plan, declared, self.nodes + 1)

    def _busiest(self, plan: Plan) -> float:
        load = np.bincount(plan.owners, self.load.per_tile(plan)[:, 0], self.nodes)
        return float(load.max() / load.mean()) if load.any() else 1.0

    def _preferred_share(self, plan: Plan) -> float:
        """The share of devices held by the node that serves them, or else by the node that their fixes reach."""
        sample = self.arriving if self.by_area else self.load
        preferred = _declared(self.serves, *corners(sample.code))
        if self.by_area:
            preferred = np.where(preferred == NOBODY, self.entry_node, preferred)
        placed = plan.owners[plan.tile_of(sample.code)] == preferred
        return float(sample.weight[placed].sum() / max(sample.weight.sum(), 1))


def _declared(serves: Sequence[Box | None], lat: Floats, lon: Floats) -> Ints:
    """The node that serves each position, or NOBODY. Where areas overlap, the smaller wins."""
    owners = np.full(len(lat), NOBODY, np.int64)
    smallest = np.full(len(lat), np.inf)
    for node, (west, south, east, north) in ((node, box) for node, box in enumerate(serves) if box):
        width = east - west + 360 * (east < west)
        area = (north - south) * width
        wins = (lat >= south) & (lat <= north) & ((lon - west) % 360 <= width) & (area <= smallest)
        owners[wins], smallest[wins] = node, area
    return owners


def _mixed(weights: Floats) -> Bools:
    mixed: Bools = weights.sum(axis=1) - weights.max(axis=1) > _MIXED * weights.sum()
    return mixed


def _spread_to_empty_tiles(owners: Ints) -> Ints:
    """Give each tile that nobody took to the owner of its nearest neighbour in the order of codes."""
    taken = np.flatnonzero(owners != NOBODY)
    if not len(taken):
        return np.zeros_like(owners)
    return owners[taken[np.searchsorted((taken[1:] + taken[:-1]) / 2, np.arange(len(owners)))]]
