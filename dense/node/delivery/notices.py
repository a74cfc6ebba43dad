"""What is worth telling a receiver, as CloudEvents whose ids depend only on what they tell."""

from hashlib import blake2b
from typing import Any
from urllib.parse import quote

import numpy as np

from dense.core.times import iso_time
from dense.events.chronicle import Events
from dense.events.output.features import features
from dense.events.published import Period
from dense.graph.component import Notice
from dense.node.history import Row
from dense.node.records import App

Feature = dict[str, Any]


class Announcer:
    """Tells when an event starts, changes its kind and ends. Behind a filter, it starts when it first passes."""

    def __init__(self, announced: Events | None = None) -> None:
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
            for feature in features(events.take(rows))
        ]


def event_notice(app: App, component: str, what: str, feature: Feature, end_us: int) -> Notice:
    return _notice(app, component, f"dense.event.{what}", feature["id"], iso_time(end_us), feature)


def estimate_notice(app: App, row: Row) -> Notice:
    return _notice(app, row["component"], "dense.estimate", row["event"], row["period_end"], row)


def _notice(app: App, component: str, kind: str, event: str, time: str, data: object) -> Notice:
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
