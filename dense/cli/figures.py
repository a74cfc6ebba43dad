"""Durations and sizes, spelt as the report and the dashboard spell them."""

import math
from typing import Any

from dense.core.units import MINUTE_US, format_duration


def lasted(us: int) -> str:
    """Spell the time from an event's first sighting to its last: 17h35m rather than 1055m."""
    (hours, minutes), rest_us = divmod(us // MINUTE_US, 60), us % MINUTE_US
    parts = {f"{hours}h": hours, f"{minutes}m": minutes, format_duration(rest_us): rest_us}
    return "".join(text for text, amount in parts.items() if amount) or "once"


def span(seconds: float) -> str:
    return _scaled(seconds, {"d": 86_400, "h": 3600, "min": 60, "s": 1, "ms": 0.001})


def size(count: float) -> str:
    """Spell a number of bytes in decimal units."""
    return _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def number(value: float) -> str:
    """Round a half up, to one decimal under ten and to none above."""
    steps = 10 if value < 10 else 1
    return f"{math.floor(value * steps + 0.5) / steps:,.1f}".removesuffix(".0")


def estimate(row: dict[str, Any]) -> str:
    """Spell an estimate with its interval, and the readings that it rests on."""
    return (
        f"{row['statistic']} of {row['field']}: {row['value']:.4g}"
        + f"{_bounds(row['low'], row['high'])}, from {row['answered']:,} of {row['asked']:,} asked"
        + (f", less {row['faulty']:,} faulty" if row.get("faulty") else "")
    )


def _bounds(low: float | None, high: float | None) -> str:
    if low is None:
        return "" if high is None else f" (at most {high:.4g})"
    return f" (at least {low:.4g})" if high is None else f" ({low:.4g} to {high:.4g})"


def _scaled(value: float, units: dict[str, float]) -> str:
    unit = next((unit for unit, each in units.items() if value >= each), [*units][-1])
    return f"{number(value / units[unit])} {unit}"
