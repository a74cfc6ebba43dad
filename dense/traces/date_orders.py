"""Whether 03/04 is March or April. One order holds for a whole trace, so each file must bear it out."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl

from dense.core.errors import InputError
from dense.traces.options import DAY_FIRST, MONTH_FIRST, ReadOptions
from dense.traces.read_stats import FileDates, ReadStats

_DATE = r"^\s*(?:[A-Za-z]+,?\s+)?(\d\d?)[-/, ]+(\d\d?)[-/, ]+(\d{4}|\d\d)"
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
    """List the files that have another header than the trusted ones, or would lie nearer to them in the other order.

    A file that passes is trusted in its turn, so that daily files bear each other out.
    """
    headers, settled = {files[file].header for file in trusted}, set(trusted)
    days = {day for file in trusted for day in _days(files[file].dates, options.month_first)}
    waiting = {
        file: (_days(found.dates, options.month_first), _days(found.dates, not options.month_first))
        for file, found in files.items()
        if file not in settled and any(first != second for first, second, _ in found.dates)
    }
    while days and waiting:
        known = np.array(list(days))
        passed = [
            file
            for file, (read, other) in waiting.items()
            if (options.time_format or files[file].header in headers)
            and (not other or not read or _apart(read, known) <= _apart(other, known))
        ]
        if not passed:
            return list(waiting)
        days.update(day for file in passed for day in waiting.pop(file)[0])
    return []


def _apart(days: list[int], known: np.ndarray) -> int:
    """Add up how far each day is from the nearest known one, counting a week or more as the same."""
    return int(np.abs(np.subtract.outer(days, known)).min(axis=1).clip(max=7).sum())


def _days(dates: Iterable[tuple[int, int, int]], month_first: bool) -> list[int]:
    days = []
    for first, second, year in dates:
        month, day = (first, second) if month_first else (second, first)
        with suppress(ValueError):
            days.append(date(year + 2000 * (year < 100), month, day).toordinal())
    return days
