"""Repairing a clustering where devices changed.

Moves adjust their neighbours' counts. Devices whose count crossed `min_points` then become or cease to be cores, and
last, the borders that those changes may have touched look for their nearest core again.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.arrays import Bools, Floats, Ints
from dense.clustering.buckets import WORK, Buckets, bucket, point_of, put, search, take
from dense.clustering.components import MOST_SEEDS, Components, arrive, components_of, depart
from dense.clustering.lanes import LANES, lean_kernel, routine, step
from dense.clustering.partition import Partition
from dense.clustering.space import NONE, Int32s, Point, Space, nearest, point_at, squared
from dense.geo.sphere import unit_vector


class Worklist(NamedTuple):
    """A stack of slots without repeats."""

    slots: Int32s  # the size, then the slots
    listed: Bools


class Standing(NamedTuple):
    """By slot, how far each device is from being a core, and which core it follows."""

    min_points: int
    counts: Int32s  # as in `Partition`: a bound on the right side of `min_points`, made exact when it crosses
    anchors: Int32s  # the slot of the device itself or its nearest core, or NONE
    doubted: Worklist  # counts that may have crossed
    adrift: Worklist  # anchors that may be wrong
    found: Int32s  # scratch for searches


class Live(NamedTuple):
    buckets: Buckets
    components: Components
    standing: Standing


def make_live(space: Space, first: Floats, second: Floats, slots: Ints, found: Partition, min_points: int) -> Live:
    """Prepare a partition of the positions in these slots for repairs."""
    size, placed, cores = len(first), slots[found.rows], slots[found.core_rows]
    counts, anchors, pieces = (np.full(size, NONE, np.int32) for _ in range(3))
    counts[placed], anchors[placed] = found.counts, np.append(cores, NONE)[found.anchors]
    pieces[cores] = found.labels[found.core_rows]
    doubted, adrift = (Worklist(np.zeros(size + 1, np.int32), np.zeros(size, np.bool_)) for _ in range(2))
    standing = Standing(min(min_points, size + 1), counts, anchors, doubted, adrift, np.empty(size + LANES, np.int32))
    return Live(bucket(space, first, second, placed), components_of(pieces, found.tops.shape[1]), standing)


@step
def _push(work: Worklist, slot: int) -> None:
    if not work.listed[slot]:
        work.slots[0] += 1
        work.slots[work.slots[0]], work.listed[slot] = slot, True


@step
def _pop(work: Worklist) -> int:
    slot = int(work.slots[work.slots[0]])
    work.slots[0] -= 1
    work.listed[slot] = False
    return slot


@lean_kernel
def repair(live: Live, space: Space, first: Floats, second: Floats, changed: Ints, budget: int) -> bool:
    """Bring the changed slots to their positions, where NaN means gone.

    If that takes more work than the budget, or more room than is left, return False: the state is then broken.
    """
    buckets, standing = live.buckets, live.standing
    buckets.tally[WORK] = 0
    for entry in range(len(changed)):
        slot = changed[entry]
        if buckets.places[slot] != NONE:
            _leave(live, slot, space.tie, budget)
        if not math.isnan(first[slot]):
            point = unit_vector(first[slot], second[slot]) if space.curved else (first[slot], second[slot], 0.0)
            if not _enter(live, slot, point):
                return False
        if _spent(live, budget):
            return False
    while standing.doubted.slots[0]:
        _reconsider(live, _pop(standing.doubted), space.tie, budget)
        if _spent(live, budget):
            return False
    while standing.adrift.slots[0]:
        _anchor(live, _pop(standing.adrift), first, second, space.tie)
    return True


@step
def _spent(live: Live, budget: int) -> bool:
    return bool(live.buckets.tally[WORK] > budget or live.components.used[0] + MOST_SEEDS > len(live.components.parent))


@step
def _leave(live: Live, slot: int, tie: float, budget: int) -> None:
    buckets, standing = live.buckets, live.standing
    size = search(buckets, point_of(buckets, slot), standing.found)
    for entry in range(size):
        other = buckets.slots[standing.found[entry]]
        standing.counts[other] -= 1
        if standing.counts[other] == standing.min_points - 1:
            _push(standing.doubted, other)
    if live.components.pieces[slot] != NONE:
        _flip(live, slot, size, tie, budget)
    take(buckets, slot)


@step
def _enter(live: Live, slot: int, point: Point) -> bool:
    buckets, standing = live.buckets, live.standing
    size, near_core = search(buckets, point, standing.found), False
    for entry in range(size):
        other = buckets.slots[standing.found[entry]]
        near_core = near_core or live.components.pieces[other] != NONE
        standing.counts[other] += 1
        if standing.counts[other] == standing.min_points:
            _push(standing.doubted, other)
    standing.counts[slot], standing.anchors[slot] = size + 1, NONE
    if size + 1 >= standing.min_points:
        _push(standing.doubted, slot)
    if near_core:
        _push(standing.adrift, slot)
    return put(buckets, slot, point)


@step
def _reconsider(live: Live, slot: int, tie: float, budget: int) -> None:
    buckets, standing, core = live.buckets, live.standing, live.components.pieces[slot] != NONE
    if buckets.places[slot] != NONE and core != (standing.counts[slot] >= standing.min_points):
        standing.counts[slot] = size = search(buckets, point_of(buckets, slot), standing.found)
        if core != (size >= standing.min_points):
            _flip(live, slot, size, tie, budget)


@routine
def _flip(live: Live, slot: int, size: int, tie: float, budget: int) -> None:
    """Make or unmake a core, whose neighbours were just found. Borders that have no clearly nearer core go adrift."""
    buckets, standing, found = live.buckets, live.standing, live.standing.found
    centre, cores = point_of(buckets, slot), 0
    for entry in range(size):
        other = buckets.slots[found[entry]]
        if live.components.pieces[other] != NONE:
            found[cores] = found[entry]
            cores += other != slot
        elif not standing.adrift.listed[other]:
            point, anchor = point_at(buckets.points, found[entry]), standing.anchors[other]
            held = math.inf if anchor == NONE else math.sqrt(squared(point, point_of(buckets, anchor)))
            if math.sqrt(squared(point, centre)) <= held + 2 * tie:
                _push(standing.adrift, other)
    if live.components.pieces[slot] == NONE:
        arrive(buckets, live.components, slot, found, cores)
        standing.anchors[slot] = slot
    else:
        depart(buckets, live.components, slot, found, cores, budget)
        _push(standing.adrift, slot)


@step
def _anchor(live: Live, slot: int, first: Floats, second: Floats, tie: float) -> None:
    buckets, pieces, found = live.buckets, live.components.pieces, live.standing.found
    if buckets.places[slot] == NONE or pieces[slot] != NONE:
        return
    centre, cores = point_of(buckets, slot), 0
    for entry in range(search(buckets, centre, found)):
        found[cores] = found[entry]
        cores += pieces[buckets.slots[found[entry]]] != NONE
    place = nearest(centre, found, cores, buckets.points, buckets.slots, first, second, tie)
    live.standing.anchors[slot] = NONE if place == NONE else buckets.slots[place]


@lean_kernel
def read_labels(anchors: Int32s, pieces: Int32s, by_piece: Int32s, slots: Ints, labels: Ints) -> None:
    """Noise reads some label and discards it, since a branch would often be mispredicted."""
    for row in range(len(slots)):
        anchor = anchors[slots[row]]
        label = by_piece[pieces[max(anchor, 0)]]
        labels[row] = label | anchor >> 31  # all ones, which is NOISE, if the anchor is NONE
