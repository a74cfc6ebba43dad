"""Local times and days, and which of those are days of rest."""

from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

from dense.core.units import DAY_US, SECOND_US

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def local_us(time_us: int, tz: str) -> int:
    """What a zone's clocks read at an instant, in microseconds since they read 1 January 1970."""
    within_calendar_us = min(max(time_us, -700_000 * DAY_US), 2_900_000 * DAY_US)
    return within_calendar_us + _offset_us(within_calendar_us // SECOND_US, tz)


@lru_cache(maxsize=64)
def _offset_us(second: int, tz: str) -> int:
    offset = (_EPOCH + timedelta(seconds=second)).astimezone(ZoneInfo(tz)).utcoffset()
    return (offset or timedelta()) // timedelta(microseconds=1)


def local_time(time: int | str, tz: str, *, weekday: bool = False) -> str:
    """Spell an instant, given in microseconds or ISO 8601, as a zone's clocks read it: "2024-05-10 19:30".

    It has seconds only where they are not zero, and the offset only in an hour that the clocks repeat.
    """
    instant = datetime.fromisoformat(time) if isinstance(time, str) else _EPOCH + timedelta(microseconds=int(time))
    when = instant.astimezone(ZoneInfo(tz))
    repeated = when.utcoffset() != when.replace(fold=1 - when.fold).utcoffset()
    text = (when if repeated else when.replace(tzinfo=None)).isoformat(" ", "seconds" if when.second else "minutes")
    return f"{when:%a} {text}" if weekday else text


@lru_cache(maxsize=1024)
def is_rest_day(day: int, tz: str) -> bool:
    """Whether a local day, counted from 1970, is a weekend day or a public holiday in the zone's country.

    A zone with no known country, such as UTC, rests on Saturday and Sunday.
    """
    when, holidays = date(1970, 1, 1) + timedelta(days=day), _holidays(tz)
    return when.weekday() >= 5 if holidays is None else not holidays.is_working_day(when)


@cache
def _holidays(tz: str) -> Any:
    if (country := _country(tz)) is None:
        return None
    import holidays

    try:
        return holidays.country_holidays(country)
    except NotImplementedError:
        return None


def _country(tz: str) -> str | None:
    """Find a zone's country, also by an older name such as US/Pacific. A bare name, such as CET, has none."""
    countries = {row[2]: row[0] for row in _rows("zone.tab")}
    if tz not in countries and "/" in tz:
        tz = next((row[1] for row in _rows("tzdata.zi") if row[0] == "L" and row[2] == tz), tz)
    return countries.get(tz)


def _rows(name: str) -> list[list[str]]:
    text = files("tzdata").joinpath("zoneinfo", name).read_text(encoding="utf-8")
    return [line.split() for line in text.splitlines() if line and not line.startswith("#")]
