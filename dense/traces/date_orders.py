"""Whether 03/04 is March or April. One order holds for a whole trace, so each file must bear it out."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl

from dense.core.arrays import Ints
from dense.core.errors import InputError
from dense.traces.options import DAY_FIRST, MONTH_FIRST, ReadOptions
from dense.traces.read_stats import FileDates, ReadStats

_DATE = r"^\s*(?:[A-Za-z]+,?\s+)?(\d\d?)[-/, ]+(\d\d?)[-/, ]+(\d{4}|\d\d)"
_NEAR_DAYS = 7
_CHOOSE = "Add --time-format day-first or --time-format month-first."
_REWRITE = "One order holds for all files, so write one file's dates with the year first, or read the files apart."


def record_dates(clock: pl.Series, files: pl.Series, header: tuple[str, ...], stats: ReadStats) -> None:
    """Record each file's distinct dates that have the year last. `files` has each row's file."""
    starts = pl.DataFrame({"file": files, "date": clock.str.head(21).str.replace(r"[T_ ]+\d\d?:.*", "")}).unique()
    dates = starts.select("file", pl.col("date").str.extract_groups(_DATE).struct.unnest().cast(int, strict=False))
    for file, first, second, year in dates.drop_nulls().unique().iter_rows():
        stats.dates.setdefault(file, FileDates(header, set())).dates.add((first, second, year))


def proves_month_first(stats: ReadStats, *, finished: bool) -> bool:
    orders = stats.date_orders
    return orders["month_first"] > 10 * orders["day_first"] and (finished or orders["month_first"] >= 100)


def check_date_orders(options: ReadOptions, stats: ReadStats) -> None:
    """Refuse dates whose order is unknown, or may differ between files."""
    examples, orders, files = stats.examples, stats.date_orders, dict(sorted(stats.dates.items()))
    shown = {file: _shown_order(found) for file, found in files.items()}
    showing = {order: file for file, order in reversed(shown.items()) if order}
    if len(showing) > 1:
        raise InputError(f"{showing[DAY_FIRST]} has the day first, and {showing[MONTH_FIRST]} the month. {_REWRITE}")
    if options.time_format is None and not options.month_first:
        if orders["month_first"] * 10 > orders["day_first"]:
            both = f"{examples['day_first']} and {examples['month_first']}"
            raise InputError(f"The dates come in two orders: {both}. Rewrite them, or keep one order. {_CHOOSE}")
        if orders["either_first"] and not orders["day_first"]:
            every = " It will hold for every file." * (len(files) > 1)
            raise InputError(f"The date {examples['either_first']} is ambiguous: day or month first? {_CHOOSE}{every}")
    order = MONTH_FIRST if options.month_first else DAY_FIRST
    trusted = [file for file in files if shown[file]] or list(files)[:1]
    if doubted := _doubted(files, trusted, options):
        doubt = f"The dates in {doubted[0]} may not be {order} like those in {trusted[0]}."
        if options.time_format is None:
            raise InputError(f"{doubt} If they are, add --time-format {order}. If not: {_REWRITE}")
        stats.note(f"{doubt} {_REWRITE}")


def _shown_order(found: FileDates) -> str | None:
    """The order that nearly all of a file's unambiguous dates have."""
    days = sum(12 < first <= 31 and 1 <= second <= 12 for first, second, _ in found.dates)
    months = sum(12 < second <= 31 and 1 <= first <= 12 for first, second, _ in found.dates)
    return DAY_FIRST if days > 10 * months else MONTH_FIRST if months > 10 * days else None


def _doubted(files: dict[str, FileDates], trusted: list[str], options: ReadOptions) -> list[str]:
    """List the files that the trusted ones do not bear out. A file that they do is trusted in its turn.

    It must have a trusted file's header, and dates that adjoin theirs or lie near them in this order only. If the user
    gave the order, only dates that would lie nearer in the other are doubted.
    """
    headers, stated = {files[file].header for file in trusted}, options.time_format is not None
    days = {file: _days(found.dates, options.month_first) for file, found in files.items()}
    waiting = {file: _days(files[file].dates, not options.month_first) for file in files.keys() - trusted}
    waiting = {file: other for file, other in sorted(waiting.items()) if other and set(other) != set(days[file])}

    def borne_out(file: str, known: Ints) -> bool:
        read, other = _apart(days[file], known), _apart(waiting[file], known)
        if stated:
            return read <= max(1, other) or other > _NEAR_DAYS
        return files[file].header in headers and (read <= 1 or read <= min(other, _NEAR_DAYS))

    while len(known := np.unique([day for file in files.keys() - waiting for day in days[file]])):
        if not (passed := {file for file in waiting if borne_out(file, known)}):
            return list(waiting)
        waiting = {file: other for file, other in waiting.items() if file not in passed}
    return []


def _apart(days: list[int], known: Ints) -> float:
    """Measure how far the days are from the nearest known day, on average."""
    return float(np.abs(np.subtract.outer(days, known)).min(axis=1).mean()) if days else 0


def _days(dates: Iterable[tuple[int, int, int]], month_first: bool) -> list[int]:
    days = []
    for first, second, year in dates:
        month, day = (first, second) if month_first else (second, first)
        with suppress(ValueError):
            days.append(date(year + 2000 * (year < 100), month, day).toordinal())
    return days
