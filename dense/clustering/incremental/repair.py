"""Repairing a clustering where devices changed.

A move adjusts its neighbours' counts. Devices whose count crossed `min_points` then become or cease to be cores, and
last, the borders that those changes may have touched look for their nearest core again.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.clustering.incremental.buckets import WORK, Buckets, bucket, point_of, put, search, take
from dense.clustering.incremental.connectivity import MOST_SEEDS, Components, arrive, components_of, depart
from dense.clustering.partition import Partition
from dense.clustering.simd import LANES
from dense.clustering.space import NONE, Int32s, Point, Space, nearest, point_at, squared
from dense.core.arrays import Bools, Floats, Ints
from dense.core.compiled import lean_kernel, routine, step
from dense.core.sphere import unit_vector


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
    """Its slots follow the grid's order, so that neighbours' entries share cache lines."""

    buckets: Buckets
    components: Components
    standing: Standing
    positions: Floats  # (2, slots); NaN where there is no device


def make_live(space: Space, found: Partition, positions: Floats, min_points: int) -> Live:
    """Prepare a partition for repairs. The first columns of `positions` are those of its places."""
    size, held = positions.shape[1], len(found.rows)
    cores = np.flatnonzero(found.counts >= min(min_points, held + 1))
    counts, anchors, pieces = (np.full(size, NONE, np.int32) for _ in range(3))
    counts[:held], anchors[:held] = found.counts, np.append(cores, NONE)[found.anchors]
    pieces[cores] = found.labels[found.core_rows]
    doubted, adrift = (Worklist(np.zeros(size + 1, np.int32), np.zeros(size, np.bool_)) for _ in range(2))
    standing = Standing(min(min_points, size + 1), counts, anchors, doubted, adrift, np.empty(size + LANES, np.int32))
    buckets = bucket(space, found.frame, found.points, size)
    return Live(buckets, components_of(pieces, found.tops.shape[1]), standing, positions)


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
def repair(live: Live, space: Space, changed: Ints, budget: int) -> bool:
    """Bring the changed slots to their positions.

    If that takes more work than the budget, or more room than is left, return False: the state is then broken.
    """
    buckets, standing = live.buckets, live.standing
    buckets.tally[WORK] = 0
    for entry in range(len(changed)):
        slot = changed[entry]
        first, second = live.positions[0, slot], live.positions[1, slot]
        if buckets.places[slot] != NONE:
            _leave(live, slot, space.tie, budget)
        if _spent(live, budget):
            return False
        if not math.isnan(first):
            point = unit_vector(first, second) if space.curved else (first, second, 0.0)
            if not _enter(live, slot, point, space.tie, budget):
                return False
        while standing.doubted.slots[0] and not _spent(live, budget):
            _reconsider(live, _pop(standing.doubted), space.tie, budget)
        if _spent(live, budget):
            return False
        while standing.adrift.slots[0]:
            slot = _pop(standing.adrift)
            if buckets.places[slot] != NONE and live.components.pieces[slot] == NONE:
                _anchor(live, slot, search(buckets, point_of(buckets, slot), standing.found), space.tie)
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
def _enter(live: Live, slot: int, point: Point, tie: float, budget: int) -> bool:
    buckets, standing = live.buckets, live.standing
    if not put(buckets, slot, point):
        return False
    size = search(buckets, point, standing.found)
    for entry in range(size):
        other = buckets.slots[standing.found[entry]]
        standing.counts[other] += 1
        if standing.counts[other] == standing.min_points:
            _push(standing.doubted, other)
    standing.counts[slot], standing.anchors[slot] = size, NONE
    if size >= standing.min_points:
        _flip(live, slot, size, tie, budget)
    else:
        _anchor(live, slot, size, tie)
    return True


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
        elif other != slot and not standing.adrift.listed[other]:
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


@routine
def _anchor(live: Live, slot: int, size: int, tie: float) -> None:
    """Choose the nearest core of a device that is not one, and whose neighbours were just found."""
    buckets, found, cores = live.buckets, live.standing.found, 0
    for entry in range(size):
        found[cores] = found[entry]
        cores += live.components.pieces[buckets.slots[found[entry]]] != NONE
    first, second = live.positions[0], live.positions[1]
    place = nearest(point_of(buckets, slot), found, cores, buckets.points, buckets.slots, first, second, tie)
    live.standing.anchors[slot] = NONE if place == NONE else buckets.slots[place]


def read_labels(live: Live, by_piece: Int32s, slots: Int32s) -> Ints:
    """The labels of some slots. If they are many, it is quicker to label every slot in order and then pick."""
    anchors, many = live.standing.anchors, len(slots) > len(live.standing.anchors) // 4
    labels = anchors.copy() if many else anchors.take(slots)
    _label_anchors(live.components.pieces, by_piece, labels)
    return (labels.take(slots) if many else labels).astype(np.int64)


@lean_kernel
def _label_anchors(pieces: Int32s, by_piece: Int32s, anchors: Int32s) -> None:
    """In place. Noise reads some label and discards it, since a branch would often be mispredicted."""
    for at in range(len(anchors)):
        anchor = anchors[at]
        anchors[at] = by_piece[pieces[max(anchor, 0)]] | anchor >> 31  # all ones, which is NOISE, for NONE
