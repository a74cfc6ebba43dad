"""The first half of a period's step: what each cell should hold, and where the surges are."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dense.core.arrays import Ints
from dense.core.units import DAY_US
from dense.events.grid import BLOCK, SURROUNDINGS, SphereGrid, excess_score
from dense.events.routine import cell_counts
from dense.events.routine.baseline import score_blocks
from dense.events.routine.cell_counts import BlockScores, CellCounts, RegionDevices, owned
from dense.events.routine.fleet import RoutineWeights, advance_fleet
from dense.events.routine.places import Places
from dense.events.routine.surges import SUSTAINED, CandidateBlocks, Surges, find_surges, highest_neighbours
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState
from dense.events.tracking.open_events import ongoing_surges
from dense.regions.exchange import Region, Stage

_CRUSH_SCORE = 8.0
_CRUSH_RATIO = 2.5
_CROWD_CELLS = 18  # a quarter of a block's surroundings
_LEAST = 0.05  # of min_points: what an empty place is taken to hold, so that its score is finite
_BLOCKS_AROUND = (2 * SURROUNDINGS + 1) ** 2 / (2 * BLOCK + 1) ** 2


@dataclass(eq=False)
class RegionScores:
    """The scores and surges of a region's cells, and the state after learning from them."""

    local: RegionRoutine
    shared: TrackingState
    threshold: float | None  # of the score; None if cells were scored against their surroundings, not their routine
    blocks: BlockScores  # of this region's occupied cells
    cells: Ints  # each device's row among them
    surge: Ints  # each device's, or -1
    surges: Surges  # all of them, on the coordinator
    weights: RoutineWeights | None = None  # if there is a routine


def move_places(region: Region, grid: SphereGrid, places: Places) -> Stage[Places]:
    """Send each place to the region that now owns it."""
    lat, lon = grid.centres(places.cell)
    owners = region.plan.owner(lat=lat, lon=lon)
    leaving = {other: places.pick(owners == other) for other in np.unique(owners).tolist() if other != region.index}
    arriving = yield from region.exchange(leaving)
    return Places.join([places.pick(owners == region.index), *arriving.values()]) if leaving or arriving else places


def score_by_surroundings(
    region: Region, settings: Tracking, local: RegionRoutine, shared: TrackingState, devices: RegionDevices
) -> Stage[RegionScores]:
    """Score each cell against its surroundings, in two rounds, for when there is to be no routine."""
    counts, cells = cell_counts.count(settings.grid, devices)
    asked = yield from region.exchange(cell_counts.halos(region, settings.grid, counts, SURROUNDINGS))
    near = cell_counts.total(list(asked.values()))
    blocks = _against_surroundings(region, near, settings)
    answers = yield from region.exchange(cell_counts.replies(blocks, asked))
    blocks = cell_counts.align(cell_counts.merge_by_cell(answers.values()), counts.cell)
    return RegionScores(local, shared, None, blocks, cells, np.full(len(cells), -1), Surges.none())


def score_by_routine(
    region: Region, settings: Tracking, local: RegionRoutine, shared: TrackingState, devices: RegionDevices, end_us: int
) -> Stage[RegionScores]:
    """Score each cell against its routine, and find the surges.

    The rounds take counts to their cells' owners, weights to all, scores back, and surges to all. Until the routine is
    known, crushes stand in for surges. They take a fifth round if they need a finer grid.
    """
    grid = settings.grid
    counts, cells = cell_counts.count(grid, devices)
    sizes = len(cells) - int(np.count_nonzero(devices.ignored)), len(local.places)
    halos = cell_counts.halos(region, grid, counts, SURROUNDINGS)
    asked, all_sizes = yield from cell_counts.exchange_and_gather(region, halos, sizes)
    proposed = None
    if region.coordinates:
        online, places = map(sum, zip(*all_sizes, strict=True))
        levels = shared.calibration.levels(settings.sensitivity)
        fleet, proposed = advance_fleet(
            shared.fleet, settings, levels, end_us=end_us, online=online, places=places, partial=region.partial
        )
        shared = TrackingState(shared.open, fleet, shared.calibration, shared.arrivals)
    weights: RoutineWeights = yield from region.broadcast(proposed)

    near = cell_counts.total(list(asked.values()))
    remembered, blocks, candidates = score_blocks(region, local.places, near, settings, weights)
    crushes, surge_counts, surge_cells = candidates.take(slice(0)), counts, cells
    if not weights.known:
        blocks = _against_surroundings(region, near, settings)
        if settings.crush_grid != grid:
            surge_counts, surge_cells = cell_counts.count(settings.crush_grid, devices)
            halos = cell_counts.halos(region, settings.crush_grid, surge_counts, SURROUNDINGS)
            finer = yield from region.exchange(halos)
            near = cell_counts.total(list(finer.values()))
        crushes = _find_crushes(region, near, settings)
    replies = cell_counts.replies(blocks, asked)
    answers, reports = yield from cell_counts.exchange_and_gather(region, replies, (candidates, crushes))
    found: dict[int, Surges] = {}
    if region.coordinates:
        candidates, crushes = (cell_counts.merge_by_cell(parts) for parts in zip(*reports, strict=True))
        shared, everywhere = _surges(settings, shared, weights, candidates, crushes)
        found = _by_region(region, grid if weights.known else settings.crush_grid, everywhere)
    surges = (yield from region.scatter(found)) or Surges.none()
    blocks = cell_counts.align(cell_counts.merge_by_cell(answers.values()), counts.cell)
    threshold = weights.threshold if weights.known else None
    surge = surges.of(surge_counts.cell)[surge_cells]
    return RegionScores(
        RegionRoutine(remembered, local.diary), shared, threshold, blocks, cells, surge, surges, weights
    )


def _by_region(region: Region, grid: SphereGrid, surges: Surges) -> dict[int, Surges]:
    """The surges to send each region: all for the coordinator, and for the others the cells near their devices."""
    if region.count == 1 or not len(surges.cell):
        return {region.index: surges}
    lat, lon = grid.centres(surges.cell)
    near = region.border(lat=lat, lon=lon, reach_m=grid.reach_m(0))
    theirs = {other: Surges(surges.cell[rows], surges.surge[rows], surges.score[:0]) for other, rows in near.items()}
    return theirs | {region.index: surges}


def _surges(
    settings: Tracking,
    shared: TrackingState,
    weights: RoutineWeights,
    candidates: CandidateBlocks,
    crushes: CandidateBlocks,
) -> tuple[TrackingState, Surges]:
    grid = settings.grid
    peak = highest_neighbours(grid, candidates)
    if weights.settled and np.count_nonzero(weights.learn_hours):
        calibration = shared.calibration.after(candidates, peak, min(settings.period_us / DAY_US, 1))
        shared = TrackingState(shared.open, shared.fleet, calibration, shared.arrivals)
    ongoing = partial(ongoing_surges, shared.open, settings, weights.end_us)
    if weights.known:
        return shared, find_surges(grid, candidates, peak, weights.threshold, ongoing)
    grid = settings.crush_grid
    return shared, find_surges(grid, crushes, highest_neighbours(grid, crushes), _CRUSH_SCORE, ongoing)


def _against_surroundings(region: Region, counts: CellCounts, settings: Tracking) -> BlockScores:
    """Score this region's blocks that hold part of a cluster against the unclustered devices around them."""
    grid, cells = settings.grid, counts.cell[counts.devices > counts.noise]
    cells = cells[owned(region, grid, cells)]
    devices = grid.sums(counts.cell, counts.devices, at=cells, steps=BLOCK)
    noise = np.flatnonzero(counts.noise)
    around = grid.sums(counts.cell[noise], counts.noise[noise], at=cells, steps=SURROUNDINGS)
    expected = np.maximum(around / _BLOCKS_AROUND, _LEAST * settings.min_points)
    return BlockScores(cells, devices, expected, expected, excess_score(devices, expected))


def _find_crushes(region: Region, counts: CellCounts, settings: Tracking) -> CandidateBlocks:
    """Find the crushes: blocks whose devices stand in far fuller cells than those of a crowd around them.

    Empty cells do not count, or a crowd's edge, or a queue along a street, would pass for one. `counts` are on the
    crush grid.
    """
    grid, clustered = settings.crush_grid, counts.take(counts.devices > counts.noise)
    members, cells = clustered.devices - clustered.noise, clustered.cell[owned(region, grid, clustered.cell)]
    inside = grid.sums(clustered.cell, members, at=cells, steps=BLOCK)
    cells, inside = cells[inside >= settings.least_crush], inside[inside >= settings.least_crush]

    def sums(values: Ints, steps: int) -> Ints:
        return grid.sums(clustered.cell, values, at=cells, steps=steps)

    occupied = sums(np.ones_like(members), SURROUNDINGS) - sums(np.ones_like(members), BLOCK)
    fullness_around = (sums(members, SURROUNDINGS) - inside) / np.maximum(occupied, 1)
    ratio = sums(members * members, BLOCK) / inside / np.maximum(fullness_around, 1)
    score = excess_score(inside, inside / ratio)
    crushed = (ratio >= _CRUSH_RATIO) & (occupied >= _CROWD_CELLS) & (score >= SUSTAINED * _CRUSH_SCORE)
    return CandidateBlocks(cells, score, np.zeros(len(cells))).take(crushed)
