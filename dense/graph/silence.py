"""Noticing that a live stream has gone quiet or has lost much of its fleet, and that it is back."""

import math
from dataclasses import dataclass, field, replace
from typing import Protocol

from dense.core.codec import storable
from dense.core.fixes import Tally
from dense.core.times import iso_time
from dense.core.units import DAY_US, HOUR_US, format_duration
from dense.graph.component import Notice
from dense.graph.graph import Graph, reporting_us
from dense.graph.notices import Blind, Origin, stream_notice

_WEEK = 7  # days
_LOST, _BACK = 0.4, 0.8  # shares of the fleet
_BEYOND_CHANCE = 3  # standard deviations of a count


class Watched(Origin, Protocol):
    """An application with a stream."""

    @property
    def graph(self) -> Graph: ...


@storable("graph.Lulls")
@dataclass(frozen=True)
class Lulls:
    """The spans of the last week in which a stream was down, which show when it usually is."""

    since_us: int | None = None  # when the watch began
    spans: list[tuple[int, int]] = field(default_factory=list)  # that have ended

    def adding(self, from_us: int, to_us: int) -> "Lulls":
        spans = [span for span in self.spans if span[1] > to_us - (_WEEK + 1) * DAY_US]
        if spans and from_us - spans[-1][1] < HOUR_US:
            from_us = spans.pop()[0]
        return replace(self, spans=[*spans, (from_us, to_us)])

    def is_usual(self, time_us: int) -> bool:
        """Whether it was down within an hour of this time a week ago, or on at least half of the days since."""
        then = [time_us - day * DAY_US for day in range(1, _WEEK + 1)]
        watched = [each for each in then if self.since_us is not None and each + HOUR_US >= self.since_us]
        down = [any(start - HOUR_US <= each <= end + HOUR_US for start, end in self.spans) for each in watched]
        return any(down) and (2 * sum(down) >= len(down) or (len(down) == _WEEK and down[-1]))


@storable("graph.FleetWatch")
@dataclass(frozen=True)
class FleetWatch:
    """Follows how many devices report. Only a sudden fall is a loss, since fleets thin out slowly every night."""

    peaks: list[tuple[int, int]] = field(default_factory=list)  # (end, devices) of recent periods that none since match
    fell_us: int | None = None  # when the present loss showed
    before: int = 0  # devices, before that
    told: int | None = None  # devices before the loss that sinks know of
    lulls: Lulls = field(default_factory=Lulls)

    def advance(self, end_us: int, devices: int, window_us: int) -> "FleetWatch":
        """Take in a period's count. After a day, a smaller fleet is taken to be the whole."""
        peaks = [
            *(peak for peak in self.peaks if peak[0] >= end_us - window_us and peak[1] > devices),
            (end_us, devices),
        ]
        watch, most = replace(self, peaks=peaks), peaks[0][1]
        if self.fell_us is None:
            fell = most - devices >= max(_LOST * most, _BEYOND_CHANCE * math.sqrt(most), 1)
            return replace(watch, fell_us=end_us, before=most) if fell else watch
        if devices >= _BACK * self.before or end_us - self.fell_us >= DAY_US:
            return replace(watch, peaks=peaks[-1:], fell_us=None, lulls=self.lulls.adding(self.fell_us, end_us))
        return watch


@storable("graph.StreamWatch")
@dataclass(frozen=True)
class StreamWatch:
    """What a sink has been told of its stream. It follows from the published periods alone.

    A lull at a time when the stream usually has one is told only if it goes on for longer than usual.
    """

    began_us: int | None = None  # when the application last started
    accepted: int = 0
    heard_us: int | None = None
    silent: bool = False
    quiet: Blind | None = None  # the latest span with no fix, in which events may have lapsed
    lulls: Lulls = field(default_factory=Lulls)
    fleet: FleetWatch = field(default_factory=FleetWatch)

    def blind(self, graph: Graph) -> list[Blind]:
        """The spans in which events may have ended only because their devices fell silent."""
        spans = [self.quiet] if self.quiet else []
        if self.fleet.fell_us is not None:
            lost_us = self.fleet.fell_us - reporting_us(graph.period_us, graph.ttl_us)
            spans.append((lost_us - graph.period_us, lost_us + graph.ttl_us + graph.period_us, "silence"))
        return spans

    def advance(
        self, app: Watched, end_us: int, tally: Tally, sealed_us: int, reporting: int | None
    ) -> tuple["StreamWatch", list[Notice]]:
        """Take in the next period, and return the notices that it calls for. `reporting` is None if unknown."""
        watch = self
        if self.lulls.since_us is None:
            watch = replace(self, lulls=Lulls(end_us), fleet=FleetWatch(lulls=Lulls(end_us)))
        watch, told = watch._follow_fixes(app, end_us, tally, sealed_us)
        if reporting is None:
            return watch, told
        watch, more = watch._follow_fleet(app, end_us, reporting)
        return watch, told + more

    def _follow_fixes(
        self, app: Watched, end_us: int, tally: Tally, sealed_us: int
    ) -> tuple["StreamWatch", list[Notice]]:
        graph, watch, news = app.graph, self, []
        heard_us = min(round(tally.heard_at * 1e6), sealed_us)
        if tally.accepted != self.accepted and heard_us not in (0, self.heard_us):
            watch, news = replace(watch, heard_us=heard_us, silent=False), ["resumed"] * self.silent
            if self.heard_us and heard_us - self.heard_us > graph.silent_after_us:
                watch = replace(watch, lulls=self.lulls.adding(self.heard_us, heard_us))
        began_us = max(app.created_us, end_us - graph.period_us) if self.began_us is None else self.began_us
        watch = replace(watch, began_us=min(began_us, end_us), accepted=tally.accepted)
        if watch.heard_us and end_us - watch.heard_us > min(graph.silent_after_us, graph.ttl_us // 2):
            watch = replace(watch, quiet=(watch.heard_us, end_us, "silence"))
        quiet_us = end_us - max(began_us, watch.heard_us or 0)
        if quiet_us > graph.silent_after_us and not watch.silent and not watch.lulls.is_usual(end_us):
            watch, news = replace(watch, silent=True), [*news, "silent"]
        heard = {"silent": watch.heard_us, "resumed": self.heard_us}
        return watch, [
            stream_notice(
                app,
                graph,
                what,
                end_us,
                last_heard=None if (last_us := heard[what]) is None else iso_time(last_us),
                silent_after=format_duration(graph.silent_after_us),
            )
            for what in news
        ]

    def _follow_fleet(self, app: Watched, end_us: int, devices: int) -> tuple["StreamWatch", list[Notice]]:
        graph, window_us = app.graph, reporting_us(app.graph.period_us, app.graph.ttl_us)
        fleet = self.fleet.advance(end_us, devices, max(window_us, 2 * graph.period_us))
        if fleet.told is not None and devices >= _BACK * fleet.told:
            notice = stream_notice(app, graph, "recovered", end_us, devices=devices, before=fleet.told)
            return replace(self, fleet=replace(fleet, told=None)), [notice]
        if (
            fleet.fell_us is not None
            and fleet.told != fleet.before
            and end_us - fleet.fell_us >= graph.silent_after_us - window_us
            and self._is_steady(end_us, window_us, graph.period_us)
            and not fleet.lulls.is_usual(end_us)
        ):
            notice = stream_notice(app, graph, "reduced", end_us, devices=devices, before=fleet.before)
            return replace(self, fleet=replace(fleet, told=fleet.before)), [notice]
        return replace(self, fleet=fleet), []

    def _is_steady(self, end_us: int, window_us: int, period_us: int) -> bool:
        """Whether fixes come, and have for a while. If not, a loss is part of a silence, or of the return from one."""
        lately = self.heard_us is not None and end_us - self.heard_us <= max(window_us // 2, period_us)
        return lately and (self.quiet is None or end_us - self.quiet[1] > window_us)
