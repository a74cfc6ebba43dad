"""What is worth telling a receiver, as CloudEvents whose ids depend only on what they tell."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, Protocol
from urllib.parse import quote

import numpy as np

from dense.core.times import iso_time
from dense.events.chronicle import Events
from dense.events.output.features import features
from dense.events.output.privacy import blur_events
from dense.events.published import Period
from dense.graph.component import Notice
from dense.graph.estimates import Row

Feature = dict[str, Any]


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

    def advance(self, period: Period) -> list[tuple[str, Feature]]:
        before = Events.of(period).take(slice(0)) if self.announced is None else self.announced
        events = before.followed_by(period)
        known, changed = np.isin(events.event, before.event), np.zeros(len(events), np.bool_)
        changed[known] = events.kind[known] != before.kind
        self.announced = events.take(~events.ended)
        return [
            (what, feature)
            for what, rows in (("started", ~known), ("changed", changed), ("ended", events.ended))
            if rows.any()
            for feature in features(events.take(rows) if self._exact else blur_events(events.take(rows)))
        ]


def event_notices(
    app: Origin, inputs: list[str], announced: dict[str, Events], outputs: Mapping[str, Any]
) -> tuple[dict[str, Events], list[Notice]]:
    """Make a sink's notices of one period's outputs. `announced`, by input, is what the last call returned first."""
    after, notices = {}, []
    for name in inputs:
        announcer = Announcer(announced.get(name))
        if isinstance(period := outputs.get(name), Period):
            notices += [
                _notice(app, name, f"dense.event.{what}", feature["id"], iso_time(period.end_us), feature)
                for what, feature in announcer.advance(period)
            ]
        if announcer.announced is not None:
            after[name] = announcer.announced
    return after, notices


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
