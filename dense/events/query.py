"""Choosing, ordering and paging events."""

from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.core.codec import storable
from dense.events.chronicle import Events

ORDERS = "rank", "size", "length", "start"


@storable("events.EventQuery")
@dataclass(frozen=True)
class EventQuery:
    """Which events are wanted. A field that is None lets all pass."""

    kinds: list[int] | None = None
    patterns: list[int] | None = None
    after_us: int | None = None  # it was last seen after this
    until_us: int | None = None  # it had started by this
    area: list[float] | None = None  # west, south, east, north. It was there in some period
    exact: bool = False  # whether the area is tested on exact outlines, which only an operator may know
    only_open: bool = False
    order: str = "rank"
    offset: int = 0
    limit: int | None = None

    def page(self, events: Events, in_area: Ints | None = None) -> tuple[Events, int]:
        """Return the wanted page, and how many events match in all. `in_area` has the ids of those in `area`."""
        rows = np.flatnonzero(self._matches(events))
        if in_area is not None:
            rows = rows[np.isin(events.event[rows], in_area)]
        count = None if self.limit is None else self.offset + self.limit
        return events.take(self._ordered(events, rows, count)[self.offset :]), len(rows)

    def _matches(self, events: Events) -> Bools:
        matches = ~events.ended if self.only_open else np.ones(len(events), np.bool_)
        if self.kinds is not None:
            matches &= np.isin(events.kind, self.kinds)
        if self.patterns is not None:
            matches &= np.isin(events.pattern, self.patterns)
        if self.after_us is not None:
            matches &= events.end_us > self.after_us
        if self.until_us is not None:
            matches &= events.start_us <= self.until_us
        return matches

    def _ordered(self, events: Events, rows: Ints, count: int | None) -> Ints:
        """The first `count` of the rows. Ties go by rank, so that pages neither repeat nor skip an event."""
        if self.order == "rank":
            return events.ranking(rows, count)
        keys = {"size": -events.peak_size, "length": events.start_us - events.end_us, "start": events.start_us}
        key = keys[self.order]
        if count is not None and count < len(rows):
            rows = rows[key[rows] <= np.partition(key[rows], count)[count]]
        rows = events.ranking(rows)
        return rows[np.argsort(key[rows], kind="stable")[:count]]
