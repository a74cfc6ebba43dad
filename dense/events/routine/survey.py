"""The first half of a period's step: what each cell should hold, and where the surges are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dense.core.arrays import Ints
from dense.events.grid import SURROUNDINGS, SphereGrid
from dense.events.routine import cell_counts
from dense.events.routine.baseline import judge
from dense.events.routine.cell_counts import Devices, Verdicts
from dense.events.routine.contrast import CRUSH_SCORE, against_surroundings, crushes
from dense.events.routine.fleet import DAY_US, RoutineWeights, look_ahead
from dense.events.routine.places import Places
from dense.events.routine.surges import CandidateBlocks, Surges, find_surges, highest_neighbours
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState
from dense.events.tracking.tracker import footprints
from dense.regions.exchange import COORDINATOR, Region, Stage


@dataclass(frozen=True, eq=False)
class Survey:
    local: RegionRoutine
    shared: TrackingState
    threshold: float | None  # of the score; None if cells were judged by their surroundings, not their routine
    verdicts: Verdicts  # on this region's occupied cells
    cells: Ints  # each device's row among them
    surge: Ints  # each device's, or -1
    surges: Surges  # all of them, on the coordinator


def move_places(region: Region, grid: SphereGrid, places: Places) -> Stage[Places]:
    """Send each place to the region that now owns it."""
    lat, lon = grid.centres(places.cell)
    owners = region.plan.owner(lat=lat, lon=lon)
    leaving = {other: places.pick(owners == other) for other in np.unique(owners).tolist() if other != region.index}
    arriving = yield from region.exchange(leaving)
    return Places.join([places.pick(owners == region.index), *arriving.values()]) if leaving or arriving else places


def survey_surroundings(
    region: Region, settings: Tracking, local: RegionRoutine, shared: TrackingState, devices: Devices
) -> Stage[Survey]:
    """Two rounds, for when there is to be no routine."""
    counts, cells = cell_counts.count(settings.grid, devices)
    asked = yield from region.exchange(cell_counts.halos(region, settings.grid, counts, SURROUNDINGS))
    near = cell_counts.total(list(asked.values()))
    verdicts = against_surroundings(region, near, settings)
    answers = yield from region.exchange(cell_counts.replies(verdicts, asked))
    verdicts = cell_counts.align(cell_counts.collate(answers.values()), counts.cell)
    return Survey(local, shared, None, verdicts, cells, np.full(len(cells), -1), Surges.none())


def survey_routine(
    region: Region, settings: Tracking, local: RegionRoutine, shared: TrackingState, devices: Devices, end_us: int
) -> Stage[Survey]:
    """Four rounds: counts to their cells' owners, the outlook to all, verdicts back, and the surges to all.

    Until the routine is known, crushes stand in for surges. They take a fifth round if they need a finer grid.
    """
    grid = settings.grid
    counts, cells = cell_counts.count(grid, devices)
    sizes = int(counts.devices.sum()), len(local.places)
    asked, all_sizes = yield from _exchange_and_gather(
        region, cell_counts.halos(region, grid, counts, SURROUNDINGS), sizes
    )
    proposed = None
    if region.coordinates:
        online, places = map(sum, zip(*all_sizes, strict=True))
        shared, proposed = _outlook(settings, shared, end_us, online=online, places=places, partial=region.partial)
    outlook: RoutineWeights = yield from region.broadcast(proposed)

    near = cell_counts.total(list(asked.values()))
    remembered, verdicts, warm = judge(region, local.places, near, settings, outlook)
    packed, surge_counts, surge_cells = warm.take(slice(0)), counts, cells
    if not outlook.known:
        verdicts = against_surroundings(region, near, settings)
        if settings.crush_grid != grid:
            surge_counts, surge_cells = cell_counts.count(settings.crush_grid, devices)
            finer = yield from region.exchange(
                cell_counts.halos(region, settings.crush_grid, surge_counts, SURROUNDINGS)
            )
            near = cell_counts.total(list(finer.values()))
        packed = crushes(region, near, settings)
    answers, reports = yield from _exchange_and_gather(region, cell_counts.replies(verdicts, asked), (warm, packed))
    found: dict[int, Surges] = {}
    if region.coordinates:
        warm, packed = (cell_counts.collate(parts) for parts in zip(*reports, strict=True))
        shared, everywhere = _surges(settings, shared, outlook, warm, packed)
        found = _by_region(region, grid if outlook.known else settings.crush_grid, everywhere)
    surges = (yield from region.scatter(found)) or Surges.none()
    verdicts = cell_counts.align(cell_counts.collate(answers.values()), counts.cell)
    threshold = outlook.threshold if outlook.known else None
    return Survey(
        RegionRoutine(remembered), shared, threshold, verdicts, cells, surges.of(surge_counts.cell)[surge_cells], surges
    )


def _by_region(region: Region, grid: SphereGrid, surges: Surges) -> dict[int, Surges]:
    """The coordinator keeps them all. Each other region needs only the cells that its devices may be in."""
    if region.count == 1 or not len(surges.cell):
        return {region.index: surges}
    lat, lon = grid.centres(surges.cell)
    near = region.border(lat=lat, lon=lon, reach_m=grid.reach_m(0))
    theirs = {other: Surges(surges.cell[rows], surges.surge[rows], surges.score[:0]) for other, rows in near.items()}
    return theirs | {region.index: surges}


def _exchange_and_gather(
    region: Region, parcels: Mapping[int, Any], report: object
) -> Stage[tuple[dict[int, Any], list[Any]]]:
    """`Region.exchange` and `Region.gather` in one round."""
    both = {to: (parcels.get(to), report if to == COORDINATOR else None) for to in {*parcels, COORDINATOR}}
    received = yield from region.exchange(both)
    exchanged = {sender: parcel for sender, (parcel, _) in received.items() if parcel is not None}
    return exchanged, [gathered for _, gathered in received.values() if gathered is not None]


def _outlook(
    settings: Tracking, shared: TrackingState, end_us: int, *, online: int, places: int, partial: bool
) -> tuple[TrackingState, RoutineWeights]:
    fleet, outlook = look_ahead(shared.fleet, settings, end_us=end_us, online=online, places=places, partial=partial)
    threshold, warm = shared.calibration.levels(settings.sensitivity)
    return replace(shared, fleet=fleet), replace(outlook, threshold=threshold, warm=warm if outlook.settled else np.inf)


def _surges(
    settings: Tracking, shared: TrackingState, outlook: RoutineWeights, warm: CandidateBlocks, packed: CandidateBlocks
) -> tuple[TrackingState, Surges]:
    grid = settings.grid
    peak = highest_neighbours(grid, warm)
    if outlook.settled and outlook.teach.any():
        peaks = warm.take(peak == np.arange(len(warm)))
        days = min(settings.period_us / DAY_US, 1)
        shared = replace(
            shared, calibration=shared.calibration.after(previous=peaks.previous, score=peaks.score, days=days)
        )
    going_on = footprints(shared.open.take(shared.open.surge & (shared.open.due_us >= outlook.end_us)), settings)
    if outlook.known:
        return shared, find_surges(grid, warm, peak, outlook.threshold, going_on)
    grid = settings.crush_grid
    return shared, find_surges(grid, packed, highest_neighbours(grid, packed), CRUSH_SCORE, going_on)
