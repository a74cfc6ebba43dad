"""One period's step from clusters to events, as a stage that every region runs.

    count by cell → score each cell → join surges → the same for arrivals → summarise pieces → track → tell each device

A replay, a lone node and a cluster all run this, and get the same periods bit for bit, whatever the plan, the order of
the rows or the devices' keys. It takes ten rounds, or four with no routine. A new plan adds two, and the search for
crushes may add one while the routine is being learnt.
"""

import functools
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Bools, Ints, group_sums, spread
from dense.core.compiled import lean_kernel
from dense.core.fixes import Arrivals, Fixes
from dense.core.sphere import directions
from dense.events import arriving
from dense.events.published import NO_EVENT, Clusters, Kind, Pattern, Period, Sightings
from dense.events.routine.arrivals import ArrivalSurges, move_diary, score_arrivals
from dense.events.routine.cell_counts import BlockScores, RegionDevices
from dense.events.scoring import RegionScores, move_places, score_by_routine, score_by_surroundings
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState
from dense.events.tracking.gatherings import gatherings
from dense.events.tracking.grouping import group
from dense.events.tracking.links import match
from dense.events.tracking.membership import NO_MEMBERSHIP, next_membership, tags_in
from dense.events.tracking.open_events import ongoing_surges
from dense.events.tracking.pieces import IGNORED, ONE_DEVICE, Members, Pieces, RegionSummary, summarise
from dense.events.tracking.tracker import track
from dense.regions.exchange import COORDINATOR, Region, Stage

__all__ = ["NO_MEMBERSHIP", "FollowResult", "follow", "learn"]

Kinds = NDArray[np.int8]

_UNUSUAL, _ROUTINE, _TRAVELLED = map(np.int8, (Kind.UNUSUAL, Kind.ROUTINE, Pattern.TRAVELLED))
_NO_EVENT, _NO_KIND = np.array([NO_EVENT]), np.array([Kind.UNKNOWN], np.int8)  # a last row, which -1 picks


@dataclass(frozen=True, eq=False)
class FollowResult:
    """A region's state after a period, and the events of its own devices."""

    local: RegionRoutine
    shared: TrackingState
    membership: Ints  # for each own device, to be passed with it next period
    events: Ints  # each own device's event, or NO_EVENT; a surge's members belong to the surge
    kinds: Kinds  # of those events
    period: Period | None  # on the coordinator
    arrived: Arrivals  # where the devices that are in an event of arrivals came to it

    def among(self, rows: Bools) -> "FollowResult":
        """The same for more devices, of which those followed are `rows`. The others are in no event."""
        return replace(
            self,
            membership=spread(self.membership, rows, NO_MEMBERSHIP),
            events=spread(self.events, rows, NO_EVENT),
            kinds=spread(self.kinds, rows, Kind.UNKNOWN),
            arrived=replace(self.arrived, row=np.flatnonzero(rows)[self.arrived.row]),
        )


class _Report(NamedTuple):
    """What a region tells the coordinator. It travels as a plain tuple."""

    standing: RegionSummary
    arriving: RegionSummary | None  # None if there is no surge of arrivals
    left_out: tuple[int, int]  # as `follow` takes it
    only_points: bool


def follow(
    region: Region,
    settings: Tracking,
    local: RegionRoutine,
    shared: TrackingState,
    *,
    end_us: int,
    present: Fixes,
    labels: Ints,
    membership: Ints,
    arrivals: Arrivals | None = None,
    left_out: tuple[int, int] = (0, 0),
) -> Stage[FollowResult]:
    """Turn a period's clusters into events.

    `present` are this region's own devices. `labels` are their clusters, numbered from 0 across all regions, or -1.
    `membership` is what the last period returned for them, in whichever region, or NO_MEMBERSHIP. A period in which
    nobody is present may be skipped. `left_out` counts the devices that are present besides, with fixes too inaccurate
    to use, and those among them whose fix is new. `arrivals` are those of the last `settings.arrivals_us`.
    """
    devices, arrivals = _devices(settings, present, labels), _outside_zones(settings, arrivals or Arrivals.none())
    scored, arrival_surges = yield from _score(region, settings, local, shared, devices, arrivals, end_us)

    period_number = end_us // settings.period_us
    tags = tags_in(membership, period_number)
    members = _members(scored, devices, tags)
    summary, piece = summarise(present, members, end_us)
    arrived, their_summary, their_piece = Arrivals.none(), None, piece[:0]
    if len(arrival_surges.surges.score):
        arrived, their_members = arriving.members(settings, arrival_surges, arrivals, scored.surge < 0, labels, tags)
        their_summary, their_piece = summarise(arrived.placing(present), their_members, end_us)
    only_points = bool(np.count_nonzero(present.points) == len(present))
    received = yield from region.exchange({COORDINATOR: (summary, their_summary, left_out, only_points)})
    period = None
    answers: dict[int, tuple[Ints, Kinds]] = {}
    if region.coordinates:
        reports = {sender: _Report(*report) for sender, report in received.items()}
        shared, period, answers = _publish(
            settings, scored, arrival_surges, reports, end_us=end_us, partial=region.partial
        )
    piece_events, piece_kinds = (yield from region.exchange(answers))[COORDINATOR]

    events, kinds = np.full(len(present), NO_EVENT), np.zeros(len(present), np.int8)
    events[members.row], kinds[members.row] = piece_events[piece], piece_kinds[piece]
    if len(arrived):
        theirs = piece_events[len(summary.pieces) + their_piece]
        joins = (theirs != NO_EVENT) & (kinds[arrived.row] != _UNUSUAL)
        arrived = arrived.take(joins)
        events[arrived.row], kinds[arrived.row] = theirs[joins], Kind.UNUSUAL
    membership = next_membership(membership, tags, events, period_number)
    return FollowResult(scored.local, shared, membership, events, kinds, period, arrived)


def learn(
    region: Region,
    settings: Tracking,
    local: RegionRoutine,
    shared: TrackingState,
    *,
    end_us: int,
    present: Fixes,
    arrivals: Arrivals,
) -> Stage[tuple[RegionRoutine, TrackingState]]:
    """Learn the routine from a period exactly as `follow` does, which takes no clusters, and find no events."""
    devices = _devices(settings, present, np.full(len(present), -1))
    scored, _ = yield from _score(
        region, settings, local, shared, devices, _outside_zones(settings, arrivals), end_us, learning=True
    )
    return scored.local, scored.shared


def _devices(settings: Tracking, present: Fixes, labels: Ints) -> RegionDevices:
    zones, lat, lon = settings.zones, present.lat, present.lon
    return RegionDevices(lat, lon, labels, zones.hold(lat=lat, lon=lon) if zones else np.zeros(len(lat), np.bool_))


def _outside_zones(settings: Tracking, arrivals: Arrivals) -> Arrivals:
    return arrivals.take(~settings.zones.hold(lat=arrivals.lat, lon=arrivals.lon)) if settings.zones else arrivals


def _score(
    region: Region,
    settings: Tracking,
    local: RegionRoutine,
    shared: TrackingState,
    devices: RegionDevices,
    arrivals: Arrivals,
    end_us: int,
    *,
    learning: bool = False,
) -> Stage[tuple[RegionScores, ArrivalSurges]]:
    """Find the surges among the devices where they stand, and among their arrivals."""
    if region.replanned:
        places = yield from move_places(region, settings.grid, local.places)
        local = RegionRoutine(places, (yield from move_diary(region, settings, local.diary)))
    if not settings.routine:
        return (yield from score_by_surroundings(region, settings, local, shared, devices)), ArrivalSurges()
    scored = yield from score_by_routine(region, settings, local, shared, devices, end_us)
    assert scored.weights is not None
    ongoing = None if learning else functools.partial(ongoing_surges, shared.open, settings, end_us, arriving=True)
    diary, state, arrival_surges = yield from score_arrivals(
        region, settings, local.diary, shared.arrivals, arrivals, scored.weights, ongoing=ongoing
    )
    scored.local, scored.shared = RegionRoutine(scored.local.places, diary), replace(scored.shared, arrivals=state)
    return scored, arrival_surges


def _members(scored: RegionScores, devices: RegionDevices, tags: Ints) -> Members:
    members = Members.zeros(np.count_nonzero(np.maximum(devices.label, scored.surge) >= 0))
    _list_members(devices.arrays, scored.surge, tags, scored.cells, scored.blocks.arrays, members.arrays)
    return members


@lean_kernel
def _list_members(
    devices: RegionDevices, surges: Ints, tags: Ints, cells: Ints, blocks: BlockScores, members: Members
) -> None:
    """List the devices that are in a cluster or a surge, each with its share of what its block should hold."""
    at = 0
    for row, cell in enumerate(cells):
        if max(devices.label[row], surges[row]) >= 0:
            share = ONE_DEVICE / max(blocks.devices[cell], 1)
            members.row[at], members.label[at], members.tag[at] = row, devices.label[row], tags[row]
            members.surge[at], members.score[at] = IGNORED if devices.ignored[row] else surges[row], blocks.score[cell]
            members.expected[at], members.tolerated[at] = blocks.expected[cell] * share, blocks.tolerated[cell] * share
            at += 1


def _publish(
    settings: Tracking,
    scored: RegionScores,
    arrival_surges: ArrivalSurges,
    reports: dict[int, _Report],
    *,
    end_us: int,
    partial: bool,
) -> tuple[TrackingState, Period, dict[int, tuple[Ints, Kinds]]]:
    """The coordinator's new state, the period, and for each region its pieces' events and kinds.

    A region's pieces of arrivals come after its others.
    """
    standing = [report.standing for report in reports.values()]
    summary, threshold = RegionSummary.join(standing), scored.threshold
    grouping = group(summary.pieces, scored.surges.score, settings, threshold=threshold)
    now = gatherings(summary, grouping, known=threshold is not None)
    votes = summary.votes.regroup(*grouping.maps)
    by_region = _split(grouping.of_piece, standing)
    if len(arrival_surges.surges.score):
        coming = [report.arriving for report in reports.values() if report.arriving is not None]
        matcher = functools.partial(match, scored.shared.open, settings=settings, end_us=end_us)
        now, votes, of_piece = arriving.add(now, votes, RegionSummary.join(coming), arrival_surges, settings, matcher)
        by_region = [np.concatenate(both) for both in zip(by_region, _split(of_piece, coming), strict=True)]
    tracked = track(scored.shared.open, now, votes, settings, end_us=end_us, partial=partial)
    seen = tracked.seen
    kind = np.where(seen.surge, _UNUSUAL, _ROUTINE) if threshold is not None else np.zeros(len(now), np.int8)
    events, kinds = np.concatenate([seen.event, _NO_EVENT]), np.concatenate([kind, _NO_KIND])
    of_cluster = events[grouping.of_cluster]
    within = np.concatenate([of_cluster, _NO_EVENT])[now.holder]
    pattern = np.where(seen.travelled, _TRAVELLED, now.pattern)
    of_points = summary.online > 0 and all(report.only_points for report in reports.values())
    order = seen.event.argsort()
    sightings = Sightings(
        event=seen.event[order],
        kind=kind[order],
        start_us=seen.start_us[order],
        size=now.size[order],
        expected=now.expected[order],
        score=now.score[order],
        lat=now.lat[order],
        lon=now.lon[order],
        area_m2=now.area_m2[order],
        median_fix_age_s=now.median_fix_age_s[order],
        outline=now.outline.take(order, axis=0),
        pattern=np.full_like(pattern, Pattern.POINTS) if of_points else pattern[order],
        mean_speed=now.mean_speed[order],
        within=np.where(within == seen.event, NO_EVENT, within)[order],
    )
    left_out, newly_left_out = map(sum, zip(*(report.left_out for report in reports.values()), strict=True))
    period = Period(
        end_us=end_us,
        online=summary.online + left_out,
        partial=partial,
        clusters=_clusters(summary.pieces, of_cluster),
        sightings=sightings,
        ended=tracked.ended,
        merges=tracked.merges,
        splits=tracked.splits,
        history_needed_us=scored.shared.fleet.history_needed_us if settings.routine else 0,
        inaccurate=newly_left_out or None,
        points=of_points or None,
    )
    answers = {region: (events[rows], kinds[rows]) for region, rows in zip(reports, by_region, strict=True)}
    return replace(scored.shared, open=tracked.still_open), period, answers


def _split(by_piece: Ints, summaries: list[RegionSummary]) -> list[Ints]:
    edges = accumulate([len(each.pieces) for each in summaries], initial=0)
    return [by_piece[start:stop] for start, stop in pairwise(edges)]


def _clusters(pieces: Pieces, events: Ints) -> Clusters:
    size, vectors = (group_sums(pieces.label, column, len(events) + 1)[:-1] for column in (pieces.size, pieces.vectors))
    return Clusters(events, size, *directions(vectors))
