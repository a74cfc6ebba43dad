"""Clustering across regions in three rounds: swap halos, gather the seams, and broadcast the stitched labels.

With every device within 2ε of its tiles, a region knows which devices within ε are cores, so it anchors its own devices
correctly. Further out it may miss a core but never invents one, so each of its local clusters is part of a true one.
"""

import math
from dataclasses import dataclass

import numpy as np

from dense.clustering.grid import Grid
from dense.clustering.partition import Partition, partition
from dense.clustering.space import NOISE, Int32s, Space, cluster_numbers, find_root, point_at, space_of
from dense.core.arrays import Bools, Floats, Ints
from dense.core.codec import storable
from dense.core.compiled import lean_kernel
from dense.core.units import Radius
from dense.regions.exchange import Region, Stage

_RECENT_CUBES = 12  # more than a cell of the grid mostly overlaps, so that a crowd leaves few repeats to sort out


@storable("clustering.Seam")
@dataclass(frozen=True, eq=False)
class Seam:
    """What the coordinator needs to know of a region's local clusters."""

    region: int
    tops: Floats  # (3, local clusters)
    cubes: Ints  # (3, n): the cubes of side ε/2 that hold cores near a border. Cores in one cube are neighbours
    labels: Ints  # each cube's local cluster


def cluster_region(region: Region, *, lat: Floats, lon: Floats, eps: Radius, min_points: int) -> Stage[Ints]:
    """For this region's devices, which lie in its tiles, the labels that `cluster` gives on all regions' devices."""
    if region.plan.sole_owner is not None:
        return partition(space_of(eps), np.ascontiguousarray(lat), np.ascontiguousarray(lon), min_points).labels
    border = region.border(lat=lat, lon=lon, reach_m=2 * eps.reach_m + 1e-3)
    halos = yield from region.exchange({to: np.stack([lat[rows], lon[rows]]) for to, rows in border.items()})
    known = np.concatenate([np.stack([lat, lon]), *halos.values()], axis=1)
    space = space_of(eps)
    local = partition(space, known[0], known[1], min_points)
    shared = np.arange(known.shape[1]) >= len(lat)
    for rows in border.values():
        shared[rows] = True
    is_core = np.zeros(len(shared), np.bool_)
    is_core[local.core_rows] = True
    seam = _seam(region.index, space, local, shared & is_core)
    seams = yield from region.gather(seam)
    final = yield from region.broadcast(_stitch(seams) if region.coordinates else None)
    labels: Ints = np.append(final[region.index], NOISE)[local.labels[: len(lat)]]
    return labels


def _seam(region: int, space: Space, local: Partition, wanted: Bools) -> Seam:
    """Describe a region's clusters, with the cubes that hold the wanted rows."""
    cubes, rows = np.empty((np.count_nonzero(wanted), 3), np.int64), np.empty(len(wanted), np.int32)
    size = _list_cubes(local.grid, wanted, 2 / space.reach, cubes, rows) if local.grid else 0
    order, repeats = _sort_cubes(cubes[:size].T)
    kept = order[~repeats]
    return Seam(region, local.tops, np.ascontiguousarray(cubes[kept].T), local.labels[rows[kept]])


@lean_kernel
def _list_cubes(grid: Grid, wanted: Bools, scale: float, cubes: Ints, rows: Int32s) -> int:
    """List the wanted rows' cubes, each with a row, and count them. One that was just listed is not repeated."""
    size = 0
    for place in range(len(grid.rows)):
        if wanted[grid.rows[place]]:
            x, y, z = point_at(grid.points, place)
            cube, seen = (math.floor(x * scale), math.floor(y * scale), math.floor(z * scale)), False
            for at in range(max(size - _RECENT_CUBES, 0), size):
                seen |= (cubes[at, 0] == cube[0]) & (cubes[at, 1] == cube[1]) & (cubes[at, 2] == cube[2])
            (cubes[size, 0], cubes[size, 1], cubes[size, 2]), rows[size] = cube, grid.rows[place]
            size += not seen
    return size


def _sort_cubes(cubes: Ints) -> tuple[Ints, Bools]:
    """An order that brings equal cubes together, and which of them then repeat the one before."""
    order = np.lexsort(cubes)
    repeats = np.zeros(len(order), np.bool_)
    repeats[1:] = ~np.diff(cubes[:, order]).any(axis=0)
    return order, repeats


def _stitch(seams: list[Seam]) -> dict[int, Ints]:
    """For each region, the final label of each of its local clusters."""
    offsets = np.cumsum([0, *(seam.tops.shape[1] for seam in seams)])
    pieces = np.concatenate([seam.labels + offset for seam, offset in zip(seams, offsets[:-1], strict=True)])
    order, repeats = _sort_cubes(np.concatenate([seam.cubes for seam in seams], axis=1))
    height = cluster_numbers(np.concatenate([seam.tops for seam in seams], axis=1))
    highest, joined = np.arange(len(height), dtype=np.int32), np.flatnonzero(repeats)
    _join(highest, height[pieces[order[joined]]], height[pieces[order[joined - 1]]])
    labels = np.unique(highest, return_inverse=True)[1][height]
    return dict(zip((seam.region for seam in seams), np.split(labels, offsets[1:-1]), strict=True))


@lean_kernel
def _join(parent: Int32s, these: Ints, those: Ints) -> None:
    """Unite the pairs, and point every member at the greatest of its set."""
    for pair in range(len(these)):
        this, that = find_root(parent, these[pair]), find_root(parent, those[pair])
        parent[min(this, that)] = max(this, that)
    for member in range(len(parent)):
        parent[member] = find_root(parent, member)
