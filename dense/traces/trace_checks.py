"""Checks that need the whole trace: the order of its dates, swapped coordinates, and whether any fix is left."""

from dataclasses import replace

from dense.core.errors import InputError
from dense.core.fixes import Drop
from dense.traces.options import MONTH_FIRST, ReadOptions
from dense.traces.read_stats import ReadStats

_ENOUGH_SWAPPED = 1_000_000
_CHOOSE = "Add --time-format day-first or --time-format month-first."
_ADVICE = {
    Drop.MALFORMED: "Check that --columns matches the rows.",
    Drop.NO_DEVICE: "Point out the device's column with --columns id=NAME.",
    Drop.NO_TIME: "Point out the time's column with --columns, or give --time-format, as in '%d/%m/%Y %H:%M'.",
    Drop.NO_POSITION: "Point out the coordinates with --columns lat=NAME,lon=NAME.",
    Drop.OUT_OF_RANGE: "Coordinates must be WGS 84 degrees, not projected metres. Check --columns.",
    Drop.FILTERED: "Loosen --where.",
}


def reread_options(options: ReadOptions, stats: ReadStats, *, finished: bool) -> ReadOptions | None:
    """Return options for reading again if the dates have proved to be month first, or else None."""
    if stats.swappable > max(_ENOUGH_SWAPPED, 10 * stats.accepted):
        _refuse_swap(options, stats)
    orders = stats.date_orders
    proven = orders["month_first"] > 10 * orders["day_first"] and (finished or orders["month_first"] >= 100)
    return replace(options, time_format=MONTH_FIRST) if proven and options.time_format is None else None


def check_trace(options: ReadOptions, stats: ReadStats) -> None:
    """Refuse a trace that was misread, or may have been."""
    examples, orders = stats.examples, stats.date_orders
    if options.time_format is None:
        if orders["month_first"] * 10 > orders["day_first"]:
            both = f"{examples['day_first']} and {examples['month_first']}"
            raise InputError(f"The dates come in two orders: {both}. Rewrite them, or keep one order. {_CHOOSE}")
        if orders["either_first"] and not orders["day_first"]:
            raise InputError(f"The date {examples['either_first']} is ambiguous: day or month first? {_CHOOSE}")
    if stats.swappable > stats.accepted + stats.dropped[Drop.FILTERED]:
        _refuse_swap(options, stats)
    if options.points and len(stats.has_ids) > 1:
        raise InputError("Some files have an id column and some have none. Add --columns id=- to ignore the ids.")
    unread = f"The time {examples['time']} could not be read." if "time" in examples else ""
    if not stats.received:
        raise InputError("There are no rows to read.")
    if not stats.accepted:
        reasons = stats.reasons()
        counts = ", ".join(f"{rows:,} {reason}" for reason, rows in reasons.items())
        words = [f"No row is a usable fix ({counts}).", unread, *stats.notes, _ADVICE.get(Drop(next(iter(reasons))))]
        raise InputError(" ".join(filter(None, words)))
    if stats.date_only >= stats.accepted and not options.columns:
        raise InputError(
            "The times are dates with no time of day. If another column has it, add --columns date=NAME,time=NAME. "
            "To put every fix at midnight, add --columns time=NAME."
        )
    if unread:
        stats.note(unread)


def _refuse_swap(options: ReadOptions, stats: ReadStats) -> None:
    given = [name.lower() for name in options.by_position(has_header=False)]
    swapped = ",".join({"lat": "lon", "lon": "lat"}.get(name, name) for name in given)
    option = swapped if {"lat", "lon"} <= {*given} else "lat=NAME,lon=NAME"
    raise InputError(
        f"Latitude and longitude look swapped: {stats.swappable:,} of {stats.received:,} rows have a latitude beyond "
        f"90° that would do as a longitude. Exchange them with --columns {option}"
    )
