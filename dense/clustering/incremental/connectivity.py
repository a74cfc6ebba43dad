"""The connected components of the cores, kept as cores come and go one at a time.

A new core unites the components round it. When a core leaves, searches spread from its neighbours in step, and stop as
soon as all but one have met or run out. So a split costs about its smaller side, and most departures a few searches.
"""

from typing import NamedTuple

import numpy as np

from dense.clustering.incremental.buckets import WORK, Buckets, point_of, search
from dense.clustering.space import NONE, Int32s, above, cluster_numbers, find_root, point_at, squared
from dense.core.arrays import Bools, Floats
from dense.core.compiled import called_part, inlined_part, lean_kernel

MAX_SEEDS = 16  # more than the points that fit within reach of a core, all out of reach of each other

_LOST = -2  # a top that left, and whose successor is not yet known


class Components(NamedTuple):
    """The connected components of the cores. Each is a set of pieces, united through `parent`."""

    pieces: Int32s  # by slot; NONE unless it is a core
    parent: Int32s  # by piece
    tops: Int32s  # by root piece: the slot of its topmost core, or NONE if it has no cores
    used: Int32s  # one entry: how many pieces have been given out
    # Scratch for `remove_core`.
    reached_by: Int32s  # by slot: the seed whose search reached it, else NONE
    queue: Int32s
    seeds: Int32s  # (3, MAX_SEEDS): each search's parent, its queued cores, and its new piece once it has run out


def components_of(pieces: Int32s, count: int) -> Components:
    """Build the components from `pieces`, which holds the cluster of each slot that is a core."""
    room = 2 * count + len(pieces) // 64 + 1024
    return Components(
        pieces=pieces,
        parent=np.arange(room, dtype=np.int32),
        tops=np.full(room, _LOST, np.int32),
        used=np.full(1, count, np.int32),
        reached_by=np.full(len(pieces), NONE, np.int32),
        queue=np.empty(len(pieces), np.int32),
        seeds=np.empty((3, MAX_SEEDS), np.int32),
    )


@inlined_part
def _new_piece(components: Components) -> int:
    piece = int(components.used[0])
    components.used[0], components.tops[piece] = piece + 1, NONE
    return piece


@called_part
def _offer_top(buckets: Buckets, tops: Int32s, piece: int, slot: int) -> None:
    top = tops[piece]
    if top != _LOST and (top == NONE or slot == _LOST or above(point_of(buckets, slot), point_of(buckets, top))):
        tops[piece] = slot


@called_part
def add_core(buckets: Buckets, components: Components, slot: int, found: Int32s, size: int) -> None:
    """Make a core of a device whose neighbouring cores are at the places `found[:size]`."""
    pieces, parent = components.pieces, components.parent
    mine = find_root(parent, pieces[buckets.slots[found[0]]]) if size else _new_piece(components)
    for entry in range(size):
        theirs = find_root(parent, pieces[buckets.slots[found[entry]]])
        if theirs != mine:
            parent[theirs] = mine
            _offer_top(buckets, components.tops, mine, int(components.tops[theirs]))
            components.tops[theirs] = NONE
    pieces[slot] = mine
    _offer_top(buckets, components.tops, mine, slot)


@called_part
def remove_core(buckets: Buckets, components: Components, slot: int, found: Int32s, size: int, budget: int) -> None:
    """Unmake a core whose neighbouring cores are at `found[:size]`. Past the budget, it leaves the state broken."""
    old = find_root(components.parent, components.pieces[slot])
    components.pieces[slot] = NONE
    if components.tops[old] == slot:
        components.tops[old] = _LOST if size else NONE
    seeds = _choose_seeds(buckets, found, size)
    if seeds < 2 or _bridged(buckets, found, size, seeds):
        return
    parent, fresh = components.seeds[0], components.seeds[2]
    for entry in range(_search_from_seeds(buckets, components, found, seeds, budget)):
        core = int(components.queue[entry])
        piece = int(fresh[find_root(parent, components.reached_by[core])])
        components.reached_by[core] = NONE
        if piece != NONE:
            components.pieces[core] = piece
            _offer_top(buckets, components.tops, piece, core)
            if components.tops[old] == core:
                components.tops[old] = _LOST


@inlined_part
def _choose_seeds(buckets: Buckets, found: Int32s, size: int) -> int:
    """Move to the front of `found` a few cores that have all the others within reach, and count them."""
    seeds = 0
    for entry in range(size):
        if not _seeds_near(buckets, found, seeds, found[entry]):
            found[seeds], found[entry] = found[entry], found[seeds]
            seeds += 1
    return seeds


@inlined_part
def _seeds_near(buckets: Buckets, found: Int32s, seeds: int, place: int) -> int:
    """One bit for each seed within reach of a place."""
    point, near = point_at(buckets.points, place), 0
    for seed in range(seeds):
        near |= (squared(point, point_at(buckets.points, found[seed])) <= buckets.limit) << seed
    return near


@inlined_part
def _bridged(buckets: Buckets, found: Int32s, size: int, seeds: int) -> bool:
    """True if the other cores are seen to join all the seeds, as they mostly do, which saves searching."""
    joined = 1
    for _ in range(2):
        for entry in range(seeds, size):
            near = _seeds_near(buckets, found, seeds, found[entry])
            joined |= near if near & joined else 0
            if joined == (1 << seeds) - 1:
                return True
    return False


@inlined_part
def _search_from_seeds(buckets: Buckets, components: Components, found: Int32s, seeds: int, budget: int) -> int:
    """Search breadth first from the seeds until one search is left, and return how many cores were queued."""
    reached_by, queue = components.reached_by, components.queue
    parent, waiting, fresh = components.seeds[0], components.seeds[1], components.seeds[2]
    for seed in range(seeds):
        queue[seed] = buckets.slots[found[seed]]
        reached_by[queue[seed]], parent[seed], waiting[seed], fresh[seed] = seed, seed, 1, NONE
    head, tail, searching = 0, seeds, seeds
    while searching > 1 and buckets.counters[WORK] <= budget:
        mine = find_root(parent, reached_by[queue[head]])
        for entry in range(search(buckets, point_of(buckets, queue[head]), found)):
            other = buckets.slots[found[entry]]
            if components.pieces[other] == NONE or reached_by[other] == mine:
                continue
            if reached_by[other] == NONE:
                reached_by[other], queue[tail] = mine, other
                waiting[mine] += 1
                tail += 1
            theirs = find_root(parent, reached_by[other])
            if theirs != mine:
                parent[theirs] = mine
                waiting[mine] += waiting[theirs]
                searching -= 1
        head += 1
        waiting[mine] -= 1
        if not waiting[mine] and searching > 1:
            fresh[mine] = _new_piece(components)
            searching -= 1
    return tail


def piece_labels(buckets: Buckets, components: Components) -> Int32s:
    """Each piece's label, numbered as a clustering from scratch would be, and then one spare entry."""
    used = components.used[0]
    lost = np.zeros(used + 1, np.bool_)
    _find_tops(buckets, components, lost)
    roots = np.flatnonzero(components.tops[:used] != NONE)
    tops: Floats = buckets.points[:, buckets.places[components.tops[roots]]]
    labels = np.zeros(used + 1, np.int32)
    labels[roots] = cluster_numbers(tops)
    return labels[components.parent[: used + 1]]


@lean_kernel
def _find_tops(buckets: Buckets, components: Components, lost: Bools) -> None:
    """Point every piece at its root, and find the lost tops in one pass. `lost[0]` stands for NONE."""
    parent, tops, any_lost = components.parent, components.tops, False
    for piece in range(components.used[0]):
        parent[piece] = find_root(parent, piece)
        lost[piece + 1] = tops[parent[piece]] == _LOST
    for piece in range(components.used[0]):
        if lost[piece + 1]:
            tops[piece], any_lost = NONE, True
    for slot in range(len(components.pieces) if any_lost else 0):
        if lost[components.pieces[slot] + 1]:
            _offer_top(buckets, tops, int(parent[components.pieces[slot]]), slot)
