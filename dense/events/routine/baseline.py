"""Scoring each place against its routine.

Every step treats a place by itself, so it does not matter which region holds it, or beside which others.
"""

import math

import numpy as np

from dense.core.arrays import Floats, Ints, find
from dense.core.compiled import inlined_part, lean_kernel
from dense.events.grid import BLOCK, SphereGrid, excess_score
from dense.events.routine import learning
from dense.events.routine.cell_counts import BlockScores, CellCounts, owned
from dense.events.routine.fleet import FADE, RoutineWeights
from dense.events.routine.learning import ALONE, BASELINE, FIGURES, SCORE, SEEN, USUAL, dispersion, recent_kept
from dense.events.routine.places import BUSIEST, LAST_ALONE, LAST_SCORE, RECENT, Memory, Places
from dense.events.routine.surges import CandidateBlocks
from dense.events.settings import Tracking
from dense.regions.exchange import Region

_SLACK = 0.3  # of the admission level: added to what is expected, for the small counts that were never remembered
_STANDS_OUT = 1.5  # times the count three hours earlier and later, for a daily peak
_FLATTENED = 8  # the slots show a peak of a quarter of an hour so many times too low
_RECENT_SHARE = 0.5  # of the last few hours' excess, which is expected to go on
_REPEATED = 0.93 / math.sqrt(2)  # two periods in a row count for a little less than two independent ones
_FORGOTTEN = 3  # a place is dropped when its busiest count has faded to the admission level over this


def score_blocks(
    region: Region, places: Places, counts: CellCounts, settings: Tracking, weights: RoutineWeights
) -> tuple[Places, BlockScores, CandidateBlocks]:
    """Score this region's occupied blocks and learn from them. Returns the places, scores and surge candidates."""
    grid, least = settings.grid, weights.admission
    devices = grid.sums(counts.cell, counts.devices, at=counts.cell, steps=BLOCK)
    places = _age(places, weights)
    if weights.remember and len(new := _new_places(region, grid, places, counts.cell[devices >= least])):
        places.admit(new[grid.sums(counts.cell, counts.devices, at=new, steps=BLOCK) >= least])
    now = np.zeros((FIGURES, len(places)), np.float32)
    seen = grid.sums(counts.cell, counts.devices, at=places.cell, steps=BLOCK)
    consecutive, kept = weights.elapsed_us <= settings.period_us, recent_kept(weights.elapsed_us - settings.period_us)
    _recall(places.table, places.column, seen, weights.read, now)
    slots = weights.nearby.sum(axis=0).nonzero()[0]
    _score(places.table, now, weights.nearby, slots, weights.cover, kept, least, consecutive)

    mine = owned(region, grid, counts.cell)
    cells, devices = counts.cell[mine], devices[mine]
    expected, tolerated, score, previous = np.zeros((4, len(cells)))
    blocks = BlockScores(cells, devices, expected, tolerated, score)
    _look_up(places.table, now, places.cell, places.column, least, blocks.arrays, previous)
    (rows,) = ((score >= weights.min_score) & (devices >= settings.min_points)).nonzero()
    candidates = CandidateBlocks(cells[rows], score[rows], previous[rows] * consecutive)
    if weights.remember:
        learning.learn(places.table, now, kept, settings, weights)
    return places, blocks, candidates


def _new_places(region: Region, grid: SphereGrid, places: Places, busy: Ints) -> Ints:
    """This region's unknown blocks at or beside busy cells. One about an empty cell may be busy too."""
    beside = grid.dilate(busy)
    beside = beside[find(places.cell, beside) < 0]
    return beside[owned(region, grid, beside)]


def _age(places: Places, weights: RoutineWeights) -> Places:
    if weights.forget:
        return Places()
    if weights.fade:
        places.memory[: BUSIEST + 1] *= np.float32(FADE)
    if weights.prune:
        return places.pick(places.memory[BUSIEST, places.column] * _FORGOTTEN >= weights.admission)
    return places


@inlined_part
def _highest(table: Memory, place: int, usual: float, nearby: Floats, slots: Ints) -> float:
    """The highest count that is no surprise, since hourly slots blur the routine.

    It may be that of an hour earlier or later, as when a depot fills suddenly. And where a short daily peak, such as a
    shift change, stands out of the hours on both sides, the place may hold as many as on its busiest ordinary day.
    """
    earlier = later = before = after = 0.0
    for slot in slots:
        held = table[slot, place]
        earlier, later = earlier + held * nearby[0, slot], later + held * nearby[1, slot]
        before, after = before + held * nearby[2, slot], after + held * nearby[3, slot]
    highest = max(usual, earlier, later)
    peak = highest - _STANDS_OUT * max(before, after)
    busiest: float = table[BUSIEST, place]
    return max(highest, min(highest + _FLATTENED * peak, busiest - math.sqrt(busiest)))


@inlined_part
def _allowance(recent_excess: float, least: int) -> float:
    return max(recent_excess, 0.0) * _RECENT_SHARE + _SLACK * least


@lean_kernel
def _recall(table: Memory, column: Ints, seen: Ints, read: Floats, now: Memory) -> None:
    """Note each place's count, which is given in order of cell, and its usual count."""
    for row, place in enumerate(column):
        now[SEEN, place] = seen[row]
    for slot in range(len(read)):
        weight = np.float32(read[slot])
        for place in range(now.shape[1] if weight else 0):
            now[USUAL, place] += table[slot, place] * weight


@lean_kernel
def _score(
    table: Memory, now: Memory, nearby: Floats, slots: Ints, cover: float, kept: float, least: int, consecutive: bool
) -> None:
    """Score each place for this period alone, and with the support of the one before.

    Missing devices do not lower its baseline, since they may all be missing from one area.
    """
    for place in range(now.shape[1]):  # this vectorises, and few places need more
        now[BASELINE, place] = now[USUAL, place] * cover + _allowance(table[RECENT, place] * kept, least)
    for place in range(now.shape[1]):
        if now[SEEN, place] < now[BASELINE, place]:
            continue
        seen, usual = float(now[SEEN, place]), now[USUAL, place] * cover
        allowance = _allowance(table[RECENT, place] * kept, least)
        if seen > usual + allowance:
            usual = _highest(table, place, usual, nearby, slots)
        now[BASELINE, place] = baseline = usual + allowance
        if seen > baseline and seen >= least:
            now[ALONE, place] = alone = excess_score(seen, baseline) / math.sqrt(dispersion(table, place))
            support = min(table[LAST_ALONE, place], alone) * consecutive
            now[SCORE, place] = max(alone, (alone + support) * _REPEATED)


@lean_kernel
def _look_up(
    table: Memory, now: Memory, known: Ints, column: Ints, least: int, blocks: BlockScores, previous: Floats
) -> None:
    """Fill in each block's scores from its place among the `known` cells, and its score a period ago."""
    row = 0
    for at, cell in enumerate(blocks.cell):
        blocks.tolerated[at] = _SLACK * least
        if 2 * blocks.devices[at] >= least:
            while row < len(known) and known[row] < cell:
                row += 1
            if row < len(known) and known[row] == cell:
                place = column[row]
                blocks.expected[at], previous[at] = now[USUAL, place], table[LAST_SCORE, place]
                blocks.tolerated[at] = now[BASELINE, place] * math.sqrt(dispersion(table, place))
                blocks.score[at] = np.rint(now[SCORE, place] * 1000.0) / 1000
