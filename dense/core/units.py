"""Lengths, durations, budgets and areas, as users type them."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any

from dense.core.errors import InputError

EARTH_RADIUS_M = 6_371_008.8
METRES_PER_DEGREE = EARTH_RADIUS_M * math.pi / 180
SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US

_NUMBER = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)"
_METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344, "nmi": 1852.0}
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "min": 60, "s": 1, "ms": 0.001}
_LONGEST_S = 3660 * 86_400


@dataclass(frozen=True)
class Radius:
    """How far apart neighbours may be: metres on the sphere or, if `flat`, degrees on the (lat, lon) plane."""

    value: float
    flat: bool = False

    @classmethod
    def parse(cls, text: "str | Radius") -> "Radius":
        if (radius := text if isinstance(text, Radius) else _radius(str(text))) is None:
            raise InputError(f"{text!r} is not a length. Give a positive number with its unit: 300m, 1km or 0.01deg.")
        return radius

    @property
    def reach_m(self) -> float:
        """The greatest distance on the sphere between two neighbours."""
        return self.value * METRES_PER_DEGREE if self.flat else self.value

    def __str__(self) -> str:
        if self.flat:
            return f"{self.value:.12g}deg"
        return f"{self.value / 1000:.12g}km" if self.value >= 1000 else f"{self.value:.12g}m"


@lru_cache(maxsize=256)  # each period's steps ask again
def _radius(text: str) -> Radius | None:
    found = re.fullmatch(rf"{_NUMBER}\s*([a-z]+)", text.strip().lower())
    if not found or found[2] not in (*_METRES, "deg") or not 0 < float(found[1]) < math.inf:
        return None
    return Radius(float(found[1]) * _METRES.get(found[2], 1.0), flat=found[2] == "deg")


def parse_duration_us(text: str | timedelta, *, allow_zero: bool = False) -> int:
    """Read `90s`, `10m` or `1h30m`, up to ten years."""
    if isinstance(text, timedelta):
        seconds = text.total_seconds()
    else:
        spelt = str(text).lower().replace(" ", "")
        parts = re.findall(rf"{_NUMBER}(ms|min|[dhms])", spelt)
        if not parts or "".join(number + unit for number, unit in parts) != spelt:
            raise InputError(f"{text!r} is not a duration. Give a number with its unit: 30s, 10m or 1h30m.")
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not (0 if allow_zero else 0.001) <= seconds <= _LONGEST_S:
        raise InputError(f"The duration {text!r} is out of range. Give one between 1ms and ten years.")
    return round(seconds * SECOND_US)


def format_duration(us: int) -> str:
    """Spell a duration in the largest unit that keeps it whole."""
    for unit in "dhm":
        if us and us % (_SECONDS[unit] * SECOND_US) == 0:
            return f"{us // (_SECONDS[unit] * SECOND_US):.0f}{unit}"
    return f"{us / SECOND_US:.12g}s"


@dataclass(frozen=True)
class Budget:
    """How many representatives a period may have: a count or, if `percent`, a share of the events' members."""

    amount: float
    percent: bool = False

    @classmethod
    def parse(cls, text: "str | int | Budget") -> "Budget":
        if isinstance(text, Budget):
            return text
        found = re.fullmatch(rf"(\d{{1,12}})|{_NUMBER}\s*%", str(text).strip())
        if not found or float(found[2] or 0) > 100:
            raise InputError(f"{text!r} is not a budget. Give a count such as 200, a share such as 10%, or 0 for none.")
        return cls(float(found[1] or found[2]), percent=found[1] is None)

    def k(self, members: int) -> int:
        """The number of representatives for so many members. A share is rounded up, so a small event has one."""
        return math.ceil(round(members * self.amount / 100, 9)) if self.percent else int(self.amount)

    def __str__(self) -> str:
        return f"{self.amount:.12g}{'%' if self.percent else ''}"


def parse_area(text: str) -> tuple[float, ...]:
    """Read W,S,E,N. West is greater than east for an area across the antimeridian."""
    try:
        west, south, east, north = map(float, text.split(","))
        if -90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 180 and west != east:
            return west, south, east, north
    except ValueError:
        pass
    raise InputError(f"{text!r} is not an area. Give west,south,east,north in degrees: 115.4,39.4,117.5,41.1")


def on_earth(lat: Any, lon: Any) -> Any:
    """Whether degrees are in range, for numbers or for arrays of them. NaN is not."""
    return (abs(lat) <= 90) & (abs(lon) <= 180)
