"""Stream clustering across regions in three rounds: move cells, gather the micro-clusters, broadcast the labels.

Here a micro-cluster keeps to one cell of a grid that covers the globe, and its sums are integers. So summaries add up
exactly, and the labels are the same whatever the plan or the order of the points.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from dense.clustering.space import Space, embed, space_of
from dense.core.arrays import Bools, Columns, Floats, Ints, find, run_starts
from dense.core.codec import storable
from dense.core.fixes import Fixes
from dense.core.sphere import directions
from dense.core.units import Radius
from dense.online.linking import connect, density
from dense.online.rows import NONE, STEPS
from dense.regions.exchange import Region, Stage

ONE = 2**16  # the weight of a new point
_STEPS_PER_SIDE = 2**10
_FORGOTTEN = ONE // 16
_SPARSE = 1 / 64  # a cell with less than this share of `min_points` stays out of the clustering


@storable("online.FadingCells")
@dataclass(frozen=True, eq=False)
class FadingCells(Columns):
    """Cubes of side ε/2 in the space where a straight distance decides."""

    cube: Ints  # (rows, 3)
    weight: Ints
    moment: Ints  # (rows, 3): the weighted sum of the points' offsets within the cube

    @classmethod
    def none(cls) -> "FadingCells":
        return cls(np.zeros((0, 3), np.int64), np.zeros(0, np.int64), np.zeros((0, 3), np.int64))

    @classmethod
    def of_points(cls, space: Space, lat: Floats, lon: Floats, weight: Floats) -> "FadingCells":
        points = np.empty((3, len(lat)))
        points[:2] = lat, lon
        embed(space.curved, points, 0, len(lat))
        steps = np.rint(points.T * (2 * _STEPS_PER_SIDE / space.reach)).astype(np.int64, order="C")
        cube, offset = np.divmod(steps, _STEPS_PER_SIDE)
        whole = np.rint(weight * ONE).astype(np.int64)
        return cls(cube, whole, offset * whole[:, None])

    @property
    def keys(self) -> Ints:
        return self.cube @ STEPS[:3]

    def summed(self) -> "FadingCells":
        """One row per cube, in order of key."""
        keys = self.keys
        order = np.argsort(keys)
        starts = run_starts(keys[order])
        sums = (np.add.reduceat(column[order], starts) for column in (self.weight, self.moment))
        return FadingCells(self.cube[order[starts]], *sums)

    def faded(self, factor: float) -> "FadingCells":
        return FadingCells(self.cube, *((column * factor).astype(np.int64) for column in (self.weight, self.moment)))

    def owners(self, region: Region, space: Space) -> Ints:
        middles = (self.cube + 0.5) * (space.reach / 2)
        lat, lon = directions(middles) if space.curved else middles.T[:2]
        return region.plan.owner(lat=lat, lon=lon)


@storable("online.StreamMemory")
@dataclass(frozen=True, eq=False)
class StreamMemory:
    """The cells whose middles lie in a region's tiles."""

    cells: FadingCells
    end_us: int  # the weights are as of this period


@dataclass(frozen=True)
class Fading:
    """The settings of stream clustering across regions."""

    eps: Radius
    min_points: int
    half_life_us: int
    period_us: int


def cluster_stream(
    region: Region, settings: Fading, memory: StreamMemory | None, points: Fixes, *, fresh: Bools, end_us: int
) -> Stage[tuple[StreamMemory, Ints]]:
    """Learn the `fresh` ones among the `points` present in this region, and label them all, from 0 across all regions.

    A point weighs 1 in its own period. A micro-cluster is core if those within ε weigh `min_points`. A cluster is
    only reported while at least half that many points are present in it, so that a crowd's fading trace is not one.
    """
    space = space_of(settings.eps)
    age_us = np.maximum(end_us - 1 - points.time_us, 0) // settings.period_us * settings.period_us
    present = FadingCells.of_points(space, points.lat, points.lon, np.exp2(-age_us / settings.half_life_us))
    held = FadingCells.none()
    if memory is not None:
        held = memory.cells.faded(2 ** ((memory.end_us - end_us) / settings.half_life_us))
    cells = yield from _send_to_owners(region, space, held, present.take(fresh).summed())
    cells = cells.take(cells.weight >= _FORGOTTEN)

    occupied, cell_of_point, counts = np.unique(present.keys, return_inverse=True, return_counts=True)
    micro_clusters = cells.take(cells.weight >= _SPARSE * settings.min_points * ONE)
    reports = yield from region.gather((region.index, micro_clusters, occupied, counts))
    labels = yield from region.broadcast(_label(reports, settings.min_points) if region.coordinates else None)
    return StreamMemory(cells, end_us), labels[region.index][cell_of_point]


def _send_to_owners(region: Region, space: Space, held: FadingCells, new: FadingCells) -> Stage[FadingCells]:
    """Bring all of a cube's weight to its owner. Only cubes on a border travel, unless the plan has changed."""
    if region.replanned:
        held, new = FadingCells.none(), FadingCells.concat([held, new])
    if region.replanned or region.plan.sole_owner is None:
        owners = new.owners(region, space)
        parcels = yield from region.exchange({to: new.take(owners == to) for to in np.unique(owners).tolist()})
        return FadingCells.concat([held, *parcels.values()]).summed()
    return FadingCells.concat([held, new]).summed()


def _label(reports: list[tuple[int, FadingCells, Ints, Ints]], min_points: int) -> dict[int, Ints]:
    """For each region, the label of each cube that holds its present points."""
    regions, parts, occupied, counts = zip(*reports, strict=True)
    cells, wanted = FadingCells.concat(parts).summed(), np.concatenate(occupied)
    group = np.append(_link(cells, min_points), NONE)[find(cells.keys, wanted)]
    members = np.bincount(group + 1, np.concatenate(counts), minlength=1)
    reported = (members >= min_points / 2) & (np.arange(len(members)) > 0)
    labels = np.where(reported, np.cumsum(reported) - 1, NONE)[group + 1]
    return dict(zip(regions, np.split(labels, np.cumsum([len(each) for each in occupied])[:-1]), strict=True))


def _link(cells: FadingCells, min_points: int) -> Ints:
    """DBSCAN on the micro-clusters' centres, in units of ε."""
    centres = (cells.cube + cells.moment / (cells.weight[:, None] * _STEPS_PER_SIDE)) / 2
    pairs = KDTree(centres, balanced_tree=False).query_pairs(1.0, output_type="ndarray")
    first, second = np.array(pairs.T, np.int64, order="C")
    core = density(cells.weight / ONE, first, second, np.ones(len(first))) >= min_points
    linked = core[first] | core[second]
    first, second, closeness = first[linked], second[linked], np.ones(np.count_nonzero(linked))
    border = np.flatnonzero(core[first] != core[second])
    closeness[border] = 2 - np.linalg.norm(centres[first[border]] - centres[second[border]], axis=1)
    return connect(core, first, second, closeness)
