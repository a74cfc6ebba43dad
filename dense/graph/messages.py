"""A `notify` sink's notices as messages for people: their words, and how often they are sent."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from dense.core.calendar import local_time
from dense.core.errors import InputError
from dense.graph.component import Notice

TEXT = "{what}: {place}, since {since}. {description} {link}"
ENDED_TEXT = "{what}: {place}, from {since} to {until}. {description} {link}"
FIELDS = "what", "place", "since", "until", "description", "link", "size", "usual", "kind", "pattern", "event", "app"

_FIELD = re.compile(r"\{([^{}]*)\}")
_UNSEEN = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_LINKING = re.compile(r"@|:(?=//)|\](?=\()|(?<=\w)\.(?=[^\W\d]|\d+\.)")  # a mention, an address or a link
_LISTED = 5  # of each sort, in a summary
_NOUNS = {"crowd": "crowd", "arrivals": "arrivals", "jam": "jam", "moving": "moving group"}
_END_REASONS = {
    "silence": "devices stopped reporting",
    "outage": "the nodes were not running",
    "stopped": "the application was stopped",
    "changed": "the application was changed",
    "gap": "some periods were deleted",
    "clock": "a clock was wrong",
}


def check_text(text: str) -> str:
    """Return a message's template, if all that it has in braces are fields. Nothing else in it has a meaning."""
    for name in _FIELD.findall(text):
        if name not in FIELDS:
            raise InputError(f"A message has no field {{{name[:40]}}}. Choose from: {', '.join(FIELDS)}.")
    return text


def inert(name: str) -> str:
    """Put a name on one line, with a zero-width space in whatever a chat would make a mention or a link of.

    Escaping does not prevent those, since chats also find them in plain text.
    """
    return _LINKING.sub("\\g<0>\u200b", _UNSEEN.sub(" ", name))


@dataclass(frozen=True)
class Wording:
    """Words one sink's notices. A message is plain text, with a `title`, its `text`, and the `link` in that."""

    app: str
    tz: str
    settings: Mapping[str, Any]
    node_url: str  # for links, unless the settings name a `dashboard`
    selects: bool = False  # its ingest has a `where`

    def message(self, notices: Sequence[Notice]) -> Notice:
        """Make one message of one notice, or a summary of several."""
        last = notices[-1]
        if len(notices) == 1 and _is_event(last):
            place, link = last["data"]["properties"]["place"], self._link(event=last["subject"])
            return self._message(last, inert(place), self._event_sentence(last, link), link)
        if len(notices) == 1:
            about, text = last["type"].removeprefix("dense.").replace(".", " "), self._advice(last)
        else:
            about, text = f"{len(notices):,} notices", self._summary(notices)
        return self._message(last, about, f"{text} {self._link()}", self._link())

    def test_message(self, sink: str, time: str) -> Notice:
        text = f"This is a test, sent at {self._time(time)}. The messages of {inert(sink)} will come here."
        return self._message({"id": f"msg_test_{time}", "time": time}, "test", f"{text} {self._link()}", self._link())

    def _message(self, notice: Notice, about: str, text: str, link: str) -> Notice:
        data = {"title": f"{inert(self.app)}: {about}", "text": text, "link": link}
        return notice | {"type": "dense.message", "data": data}

    def _event_sentence(self, notice: Notice, link: str) -> str:
        event, ended = notice["data"]["properties"], _is_end(notice)
        fields = {
            "what": _what(event, ended),
            "place": inert(event["place"]),
            "since": self._time(event["start"]),
            "until": self._time(event["end"], since=event["start"]),
            "description": _last_words(event) if ended else event["description"],
            "link": link,
            "size": f"{event['peak_size']:,}",
            "usual": "?" if event["expected"] is None else f"{event['expected']:,.0f}",
            "kind": event["kind"],
            "pattern": event["pattern"],
            "event": event["id"],
            "app": inert(self.app),
        }
        return _FIELD.sub(lambda field: fields[field[1]], self.settings["ended_text" if ended else "text"]).strip()

    def _advice(self, notice: Notice) -> str:
        """Word a notice that is about the stream or the delivery."""
        data, when = notice["data"], self._time(notice["time"])
        stream, heard = inert(data.get("stream", "")), data.get("last_heard") and self._time(data["last_heard"])
        fix = "fix that meets `where`" if self.selects else "fix"
        match notice["type"].rpartition(".")[2]:
            case "silent" if heard:
                return f"No {fix} has come from {stream} since {heard}. Until it is back, no event can be seen."
            case "silent":
                return f"No {fix} has come from {stream} yet, as of {when}. Until one does, no event can be seen."
            case "resumed":
                return f"Fixes are coming from {stream} as of {when}" + (
                    f", the first since {heard}." if heard else "."
                )
            case "reduced":
                return (
                    f"Only {data['devices']:,} of {data['before']:,} devices of {stream} are still reporting, "
                    f"as of {when}. Events may be missed."
                )
            case "recovered":
                return f"The fleet of {stream} is back: {data['devices']:,} devices are reporting, as of {when}."
        return f"Some events up to {when} were deleted before they could be told."

    def _summary(self, notices: Sequence[Notice]) -> str:
        """Count the events, and tell the latest news of the stream and of the largest events, open ones first."""
        latest = {each["subject"]: each for each in notices if _is_event(each)}
        begun = {each["subject"] for each in notices if _is_event(each) and not _is_end(each)}
        ends = [each["data"]["properties"] for each in latest.values() if _is_end(each)]
        lost = Counter(event["end_reason"] for event in ends if "end_reason" in event)
        counts = [
            f"Events up to {self._time(notices[-1]['time'])}: {len(begun):,} began and {len(ends):,} ended.",
            *(f"{count:,} went out of sight because {_END_REASONS[why]}." for why, count in lost.items()),
        ]
        top = sorted(latest.values(), key=lambda each: (_is_end(each), -each["data"]["properties"]["peak_size"]))
        more = len(top) - _LISTED
        lines = [
            *map(self._advice, [each for each in notices if not _is_event(each)][-_LISTED:]),
            *[" ".join(counts)] * bool(latest),
            *(self._event_sentence(each, "") for each in top[:_LISTED]),
            f"These and {more:,} more are at:" if more > 0 else "The dashboard is at:",
        ]
        return "\n".join(lines)

    def _time(self, time: str, since: str | None = None) -> str:
        """Spell a local time with its zone, or only its hour if it is on the day of `since`."""
        spelt = local_time(time.partition(".")[0].removesuffix("Z") + "Z", self.tz, weekday=True)
        day, _, hour = spelt.rpartition(" ")
        if since is not None:
            return hour if self._time(since).startswith(day) else spelt
        return f"{spelt} {datetime.fromisoformat(time).astimezone(ZoneInfo(self.tz)):%Z}"

    def _link(self, **more: str) -> str:
        return f"{(self.settings['dashboard'] or self.node_url).rstrip('/')}/#{urlencode({'app': self.app, **more})}"


def _is_event(notice: Notice) -> bool:
    return bool(notice["type"].startswith("dense.event."))


def _is_end(notice: Notice) -> bool:
    return bool(notice["type"] == "dense.event.ended")


def _what(event: Mapping[str, Any], ended: bool) -> str:
    noun = _NOUNS[event["pattern"]] if event["kind"] == "unknown" else f"{event['kind']} {_NOUNS[event['pattern']]}"
    if ended:
        return f"Lost sight of the {noun}" if "end_reason" in event else f"End of the {noun}"
    return noun.capitalize()


def _last_words(event: Mapping[str, Any]) -> str:
    peak = f"At its peak: {event['description']}"
    if "end_reason" in event:
        return f"This is no all-clear: {_END_REASONS[event['end_reason']]}. {peak}"
    return f"It has merged into another event. {peak}" if event["merged_into"] else peak


class Pace:
    """Decides when a sink's next message may go, and how many of the waiting notices it holds.

    A sink has an allowance of ten messages, and regains one every five minutes. A summary uses up three.
    """

    _ALLOWANCE, _REGAIN_S, _SINGLY = 10, 300.0, 3

    def __init__(self) -> None:
        self._full_at_s = -float("inf")

    def wait_s(self, now_s: float) -> float:
        return max(0.0, self._full_at_s - (self._ALLOWANCE - 1) * self._REGAIN_S - now_s)

    def count(self, waiting: int, now_s: float) -> int:
        """One, unless more are waiting than should be sent one by one. Then all, as a summary."""
        left = self._ALLOWANCE - max(0.0, self._full_at_s - now_s) / self._REGAIN_S
        return 1 if waiting <= min(left, self._SINGLY) else waiting

    def sent(self, count: int, now_s: float) -> None:
        used_s = max(0.0, self._full_at_s - now_s) + min(count, self._SINGLY) * self._REGAIN_S
        self._full_at_s = now_s + min(used_s, self._ALLOWANCE * self._REGAIN_S)
