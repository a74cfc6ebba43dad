"""One period's step from clusters to events, as a stage that every region runs.

    count by cell → score each cell → join surges → summarise pieces → track → tell each device its event

A replay, a lone node and a cluster all run this, and get the same periods bit for bit, whatever the plan, the order of
the rows or the devices' keys. It takes six rounds, or four with no routine. A new plan adds one, and so may the
search for crushes while the routine is being learnt.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Bools, Ints, group_sums, spread
from dense.core.fixes import Fixes
from dense.core.sphere import directions
from dense.events.published import NO_EVENT, Clusters, Kind, Period, Sightings
from dense.events.routine.cell_counts import RegionDevices
from dense.events.scoring import RegionScores, move_places, score_by_routine, score_by_surroundings
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState
from dense.events.tracking.gatherings import gatherings, group
from dense.events.tracking.membership import NO_MEMBERSHIP, decode_membership, encode_membership
from dense.events.tracking.pieces import IGNORED, ONE_DEVICE, Members, Pieces, RegionSummary, summarise
from dense.events.tracking.tracker import track
from dense.regions.exchange import COORDINATOR, Region, Stage

__all__ = ["NO_MEMBERSHIP", "FollowResult", "follow"]

Kinds = NDArray[np.int8]


@dataclass(frozen=True, eq=False)
class FollowResult:
    """A region's state after a period, and the events of its own devices."""

    local: RegionRoutine
    shared: TrackingState
    membership: Ints  # for each own device, to be passed with it next period
    events: Ints  # each own device's event, or NO_EVENT; a surge's members belong to the surge
    kinds: Kinds  # of those events
    period: Period | None  # on the coordinator

    def among(self, rows: Bools) -> "FollowResult":
        """The same for more devices, of which those followed are `rows`. The others are in no event."""
        return replace(
            self,
            membership=spread(self.membership, rows, NO_MEMBERSHIP),
            events=spread(self.events, rows, NO_EVENT),
            kinds=spread(self.kinds, rows, Kind.UNKNOWN),
        )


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
    left_out: tuple[int, int] = (0, 0),
) -> Stage[FollowResult]:
    """Turn a period's clusters into events.

    `present` are this region's own devices. `labels` are their clusters, numbered from 0 across all regions, or -1.
    `membership` is what the last period returned for them, in whichever region, or NO_MEMBERSHIP. A period in which
    nobody is present may be skipped. `left_out` counts the devices that are present besides, with fixes too inaccurate
    to use, and those among them whose fix is new.
    """
    if region.replanned:
        local = RegionRoutine((yield from move_places(region, settings.grid, local.places)))
    zones, lat, lon = settings.zones, present.lat, present.lon
    ignored = zones.hold(lat=lat, lon=lon) if zones else np.zeros(len(present), np.bool_)
    devices = RegionDevices(lat, lon, labels, ignored)
    if settings.routine:
        scored = yield from score_by_routine(region, settings, local, shared, devices, end_us)
    else:
        scored = yield from score_by_surroundings(region, settings, local, shared, devices)

    period_number = end_us // settings.period_us
    tags, fresh = decode_membership(membership, period_number)
    members = _members(scored, devices, tags)
    summary, piece = summarise(present, members, end_us)
    reports = yield from region.exchange({COORDINATOR: (summary, left_out)})
    summaries = {sender: report[0] for sender, report in reports.items()}
    period = None
    answers: dict[int, tuple[Ints, Kinds]] = {}
    if region.coordinates:
        shared, period, answers = _publish(settings, scored, summaries, end_us=end_us, partial=region.partial)
        unused, new = map(sum, zip(*(report[1] for report in reports.values()), strict=True))
        period = replace(period, online=period.online + unused, inaccurate=new or None) if unused else period
    piece_events, piece_kinds = (yield from region.exchange(answers))[COORDINATOR]

    events, kinds = np.full(len(present), NO_EVENT), np.zeros(len(present), np.int8)
    events[members.row], kinds[members.row] = piece_events[piece], piece_kinds[piece]
    membership = encode_membership(events, tags, fresh, period_number)
    return FollowResult(scored.local, shared, membership, events, kinds, period)


def _members(scored: RegionScores, devices: RegionDevices, tags: Ints) -> Members:
    rows = np.flatnonzero(np.maximum(devices.label, scored.surge) >= 0)
    cells, blocks = scored.cells[rows], scored.blocks
    surge = np.where(devices.ignored[rows], IGNORED, scored.surge[rows])
    each = ONE_DEVICE / np.maximum(blocks.devices[cells], 1)
    expected, tolerated = ((total[cells] * each).astype(np.int64) for total in (blocks.expected, blocks.tolerated))
    return Members(rows, devices.label[rows], surge, tags[rows], expected, tolerated, blocks.score[cells])


def _publish(
    settings: Tracking, scored: RegionScores, summaries: dict[int, RegionSummary], *, end_us: int, partial: bool
) -> tuple[TrackingState, Period, dict[int, tuple[Ints, Kinds]]]:
    """The coordinator's new state, the period, and for each region its pieces' events and kinds."""
    summary, threshold = RegionSummary.join(list(summaries.values())), scored.threshold
    grouping = group(summary.pieces, scored.surges.score, settings, threshold=threshold)
    now = gatherings(summary, grouping, known=threshold is not None)
    votes = summary.votes.regroup(grouping.by_cluster, grouping.by_surge)
    tracked = track(scored.shared.open, now, votes, settings, end_us=end_us, partial=partial)
    seen = tracked.seen
    kind = (np.where(seen.surge, Kind.UNUSUAL, Kind.ROUTINE) * (threshold is not None)).astype(np.int8)
    sightings = Sightings(
        event=seen.event,
        kind=kind,
        start_us=seen.start_us,
        size=now.size,
        expected=now.expected,
        score=now.score,
        lat=now.lat,
        lon=now.lon,
        area_m2=now.area_m2,
        median_fix_age_s=now.median_fix_age_s,
        outline=now.outline,
    )
    events, kinds = np.append(seen.event, NO_EVENT), np.append(kind, np.int8(Kind.UNKNOWN))
    period = Period(
        end_us=end_us,
        online=summary.online,
        partial=partial,
        clusters=_clusters(summary.pieces, events[grouping.of_cluster]),
        sightings=sightings.take(np.argsort(seen.event)),
        ended=tracked.ended,
        merges=tracked.merges,
        splits=tracked.splits,
        history_needed_us=scored.shared.fleet.history_needed_us if settings.routine else 0,
    )
    by_region = np.split(grouping.of_piece, np.cumsum([len(each.pieces) for each in summaries.values()])[:-1])
    answers = {region: (events[rows], kinds[rows]) for region, rows in zip(summaries, by_region, strict=True)}
    return replace(scored.shared, open=tracked.still_open), period, answers


def _clusters(pieces: Pieces, events: Ints) -> Clusters:
    size, vectors = (group_sums(pieces.label, column, len(events) + 1)[:-1] for column in (pieces.size, pieces.vectors))
    return Clusters(events, size, *directions(vectors))
