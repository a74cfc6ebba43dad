"""The offline phase: which rows form a cluster. A grouping names one member of each row's cluster, or NONE."""

from typing import NamedTuple

import numpy as np

from dense.clustering.space import find_root
from dense.core.arrays import Bools, Floats, Ints
from dense.core.compiled import kernel, lean_kernel
from dense.online.rows import MICRO, NONE, REACH, STEPS, Records, bucket, find_cell, plane_key, squared_distance

# Groups stay apart if their contact is under a share of the narrower one's girth. Light groups are given the benefit of
# the doubt, since chance thins their contact as it does any small count.
NECK, NECK_DOUBT, LEAST_NECK, MOST_NECK = 0.6, 0.9, 0.25, 0.45
LONE_GIRTH = 0.36  # as a share of a micro-cluster's contact with itself. So two equal ones join up to 2 eps apart


class Pairs(NamedTuple):
    """Neighbouring rows, each pair once."""

    first: Ints
    second: Ints
    closeness: Floats  # falls from 1 at one place to 0 at REACH


@lean_kernel
def list_near_pairs(
    rows: Records, centres: Floats, heads: Ints, eps: float, first: Ints, second: Ints, closeness: Floats
) -> int:
    """Count the pairs of micro-clusters within REACH, and write as many as fit."""
    limit, found = (REACH * eps) ** 2, 0
    for row in range(len(rows)):
        if rows[row]["kind"] != MICRO:
            continue
        for place in range(4, 9):  # its own square, and the four neighbours that come after it
            key = rows[row]["key"] + plane_key(place // 3 - 1, place % 3 - 1)
            other = heads[MICRO, bucket(heads, key)]
            while other != NONE:
                if rows[other]["key"] == key and (place > 4 or other > row):
                    apart = squared_distance(centres, row, centres, other)
                    if found < len(first):
                        first[found], second[found], closeness[found] = row, other, (1 - apart / limit) ** 2
                    found += apart / limit < 1
                other = rows[other]["next"]
    return found


@lean_kernel
def list_facing_pairs(
    rows: Records, heads: Ints, width: int, least: float, first: Ints, second: Ints, closeness: Floats
) -> int:
    """Count the pairs of cells that share a face and both weigh `least`, and write as many as fit."""
    found = 0
    for row in range(len(rows)):
        for axis in range(width if rows[row]["weight"] >= least else 0):
            other = find_cell(rows, heads, rows[row]["key"] + STEPS[axis])
            if other != NONE and rows[other]["weight"] >= least:
                if found < len(first):
                    first[found], second[found], closeness[found] = row, other, 1.0
                found += 1
    return found


@kernel
def connect(core: Bools, first: Ints, second: Ints, closeness: Floats) -> Ints:
    """DBSCAN on rows: neighbouring cores share a cluster. Others join their closest core, the first on a tie."""
    count = len(core)
    parent, anchor, closest = np.arange(count, dtype=np.int32), np.full(count, NONE), np.zeros(count)
    for pair in range(len(first)):
        row, other = first[pair], second[pair]
        if core[row] and core[other]:
            parent[find_root(parent, row)] = find_root(parent, other)
        elif core[row] or core[other]:
            if core[row]:
                row, other = other, row
            if closeness[pair] > closest[row] or (closeness[pair] == closest[row] and other < anchor[row]):
                anchor[row], closest[row] = other, closeness[pair]
    for row in range(count):
        if core[row] or anchor[row] != NONE:
            anchor[row] = find_root(parent, row if core[row] else anchor[row])
    return anchor


@kernel
def density(weight: Floats, first: Ints, second: Ints, closeness: Floats) -> Floats:
    """Each row's weight, plus its neighbours' in proportion to their closeness."""
    around = weight.copy()
    for pair in range(len(first)):
        around[first[pair]] += closeness[pair] * weight[second[pair]]
        around[second[pair]] += closeness[pair] * weight[first[pair]]
    return around


@kernel
def list_contacts(
    core: Bools, weight: Floats, around: Floats, first: Ints, second: Ints, closeness: Floats
) -> tuple[Ints, Ints, Floats]:
    """Each core's neighbouring cores, and the weight that it shares with each. Row r has `starts[r]:starts[r + 1]`."""
    starts = np.full(len(core) + 2, 0)
    for pair in range(len(first)):
        both = core[first[pair]] & core[second[pair]]
        starts[first[pair] + 2] += both
        starts[second[pair] + 2] += both
    for row in range(len(core)):
        starts[row + 2] += starts[row + 1]
    others, shared = np.full(starts[-1], NONE), np.zeros(starts[-1])
    for pair in range(len(first)):
        row, other = first[pair], second[pair]
        if core[row] and core[other]:
            here, there = starts[row + 1], starts[other + 1]
            others[here], others[there] = other, row
            shared[here] = closeness[pair] * weight[row] * weight[other] / np.sqrt(around[row] * around[other])
            shared[there] = shared[here]
            starts[row + 1], starts[other + 1] = here + 1, there + 1
    return starts, others, shared


@kernel
def agglomerate(core: Bools, weight: Floats, around: Floats, starts: Ints, others: Ints, shared: Floats) -> Ints:
    """Grow clusters from the cores, lightest first, but never through a neck.

    The contact of two groups is all the weight that their members share, and a group's girth is the greatest contact
    that formed it. A group joins the neighbour with the greatest contact, among those where that is no neck. So a thin
    curve stays whole, while an equally thin trail of noise does not join two broad shapes.
    """
    count = len(core)
    group, next_member, last_member = np.full(count, NONE), np.full(count, NONE), np.arange(count)
    mass, girth, contact = weight.copy(), np.zeros(count), np.zeros(count)
    touched, queue = np.full(count, NONE), np.full(count, NONE)
    queued, limit = 0, np.inf
    for row in range(count):
        girth[row] = LONE_GIRTH * weight[row] ** 2 / around[row]
        if core[row]:
            group[row] = queue[queued] = row
            queued, limit = queued + 1, min(limit, weight[row])
    while queued:
        limit *= 1.5
        left = 0
        for place in range(queued):
            own = queue[place]
            if mass[own] > limit:
                queue[left], left = own, left + 1
                continue
            member, neighbours = own, 0
            while member != NONE:
                for link in range(starts[member], starts[member + 1]):
                    other = group[others[link]]
                    touched[neighbours] = other
                    neighbours += contact[other] == 0
                    contact[other] += shared[link]
                member = next_member[member]
            best, greatest = NONE, 0.0
            for other in touched[:neighbours]:
                narrower = min(girth[own], girth[other])
                neck = min(max(NECK - NECK_DOUBT / np.sqrt(narrower), LEAST_NECK), MOST_NECK) * narrower
                if other != own and contact[other] > greatest and contact[other] >= neck:
                    best, greatest = other, contact[other]
                contact[other] = 0
            if best == NONE:
                continue
            member = own
            while member != NONE:
                group[member], member = best, next_member[member]
            next_member[last_member[best]], last_member[best] = own, last_member[own]
            mass[best] += mass[own]
            girth[best] = max(greatest, girth[best], girth[own])
        queued = left
    return group
