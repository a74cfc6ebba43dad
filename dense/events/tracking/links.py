"""Which of a period's gatherings continues which open event.

A pair is linked if they share members or a place. Each gathering continues at most one event, and each event at most
one gathering: the best links are taken first.
"""

from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Columns, Floats, Ints
from dense.core.compiled import inlined_part, lean_kernel
from dense.core.sorted_keys import first_from, row_of
from dense.core.units import HOUR_US
from dense.events.published import NO_EVENT
from dense.events.settings import Tracking
from dense.events.tracking.discs import Discs, apart_m
from dense.events.tracking.gatherings import Gatherings
from dense.events.tracking.histograms import VALUE_BITS, VALUE_MASK, Histograms
from dense.events.tracking.membership import TAG_SHIFT
from dense.events.tracking.open_events import NEVER, OpenEvents, footprints, lull_us

_YOUNG_US = HOUR_US  # a cluster that surges this soon after it formed was the start of the surge


@dataclass(frozen=True, eq=False)
class Links(Columns):
    """Pairs of a gathering and an open event that it may continue."""

    new: Ints  # a gathering
    old: Ints  # an open event
    shared: Ints  # members
    apart_m: Floats
    affinity: Floats


@dataclass(frozen=True, eq=False)
class Matching:
    """A period's links, and the one that each gathering takes."""

    links: Links  # the best first
    taken: Ints  # by gathering: its link, or -1 if it continues no event
    centre_m: Floats  # by gathering


def match(before: OpenEvents, now: Gatherings, votes: Histograms, settings: Tracking, end_us: int) -> Matching:
    """Link gatherings with open events, given the `votes` of their members for the events that they come from."""
    here, there = footprints(now, settings), footprints(before, settings)
    touching, olds, news = here.touching(there), before.arrays, now.arrays
    links = Links.zeros(len(touching[0]) + len(votes))
    count = _link(olds, news, there.arrays, here.arrays, *touching, votes.arrays, end_us, links.arrays)
    new, old, affinity = links.new[:count], links.old[:count], links.affinity[:count]
    links = links.take(np.lexsort((new, *now.greatest.take(new, axis=0).T[::-1], old, -affinity)))
    taken, is_continued = np.empty(len(now), np.int64), np.zeros(len(before), np.int64)
    young_us = max(_YOUNG_US, 2 * settings.period_us)
    _take_links(olds, news, links.arrays, end_us - young_us, end_us - lull_us(settings), is_continued, taken)
    return Matching(links, taken, here.centre_m)


@lean_kernel
def _link(
    before: OpenEvents,
    now: Gatherings,
    there: Discs,
    here: Discs,
    touching_new: Ints,
    touching_old: Ints,
    votes: Histograms,
    end_us: int,
    links: Links,
) -> int:
    """List the pairs that touch, and those that do not but have many members in common. Return their number."""
    count = 0
    for pair in range(len(touching_new) + len(votes.key)):
        touches = pair < len(touching_new)
        if touches:
            new, old = touching_new[pair], touching_old[pair]
            vote = row_of(votes.key, new << VALUE_BITS | before.event[old] >> TAG_SHIFT)
        else:
            vote = pair - len(touching_new)
            new, tag = votes.key[vote] >> VALUE_BITS, votes.key[vote] & VALUE_MASK
            old = first_from(before.event, tag << TAG_SHIFT)
            if old == len(before.event) or before.event[old] >> TAG_SHIFT != tag:
                continue
        shared, distance_m = votes.count[vote] if vote >= 0 else 0, apart_m(here.centre_m, new, there.centre_m, old)
        nearness = max(1 - distance_m / (here.radius_m[new] + there.radius_m[old]), 0.0)
        smaller, larger = min(now.size[new], before.size[old]), max(now.size[new], before.size[old])
        same_crowd = 2 * shared >= smaller and 5 * shared >= larger
        if before.due_us[old] >= end_us and (touches or (nearness == 0 and same_crowd)):
            links.new[count], links.old[count], links.shared[count], links.apart_m[count] = new, old, shared, distance_m
            links.affinity[count] = (nearness * smaller + shared) / larger + _priority(before, now, new, old)
            count += 1
    return count


@inlined_part
def _priority(before: OpenEvents, now: Gatherings, new: int, old: int) -> int:
    """Two surges come first. One that was absorbed comes after its absorber, or they would take turns."""
    if not (now.surge[new] and before.surged_us[old] > NEVER):
        return 0
    return 4 if before.absorber[old] == NO_EVENT else 2


@lean_kernel
def _take_links(
    before: OpenEvents, now: Gatherings, links: Links, young_us: int, fading_us: int, is_continued: Ints, taken: Ints
) -> None:
    """Take each link in turn whose ends are both still free.

    A cluster and a surge are one event only if it began since `young_us`, or has surged since `fading_us`.
    """
    for new in range(len(taken)):
        taken[new] = -1
    for link in range(len(links.new)):
        new, old = links.new[link], links.old[link]
        in_time = before.start_us[old] >= young_us if now.surge[new] else before.surged_us[old] >= fading_us
        alike = now.surge[new] == (before.surged_us[old] > NEVER) or (now.whole[new] and before.whole[old] and in_time)
        if alike and taken[new] < 0 and not is_continued[old]:
            taken[new], is_continued[old] = link, 1
