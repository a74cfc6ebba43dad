"""Numbers for clusters that stay with them as they move, merge and split."""

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import kernel
from dense.online.rows import NONE, Records

_HELD, _FORMER, _NEW = 0, 1, 2  # the grounds for a claim, strongest first


def name_groups(group: Ints, rows: Records, unused: int) -> tuple[Ints, int]:
    """Each row's label, and the next label that was never given.

    A label goes to the group in which most weight holds it. A group left without takes back a label that its rows
    held before, if that is free. The rest get new labels, oldest first.
    """
    claimant, label, grounds, strength = _claims(group, rows)
    return _grant(group, claimant, label, np.lexsort((-strength, grounds)), unused)


@kernel
def _claims(group: Ints, rows: Records) -> tuple[Ints, Ints, Ints, Floats]:
    room = 3 * len(rows)
    claimant, label, grounds = np.full(room, NONE), np.full(room, NONE), np.full(room, NONE)
    latest, earlier, strength = np.full(room, NONE), np.full(room, NONE), np.zeros(room)
    count = 0
    for row in range(len(rows)):
        for ground in range(3 if group[row] != NONE else 0):
            wanted = rows[row]["label"] if ground == _HELD else rows[row]["former"] if ground == _FORMER else NONE
            if wanted == NONE and ground != _NEW:
                continue
            chain = 3 * group[row] + ground
            claim = latest[chain]
            while claim != NONE and label[claim] != wanted:
                claim = earlier[claim]
            if claim == NONE:
                claim, count = count, count + 1
                claimant[claim], label[claim], grounds[claim] = group[row], wanted, ground
                earlier[claim], latest[chain] = latest[chain], claim
            if ground == _NEW:
                strength[claim] = max(strength[claim], 1 / rows[row]["youth"])
            else:
                strength[claim] += rows[row]["weight"]
    return claimant[:count], label[:count], grounds[:count], strength[:count]


@kernel
def _grant(group: Ints, claimant: Ints, label: Ints, order: Ints, unused: int) -> tuple[Ints, int]:
    names, labels, taken = np.full(len(group), NONE), np.full(len(group), NONE), {unused}
    for claim in order:
        if names[claimant[claim]] != NONE or label[claim] in taken:
            continue
        if label[claim] == NONE:
            names[claimant[claim]], unused = unused, unused + 1
        else:
            names[claimant[claim]] = label[claim]
            taken.add(label[claim])
    for row in range(len(group)):
        if group[row] != NONE:
            labels[row] = names[group[row]]
    return labels, unused


@kernel
def remember(rows: Records, labels: Ints) -> None:
    """Write the labels into the rows. A row that is noise for now keeps the one it had."""
    for row in range(len(rows)):
        if labels[row] != NONE and labels[row] != rows[row]["label"]:
            rows[row]["former"], rows[row]["label"] = rows[row]["label"], labels[row]
