"""Gatherings followed from period to period, on the coordinator.

An event that is not seen stays open for a while, so neither a dip nor a brush with another cluster ends it. Deadlines
are times, so skipping empty periods changes nothing.
"""

from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Bools, Columns, Floats, Ints
from dense.core.compiled import inlined_part, lean_kernel
from dense.events.published import NO_EVENT, Pattern
from dense.events.settings import Tracking
from dense.events.tracking.discs import apart_m
from dense.events.tracking.event_ids import new_ids
from dense.events.tracking.gatherings import Gatherings
from dense.events.tracking.histograms import Histograms
from dense.events.tracking.links import Links, match
from dense.events.tracking.open_events import NEVER, OpenEvents, lull_us

_ARRIVALS = int(Pattern.ARRIVALS)


@dataclass(frozen=True, eq=False)
class TrackerUpdate:
    """What one period did to the open events."""

    seen: OpenEvents  # in the order of the gatherings
    still_open: OpenEvents
    ended: Ints
    merges: Ints
    splits: Ints


@dataclass(frozen=True, eq=False)
class _Fates(Columns):
    """What became of each event that was seen, and then of each that was open before."""

    is_open: Bools  # an event that goes on is open in its new row only
    ends: Bools
    parent: Ints  # of a new event: the one that it left, or NO_EVENT


def track(
    before: OpenEvents, now: Gatherings, votes: Histograms, settings: Tracking, *, end_us: int, partial: bool
) -> TrackerUpdate:
    """Match a period's gatherings with the open events, and find which events end, merge and split."""
    matching, period_us, count = match(before, now, votes, settings, end_us), settings.period_us, len(now)
    taken, links = matching.taken, matching.links.arrays
    seen = OpenEvents(
        event=new_ids(now, end_us) if np.count_nonzero(taken < 0) else taken.copy(),
        start_us=np.empty(count, np.int64),
        due_us=np.where(now.surge, end_us + period_us + lull_us(settings), end_us + 2 * period_us),
        surged_us=np.empty(count, np.int64),
        absorber=np.empty(count, np.int64),
        whole=now.whole,
        size=now.size,
        lat=now.lat,
        lon=now.lon,
        radius_m=now.radius_m,
        arriving=now.pattern == _ARRIVALS,
        origin_m=matching.centre_m.copy(),
    )
    news = now.arrays
    _continue(before.arrays, news, links, taken, matching.centre_m, settings.eps.reach_m, end_us, seen.arrays)
    both = OpenEvents.concat([seen, before])
    fates = _Fates.zeros(len(both))
    _find_fates(both.arrays, news, links, taken, end_us, period_us * partial, fates.arrays)
    (rows,), (ended,), (children,) = fates.is_open.nonzero(), fates.ends.nonzero(), (fates.parent >= 0).nonzero()
    merged, children = ended[both.absorber[ended] != NO_EVENT], children[both.event[children].argsort()]
    return TrackerUpdate(
        seen,
        still_open=both.take(rows[both.event[rows].argsort()]),
        ended=both.event[ended],
        merges=_pairs(both.event, both.absorber, merged),
        splits=_pairs(both.event, fates.parent, children),
    )


def _pairs(events: Ints, others: Ints, rows: Ints) -> Ints:
    return np.column_stack([events[rows], others[rows]]) if len(rows) else np.empty((0, 2), np.int64)


@lean_kernel
def _continue(
    before: OpenEvents,
    now: Gatherings,
    links: Links,
    taken: Ints,
    centre_m: Floats,
    eps_m: float,
    end_us: int,
    seen: OpenEvents,
) -> None:
    """Give each gathering what it inherits from the event that it continues.

    Its origin becomes NaN once its members are `eps` clear of there, as a parade's soon are. It starts afresh when most
    members change or stand still, so a taxi rank whose shape drifts has not travelled.
    """
    for new in range(len(taken)):
        seen.start_us[new], seen.surged_us[new], seen.absorber[new] = end_us, NEVER, NO_EVENT
        if taken[new] >= 0:
            old, shared = links.old[taken[new]], links.shared[taken[new]]
            seen.event[new], seen.start_us[new] = before.event[old], before.start_us[old]
            seen.surged_us[new] = before.surged_us[old]
            same_members = 2 * shared > max(now.size[new], before.size[old])
            if np.isnan(before.origin_m[old, 0]) or (same_members and not (now.stands[new] or seen.arriving[new])):
                has_left = apart_m(centre_m, new, before.origin_m, old) > now.radius_m[new] + eps_m
                for axis in range(3):
                    seen.origin_m[new, axis] = np.nan if has_left else before.origin_m[old, axis]
        if now.surge[new]:
            seen.surged_us[new] = end_us


@lean_kernel
def _find_fates(
    both: OpenEvents, now: Gatherings, links: Links, taken: Ints, end_us: int, respite_us: int, fates: _Fates
) -> None:
    """Find which events stay open, end, vanish into another or split from another.

    `both` holds the events that were seen, and then those that were open. A partial period gives each a `respite_us`.
    """
    seen = len(taken)
    for row in range(len(both.event)):
        fates.is_open[row], fates.parent[row] = True, NO_EVENT
    for link in taken:
        if link >= 0:
            fates.is_open[seen + links.old[link]] = False
    for link in range(len(links.new) - 1, -1, -1):  # so that the best link has the last word
        _relate(both, now, links, link, taken[links.new[link]] < 0, fates)
    for row in range(seen, len(both.event)):
        if respite_us:
            both.due_us[row] += respite_us * (both.due_us[row] >= end_us)
        elif fates.is_open[row] and both.due_us[row] <= end_us:
            fates.is_open[row], fates.ends[row] = False, True


@inlined_part
def _relate(both: OpenEvents, now: Gatherings, links: Links, link: int, is_born: bool, fates: _Fates) -> None:
    """Note if a link's event has vanished into its gathering, or if the gathering has just left the event.

    The smaller of the two must share half its members with the larger, or lie within it and share some.
    """
    new, old, shared = links.new[link], len(now.size) + links.old[link], links.shared[link]
    if not (shared and (now.surge[new] == (both.surged_us[old] > NEVER) or (both.whole[new] and both.whole[old]))):
        return
    is_missed = fates.is_open[old]
    smaller, larger = (old, new) if is_missed else (new, old)
    if 2 * shared >= both.size[smaller] or links.apart_m[link] <= both.radius_m[larger]:
        if is_missed and (now.surge[new] or not is_born):
            both.absorber[old] = both.event[new]
        elif is_born and not is_missed:
            fates.parent[new] = both.event[old]
