"""What is worth telling a receiver, as CloudEvents whose ids depend only on what they tell."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any, Protocol
from urllib.parse import quote

import numpy as np

from dense.core.times import iso_time
from dense.core.units import format_duration
from dense.events.chronicle import Events
from dense.events.output.features import features
from dense.events.output.privacy import blur_events
from dense.events.published import NO_EVENT, Period
from dense.graph.component import Notice
from dense.graph.estimates import Row
from dense.graph.graph import Graph

Feature = dict[str, Any]
# A span in which nobody could be seen, as (from_us, to_us, reason). An event last seen in it gets that `end_reason`.
Blind = tuple[int, int, str]


class Origin(Protocol):
    """The application that notices come from. Their ids differ between its runs."""

    @property
    def name(self) -> str: ...

    @property
    def created_us(self) -> int: ...


class Announcer:
    """Tells when an event starts, changes its kind and ends. Behind a filter, it starts when it first passes."""

    def __init__(self, announced: Events | None = None, *, exact: bool = False) -> None:
        self._exact = exact  # for an operator
        self.announced = announced
        """The events that have started and not ended, by rising id."""

    def advance(self, period: Period, blind: Sequence[Blind] = ()) -> list[tuple[str, Feature]]:
        before = Events.of(period).take(slice(0)) if self.announced is None else self.announced
        events = before.followed_by(period)
        known, changed = np.isin(events.event, before.event), np.zeros(len(events), np.bool_)
        changed[known] = events.kind[known] != before.kind
        self.announced = events.take(~events.ended)
        news = [
            (what, feature)
            for what, rows in (("started", ~known), ("changed", changed))
            for feature in self._features(events.take(rows))
        ]
        ended = events.take(events.ended)
        for feature, seen_us, merged in zip(self._features(ended), ended.end_us, ended.merged_into, strict=True):
            reasons = [reason for from_us, to_us, reason in blind if from_us <= seen_us < to_us]
            news.append(("ended", _ended_by(feature, reasons[0]) if reasons and merged == NO_EVENT else feature))
        return news

    def end_all(self, reason: str) -> list[Feature]:
        """End the open events, which nothing will follow any further."""
        events, self.announced = self.announced, None
        ended = [] if events is None else self._features(replace(events, ended=np.ones(len(events), np.bool_)))
        return [_ended_by(feature, reason) for feature in ended]

    def _features(self, events: Events) -> list[Feature]:
        return features(events if self._exact else blur_events(events)) if len(events) else []


def _ended_by(feature: Feature, reason: str) -> Feature:
    return feature | {"properties": feature["properties"] | {"end_reason": reason}}


def event_notices(
    app: Origin,
    inputs: list[str],
    announced: dict[str, Events],
    outputs: Mapping[str, Any],
    blind: Sequence[Blind] = (),
) -> tuple[dict[str, Events], list[Notice]]:
    """Make a sink's notices of one period's outputs. `announced`, by input, is what the last call returned first."""
    after, notices = {}, []
    for name in inputs:
        announcer = Announcer(announced.get(name))
        if isinstance(period := outputs.get(name), Period):
            notices += [
                _notice(app, name, f"dense.event.{what}", feature["id"], iso_time(period.end_us), feature)
                for what, feature in announcer.advance(period, blind)
            ]
        if announcer.announced is not None:
            after[name] = announcer.announced
    return after, notices


def ended_notices(app: Origin, name: str, announced: Events, time_us: int, reason: str) -> list[Notice]:
    """End all the events that a sink has been told of by one input."""
    ended = Announcer(announced).end_all(reason)
    return [_notice(app, name, "dense.event.ended", feature["id"], iso_time(time_us), feature) for feature in ended]


def stream_notice(app: Origin, graph: Graph, what: str, time_us: int, heard_us: int | None) -> Notice:
    """Tell that a stream is `silent`, or has `resumed`. `heard_us` is the last fix before the silence, if any came."""
    data = {
        "stream": graph.stream,
        "last_heard": None if heard_us is None else iso_time(heard_us),
        "silent_after": format_duration(graph.silent_after_us),
    }
    return _notice(app, graph.ingests[0].name, f"dense.stream.{what}", graph.stream, iso_time(time_us), data)


def gap_notice(app: Origin, sink: str, after_us: int | None, until_us: int) -> Notice:
    """Tell that the notices of some periods will never come."""
    data = {"after": None if after_us is None else iso_time(after_us), "until": iso_time(until_us)}
    return _notice(app, sink, "dense.gap", app.name, iso_time(until_us), data)


def is_advisory(notice: Notice) -> bool:
    """Whether a notice is about the stream or the delivery, and so of a type that a receiver may not expect."""
    return not notice["type"].startswith(("dense.event.", "dense.estimate"))


def estimate_notice(app: Origin, row: Row) -> Notice:
    return _notice(app, row["component"], "dense.estimate", row["event"], row["period_end"], row)


def _notice(app: Origin, component: str, kind: str, event: str, time: str, data: object) -> Notice:
    identity = f"{app.name} {app.created_us} {component} {kind} {event} {time}"
    return {
        "specversion": "1.0",
        "id": "msg_" + blake2b(identity.encode(), digest_size=16).hexdigest(),
        "source": f"/dense/{quote(app.name)}/{quote(component)}",
        "type": kind,
        "subject": event,
        "time": time,
        "datacontenttype": "application/json",
        "data": data,
    }
