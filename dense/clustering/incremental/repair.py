"""Repairing a clustering where devices changed.

A move adjusts its neighbours' counts. Devices whose count crossed `min_points` then become or cease to be cores, and
last, the borders that those changes may have touched look for their nearest core again.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.clustering.incremental.buckets import WORK, Buckets, buckets_of, insert, point_of, remove, search
from dense.clustering.incremental.connectivity import MAX_SEEDS, Components, add_core, components_of, remove_core
from dense.clustering.partition import Partition
from dense.clustering.simd import LANES
from dense.clustering.space import NONE, Int32s, Point, Space, nearest, point_at, squared
from dense.core.arrays import Bools, Floats, Ints
from dense.core.compiled import called_part, inlined_part, lean_kernel
from dense.core.sphere import unit_vector


class Worklist(NamedTuple):
    """A stack of slots without repeats."""

    slots: Int32s  # the size, then the slots
    listed: Bools


class CoreStatus(NamedTuple):
    """By slot, how far each device is from being a core, and which core it follows."""

    min_points: int
    counts: Int32s  # as in `Partition`: a bound on the right side of `min_points`, made exact when it crosses
    anchors: Int32s  # the slot of the device itself or its nearest core, or NONE
    recount: Worklist  # counts that may have crossed
    reanchor: Worklist  # anchors that may be wrong
    found: Int32s  # scratch for searches


class RepairState(NamedTuple):
    """A clustering in a form that can be repaired. Slots follow the grid's order, so neighbours share cache lines."""

    buckets: Buckets
    components: Components
    status: CoreStatus
    positions: Floats  # (2, slots); NaN where there is no device


def prepare_repairs(space: Space, found: Partition, positions: Floats, min_points: int) -> RepairState:
    """Prepare a partition for repairs. The first columns of `positions` are those of its places."""
    size, held = positions.shape[1], len(found.rows)
    cores = np.flatnonzero(found.counts >= min(min_points, held + 1))
    counts, anchors, pieces = (np.full(size, NONE, np.int32) for _ in range(3))
    counts[:held], anchors[:held] = found.counts, np.append(cores, NONE)[found.anchors]
    pieces[cores] = found.labels[found.core_rows]
    recount, reanchor = (Worklist(np.zeros(size + 1, np.int32), np.zeros(size, np.bool_)) for _ in range(2))
    status = CoreStatus(min(min_points, size + 1), counts, anchors, recount, reanchor, np.empty(size + LANES, np.int32))
    buckets = buckets_of(space, found.frame, found.points, size)
    return RepairState(buckets, components_of(pieces, found.tops.shape[1]), status, positions)


@inlined_part
def _push(work: Worklist, slot: int) -> None:
    if not work.listed[slot]:
        work.slots[0] += 1
        work.slots[work.slots[0]], work.listed[slot] = slot, True


@inlined_part
def _pop(work: Worklist) -> int:
    slot = int(work.slots[work.slots[0]])
    work.slots[0] -= 1
    work.listed[slot] = False
    return slot


@lean_kernel
def repair(state: RepairState, space: Space, changed: Ints, budget: int) -> bool:
    """Bring the changed slots to their positions.

    If that takes more work than the budget, or more room than is left, return False: the state is then broken.
    """
    buckets, status = state.buckets, state.status
    buckets.counters[WORK] = 0
    for entry in range(len(changed)):
        slot = changed[entry]
        first, second = state.positions[0, slot], state.positions[1, slot]
        if buckets.places[slot] != NONE:
            _leave(state, slot, space.tie, budget)
        if _exhausted(state, budget):
            return False
        if not math.isnan(first):
            point = unit_vector(first, second) if space.curved else (first, second, 0.0)
            if not _enter(state, slot, point, space.tie, budget):
                return False
        while status.recount.slots[0] and not _exhausted(state, budget):
            _recheck_core(state, _pop(status.recount), space.tie, budget)
        if _exhausted(state, budget):
            return False
        while status.reanchor.slots[0]:
            slot = _pop(status.reanchor)
            if buckets.places[slot] != NONE and state.components.pieces[slot] == NONE:
                _anchor(state, slot, search(buckets, point_of(buckets, slot), status.found), space.tie)
    return True


@inlined_part
def _exhausted(state: RepairState, budget: int) -> bool:
    return bool(
        state.buckets.counters[WORK] > budget or state.components.used[0] + MAX_SEEDS > len(state.components.parent)
    )


@inlined_part
def _leave(state: RepairState, slot: int, tie: float, budget: int) -> None:
    buckets, status = state.buckets, state.status
    size = search(buckets, point_of(buckets, slot), status.found)
    for entry in range(size):
        other = buckets.slots[status.found[entry]]
        status.counts[other] -= 1
        if status.counts[other] == status.min_points - 1:
            _push(status.recount, other)
    if state.components.pieces[slot] != NONE:
        _toggle_core(state, slot, size, tie, budget)
    remove(buckets, slot)


@inlined_part
def _enter(state: RepairState, slot: int, point: Point, tie: float, budget: int) -> bool:
    buckets, status = state.buckets, state.status
    if not insert(buckets, slot, point):
        return False
    size = search(buckets, point, status.found)
    for entry in range(size):
        other = buckets.slots[status.found[entry]]
        status.counts[other] += 1
        if status.counts[other] == status.min_points:
            _push(status.recount, other)
    status.counts[slot], status.anchors[slot] = size, NONE
    if size >= status.min_points:
        _toggle_core(state, slot, size, tie, budget)
    else:
        _anchor(state, slot, size, tie)
    return True


@inlined_part
def _recheck_core(state: RepairState, slot: int, tie: float, budget: int) -> None:
    buckets, status, core = state.buckets, state.status, state.components.pieces[slot] != NONE
    if buckets.places[slot] != NONE and core != (status.counts[slot] >= status.min_points):
        status.counts[slot] = size = search(buckets, point_of(buckets, slot), status.found)
        if core != (size >= status.min_points):
            _toggle_core(state, slot, size, tie, budget)


@called_part
def _toggle_core(state: RepairState, slot: int, size: int, tie: float, budget: int) -> None:
    """Make or unmake a core whose neighbours were just found, and list the borders that may need a new anchor."""
    buckets, status, found = state.buckets, state.status, state.status.found
    centre, cores = point_of(buckets, slot), 0
    for entry in range(size):
        other = buckets.slots[found[entry]]
        if state.components.pieces[other] != NONE:
            found[cores] = found[entry]
            cores += other != slot
        elif other != slot and not status.reanchor.listed[other]:
            point, anchor = point_at(buckets.points, found[entry]), status.anchors[other]
            held = math.inf if anchor == NONE else math.sqrt(squared(point, point_of(buckets, anchor)))
            if math.sqrt(squared(point, centre)) <= held + 2 * tie:
                _push(status.reanchor, other)
    if state.components.pieces[slot] == NONE:
        add_core(buckets, state.components, slot, found, cores)
        status.anchors[slot] = slot
    else:
        remove_core(buckets, state.components, slot, found, cores, budget)
        _push(status.reanchor, slot)


@called_part
def _anchor(state: RepairState, slot: int, size: int, tie: float) -> None:
    """Choose the nearest core of a device that is not one, and whose neighbours were just found."""
    buckets, found, cores = state.buckets, state.status.found, 0
    for entry in range(size):
        found[cores] = found[entry]
        cores += state.components.pieces[buckets.slots[found[entry]]] != NONE
    first, second = state.positions[0], state.positions[1]
    place = nearest(point_of(buckets, slot), found, cores, buckets.points, buckets.slots, first, second, tie)
    state.status.anchors[slot] = NONE if place == NONE else buckets.slots[place]


def read_labels(state: RepairState, by_piece: Int32s, slots: Int32s) -> Ints:
    """The labels of some slots. If they are many, it is quicker to label every slot in order and then pick."""
    anchors, many = state.status.anchors, len(slots) > len(state.status.anchors) // 4
    labels = anchors.copy() if many else anchors.take(slots)
    _label_anchors(state.components.pieces, by_piece, labels)
    return (labels.take(slots) if many else labels).astype(np.int64)


@lean_kernel
def _label_anchors(pieces: Int32s, by_piece: Int32s, anchors: Int32s) -> None:
    """Replace each anchor by its label. Noise reads one and discards it, since a branch would be mispredicted."""
    for at in range(len(anchors)):
        anchor = anchors[at]
        anchors[at] = by_piece[pieces[max(anchor, 0)]] | anchor >> 31  # all ones, which is NOISE, for NONE
