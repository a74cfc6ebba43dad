"""Instants as ISO 8601 text, and the names of time zones."""

import re
from datetime import UTC, date, datetime, time, timedelta
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

import numpy as np

from dense.core.arrays import Ints
from dense.core.errors import InputError
from dense.core.units import SECOND_US

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def iso_times(us: Ints) -> list[str]:
    """Microseconds since the Unix epoch as UTC text, with a fraction only where there is one."""
    whole, fine = (np.datetime_as_string(us.astype("datetime64[us]"), unit, "UTC") for unit in ("s", "us"))
    texts: list[str] = np.where(us % SECOND_US == 0, whole, fine).tolist()
    return texts


@lru_cache(maxsize=64)  # a period's estimates and notices all ask for its end
def iso_time(us: int) -> str:
    return iso_times(np.array([us]))[0]


def parse_time_us(text: str, tz: str, *, now_s: float, latest: bool = False) -> int:
    """Read a time that a person has typed: ISO 8601, with `today` or `yesterday` for its date. `tz` is its zone unless
    it has an offset.

    A date alone is a whole day, and an hour comes twice when clocks go back. `latest` picks the last moment that fits.
    """
    zone = ZoneInfo(tz)
    today = datetime.fromtimestamp(now_s, zone).date()
    days = {"today": today, "yesterday": today - timedelta(1)}
    try:
        if not (typed := re.fullmatch(r"(\d{4}-\d\d-\d\d|today|yesterday)(?:[ t](\d\d?:.+))?", text.strip().lower())):
            raise ValueError(text)
        day = days.get(typed[1]) or date.fromisoformat(typed[1])
        clock = re.sub(r"^(\d:)", r"0\1", typed[2] or "").upper()
        moment = datetime.combine(day, time.fromisoformat(clock) if clock else time.max if latest else time.min)
    except ValueError:
        example = "2026-03-14, '2026-03-14 22:00', 'yesterday 22:00' or 2026-03-14T21:00:00Z"
        raise InputError(f"{text[:60]!r} is not a time. Give one such as {example}.") from None
    both = [moment.replace(tzinfo=moment.tzinfo or zone, fold=fold) - _EPOCH for fold in (0, 1)]
    return (max(both) if latest else min(both)) // timedelta(microseconds=1)


@cache
def _zones() -> frozenset[str]:
    """List IANA's names. A machine may have others, such as `localtime`, which no browser or other node knows."""
    return frozenset(files("tzdata").joinpath("zones").read_text(encoding="ascii").split()) - {"Factory"}


def is_zone(name: str) -> bool:
    return name in _zones()


def check_zone(name: str, option: str = "") -> str:
    """Return the name if it is an IANA time zone, or suggest the nearest. `option` is how the user gives one."""
    if is_zone(name):
        return name
    zones, typed = {zone.lower(): zone for zone in sorted(_zones())}, name[:64].lower()
    places = [zone for zone in zones if "/" in zone or zone == typed]  # abbreviations that look alike are hours apart
    close = get_close_matches(typed, places, 1, 0.7) or [zone for zone in places if zone.endswith(f"/{typed}")]
    example = zones[close[0]] if close and name[:1].isalpha() else "Asia/Shanghai"
    raise InputError(f"{name[:80]!r} is not a time zone. Give an IANA name, such as {option}{example}.")
