"""Noticing that a live stream has gone quiet, and that it is back."""

from dataclasses import dataclass, field, replace
from typing import Protocol

from dense.core.codec import storable
from dense.core.fixes import Tally
from dense.graph.component import Notice
from dense.graph.graph import Graph
from dense.graph.notices import Blind, Origin, stream_notice


class Watched(Origin, Protocol):
    """An application with a stream."""

    @property
    def graph(self) -> Graph: ...


@storable("graph.StreamWatch")
@dataclass(frozen=True)
class StreamWatch:
    """What a sink has been told of its stream. It follows from the published periods alone."""

    began_us: int | None = None  # when the application last started
    accepted: int = 0
    heard_us: int | None = None
    silent: bool = False
    blind: list[Blind] = field(default_factory=list)  # the latest span of quiet, in which events may have lapsed

    def advance(self, app: Watched, end_us: int, tally: Tally, sealed_us: int) -> tuple["StreamWatch", list[Notice]]:
        """Take in the next period, and return the notices that it calls for."""
        graph, watch, told = app.graph, self, []
        if tally.accepted and tally.accepted != self.accepted:
            watch = replace(watch, heard_us=min(round(tally.heard_at * 1e6), sealed_us), silent=False)
            if self.silent:
                told.append(stream_notice(app, graph, "resumed", end_us, self.heard_us))
        began_us = max(app.created_us, end_us - graph.period_us) if self.began_us is None else self.began_us
        watch = replace(watch, began_us=min(began_us, end_us), accepted=tally.accepted)
        quiet_us = end_us - max(began_us, watch.heard_us or 0)
        if watch.heard_us and end_us - watch.heard_us > min(graph.silent_after_us, graph.ttl_us // 2):
            watch = replace(watch, blind=[(watch.heard_us, end_us, "silence")])
        if quiet_us > graph.silent_after_us and not watch.silent:
            told.append(stream_notice(app, graph, "silent", end_us, watch.heard_us))
            watch = replace(watch, silent=True)
        return watch, told
