"""What is worth telling a receiver, as CloudEvents whose ids depend only on what they tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, Protocol
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from dense.core.times import iso_time
from dense.events.chronicle import Events
from dense.events.mutes import Mute, mark_muted, mute_names
from dense.events.output.features import features
from dense.events.output.privacy import blur_events
from dense.events.published import NO_EVENT, Kind, Period
from dense.graph.component import Notice
from dense.graph.estimates import Row
from dense.graph.graph import ComponentSpec, Graph

Feature = dict[str, Any]
# A span in which nobody could be seen, as (from_us, to_us, reason). An event last seen in it gets that `end_reason`.
Blind = tuple[int, int, str]
Kinds = NDArray[np.int8]

_UNTOLD = -1


class Origin(Protocol):
    """The application that notices come from. Their ids differ between its runs."""

    @property
    def name(self) -> str: ...

    @property
    def created_us(self) -> int: ...


def shown_features(events: Events, mutes: Sequence[Mute], *, exact: bool) -> list[Feature]:
    """Make the features of events, blurred unless `exact`. A mute is judged by the exact outline either way."""
    if not len(events):
        return []
    return mark_muted(features(events if exact else blur_events(events)), events, mutes)


class Announcer:
    """Tells when an event starts, changes its kind and ends. Behind a filter, it starts when it first passes.

    An event that was held back starts once it is seen and no longer is. Every event that has started also ends.
    """

    def __init__(
        self,
        announced: Events | None = None,
        told: Kinds | None = None,
        *,
        mutes: Sequence[Mute] = (),
        muted: bool = False,
        routine: bool = True,
        exact: bool = False,
    ) -> None:
        """`muted` and `routine` say whether such events are told too. `exact` is for an operator."""
        self.mutes, self._muted, self._routine, self._exact = mutes, muted, routine, exact
        self.announced = announced
        """The events that are open, by rising id."""
        self.told = told
        """The kind that each was last told to be, or `_UNTOLD`. None if all were told as they are."""

    def advance(self, period: Period, blind: Sequence[Blind] = ()) -> list[tuple[str, Feature]]:
        before = Events.of(period).take(slice(0)) if self.announced is None else self.announced
        events = before.followed_by(period)
        told = np.full(len(events), _UNTOLD, np.int8)
        told[np.isin(events.event, before.event)] = before.kind if self.told is None else self.told
        due = (events.end_us == period.end_us) & (told != events.kind) & (self._routine | (events.kind != Kind.ROUTINE))
        if due.any() and not self._muted:
            due[due] = [name is None for name in mute_names(events.take(due), self.mutes)]
        news = [
            (what, feature)
            for what, rows in (("started", due & (told == _UNTOLD)), ("changed", due & (told != _UNTOLD)))
            for feature in self._features(events.take(rows))
        ]
        told[due] = events.kind[due]
        self.announced, still = events.take(~events.ended), told[~events.ended]
        self.told = None if np.array_equal(still, self.announced.kind) else still
        ended = events.take(events.ended & (told != _UNTOLD))
        for feature, seen_us, merged in zip(self._features(ended), ended.end_us, ended.merged_into, strict=True):
            reasons = [reason for from_us, to_us, reason in blind if from_us <= seen_us < to_us]
            news.append(("ended", _ended_by(feature, reasons[0]) if reasons and merged == NO_EVENT else feature))
        return news

    def end_all(self, reason: str) -> list[Feature]:
        """End the open events, which nothing will follow any further."""
        events, told, self.announced, self.told = self.announced, self.told, None, None
        if events is None:
            return []
        events = events if told is None else events.take(told != _UNTOLD)
        ended = self._features(replace(events, ended=np.ones(len(events), np.bool_)))
        return [_ended_by(feature, reason) for feature in ended]

    def _features(self, events: Events) -> list[Feature]:
        return shown_features(events, self.mutes, exact=self._exact)


def _ended_by(feature: Feature, reason: str) -> Feature:
    return feature | {"properties": feature["properties"] | {"end_reason": reason}}


@dataclass(frozen=True)
class SinkEvents:
    """The open events of a sink's inputs, and what it has been told of them: the state of each `Announcer`."""

    announced: dict[str, Events] = field(default_factory=dict)
    told: dict[str, Kinds] = field(default_factory=dict)

    def advance(
        self,
        app: Origin,
        sink: ComponentSpec,
        outputs: Mapping[str, Any],
        blind: Sequence[Blind] = (),
        mutes: Sequence[Mute] = (),
    ) -> tuple["SinkEvents", list[Notice]]:
        """Take in one period's outputs, and make the sink's notices of them."""
        routine = not sink.is_for_people or "started" in sink.settings["when"]
        announcers, notices = self._announcers(sink.inputs, mutes, routine=routine), []
        for name, announcer in announcers.items():
            if isinstance(period := outputs.get(name), Period):
                notices += [
                    _notice(app, name, f"dense.event.{what}", feature["id"], iso_time(period.end_us), feature)
                    for what, feature in announcer.advance(period, blind)
                    if _is_wanted(sink, what, feature)
                ]
        return self._of(announcers), notices

    def end(
        self, app: Origin, sink: ComponentSpec, reasons: Mapping[str, str], time_us: int, mutes: Sequence[Mute] = ()
    ) -> tuple["SinkEvents", list[Notice]]:
        """End all the events of the inputs that have a reason."""
        announcers = self._announcers(sorted(self.announced), mutes)
        notices = [
            _notice(app, name, "dense.event.ended", feature["id"], iso_time(time_us), feature)
            for name, announcer in announcers.items()
            if name in reasons
            for feature in announcer.end_all(reasons[name])
            if _is_wanted(sink, "ended", feature)
        ]
        return self._of(announcers), notices

    def _announcers(self, inputs: list[str], mutes: Sequence[Mute], *, routine: bool = True) -> dict[str, Announcer]:
        return {
            name: Announcer(self.announced.get(name), self.told.get(name), mutes=mutes, routine=routine)
            for name in inputs
        }

    @classmethod
    def _of(cls, announcers: dict[str, Announcer]) -> "SinkEvents":
        return cls(
            {name: each.announced for name, each in announcers.items() if each.announced is not None},
            {name: each.told for name, each in announcers.items() if each.told is not None},
        )


def _is_wanted(sink: ComponentSpec, what: str, feature: Feature) -> bool:
    """Whether a sink asks for a piece of news. People are told of an event once, unless they ask for both moments."""
    if not sink.is_for_people:
        return True
    when, kind = set(sink.settings["when"]), feature["properties"]["kind"]
    if what == "changed":
        return kind == "unusual" and when >= {"started", "unusual"}
    return what in when or (what == "started" and "unusual" in when)


def stream_notice(app: Origin, graph: Graph, what: str, time_us: int, **data: object) -> Notice:
    """Tell that a stream is `silent` or has `resumed`, or that its fleet is `reduced` or has `recovered`."""
    data = {"stream": graph.stream, **data}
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
