"""The fast path for delimited text, which parses the simplest rows from bytes to columns in one pass.

It takes a row that has no quotes or padding, an ASCII id, an ISO 8601 or Unix time, and decimals of at most 15 digits,
which one division converts exactly. Other rows are left to `csv_tolerant`, which gives the same values for these.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from dense.core.arrays import Bools, Bytes, Floats, Ints
from dense.core.compiled import borrowing_kernel
from dense.traces.formats.csv_tolerant import SPACE, ends_line
from dense.traces.ids import SEED, hash_byte

PADDING = b"\n" * 32  # ends the text, so that a time can be read without checking bounds
NUMBERS = ("lat", "lon", "speed", "battery", "accuracy")

_SKIP, _ID, _TIME = -1, -2, -3
_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _COLON, _T, _Z = b"+,-.0:TZ"
_LONGEST_ID = 64
_SHORTEST_ROW = 13
_TENS = 10.0 ** np.arange(16)
_MONTH_STARTS = np.arange("1900-01", "2200-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)


@dataclass(frozen=True)
class FastRows:
    """The rows that the fast path parsed, and where the lines are that it could not."""

    key: Ints
    time_us: Ints
    zoned: Bools  # the time is an instant, not a wall-clock reading
    numbers: dict[str, Floats]
    offset: Ints  # where the id starts or, with no id column, the row
    rest: Ints  # (start, stop) of each run of other lines


def read_fast(text: bytes, separator: str, width: int, at: dict[str, int]) -> FastRows:
    """Parse the simple rows of text that has no quotes and ends with PADDING."""
    present = [role for role in NUMBERS if role in at]
    kinds = np.full(width, _SKIP)
    for role, column in at.items():
        kinds[column] = {"id": _ID, "time": _TIME}.get(role) or present.index(role)
    most = len(text) // _SHORTEST_ROW + 1
    key, time_us, offset = (np.empty(most, np.int64) for _ in range(3))
    zoned, values, rest = np.empty(most, np.bool_), np.empty((len(present), most)), np.empty((most + 1, 2), np.int64)
    data = np.frombuffer(text, np.uint8)
    rows, runs = _scan(data, ord(separator), kinds, key, time_us, zoned, values, offset, rest)
    found = dict(zip(present, values[:, :rows], strict=True))
    return FastRows(key[:rows], time_us[:rows], zoned[:rows], found, offset[:rows], rest[:runs])


def ids_at(text: bytes, separator: str, offsets: Ints) -> pl.Series:
    """Copy out the ids that start at these offsets."""
    letters = np.zeros((len(offsets), _LONGEST_ID), np.uint8)
    _copy_ids(np.frombuffer(text, np.uint8), ord(separator), offsets, letters)
    return pl.Series(letters.view(f"S{_LONGEST_ID}").ravel()).cast(pl.String)


@borrowing_kernel
def _copy_ids(data: Bytes, separator: int, offsets: Ints, letters: Bytes) -> None:
    for row in range(len(offsets)):
        at = offsets[row]
        while data[at] != separator and not ends_line(data[at]):
            letters[row, at - offsets[row]] = data[at]
            at += 1


@borrowing_kernel
def _byte(data: Bytes, at: int) -> int:
    """Read one byte. The index is unsigned, which spares the check for a negative one."""
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@borrowing_kernel
def _digits(data: Bytes, at: int, value: int) -> tuple[int, int]:
    """Append a run of digits to `value`. Returns where the run ends, and the value."""
    while _ZERO <= _byte(data, at) <= _ZERO + 9:
        value = value * 10 + _byte(data, at) - _ZERO
        at += 1
    return at, value


@borrowing_kernel
def _pair(data: Bytes, at: int) -> int:
    """Parse two digits. Anything else gives a number too great for any part of a time."""
    tens, ones = _byte(data, at) - _ZERO, _byte(data, at + 1) - _ZERO
    return tens * 10 + ones if (tens >= 0) & (tens <= 9) & (ones >= 0) & (ones <= 9) else 9999


@borrowing_kernel
def _decimal(data: Bytes, at: int, separator: int) -> tuple[int, float]:
    """Parse a number. Returns where it ends, or −1, and its value. An empty field is NaN."""
    negative = _byte(data, at) == _MINUS
    start = at + negative
    at, value = _digits(data, start, 0)
    whole, places = at - start, 0
    if whole and (_byte(data, at) == _POINT or (_byte(data, at) == _COMMA and separator != _COMMA)):
        at, value = _digits(data, at + 1, value)
        places = at - start - whole - 1
    if whole == 0 or whole + places > 15:
        return (-1 if negative or whole else at), math.nan
    return at, (-1.0 if negative else 1.0) * (value / _TENS[places])


@borrowing_kernel
def _time(data: Bytes, at: int, separator: int) -> tuple[int, int, bool]:
    """Parse a time. Returns where it ends, or −1; its microseconds; and whether it is independent of the zone."""
    if _byte(data, at + 4) != _MINUS:
        end, count = _digits(data, at, 0)
        valid = (end - at == 10 or end - at == 13) and _byte(data, at) != _ZERO
        return (end if valid else -1), count * (1_000_000 if end - at == 10 else 1000), True
    year, month, day = _pair(data, at) * 100 + _pair(data, at + 2), _pair(data, at + 5), _pair(data, at + 8)
    hour, minute, second = _pair(data, at + 11), _pair(data, at + 14), _pair(data, at + 17)
    gap = _byte(data, at + 10)
    punctuated = (_byte(data, at + 7) == _MINUS) & (_byte(data, at + 13) == _COLON) & (_byte(data, at + 16) == _COLON)
    dated = (year >= 1900) & (year < 2200) & (month >= 1) & (month <= 12) & (day >= 1)
    if not (punctuated & dated & (hour < 24) & (minute < 60) & (second < 60) & ((gap == _T) | (gap == SPACE))):
        return -1, 0, False
    months = (year - 1900) * 12 + month - 1
    days = _MONTH_STARTS[months] + day - 1
    if days >= _MONTH_STARTS[months + 1] or gap == separator:
        return -1, 0, False
    time_us = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000
    at += 19
    if _byte(data, at) == _POINT:
        end, fraction = _digits(data, at + 1, 0)
        if not 1 <= end - at - 1 <= 9:
            return -1, 0, False
        time_us += fraction * int(_TENS[10 - (end - at)]) // 1000
        at = end
    sign = _byte(data, at)
    if (sign == _PLUS) | (sign == _MINUS):
        hour, minute = _pair(data, at + 1), _pair(data, at + 4)
        end = at + 6 if (hour < 24) & (minute < 60) & (_byte(data, at + 3) == _COLON) else -1
        return end, time_us + (hour * 60 + minute) * (60_000_000 if sign == _MINUS else -60_000_000), True
    return at + (sign == _Z), time_us, sign == _Z


@borrowing_kernel
def _id(data: Bytes, at: int, separator: int) -> tuple[int, int]:
    """Hash an id. Returns where it ends, or −1, and its key."""
    start, key = at, SEED
    while SPACE <= _byte(data, at) < 128 and _byte(data, at) != separator:
        key = hash_byte(key, _byte(data, at))
        at += 1
    valid = 0 < at - start <= _LONGEST_ID and _byte(data, start) != SPACE and _byte(data, at - 1) != SPACE
    return (at if valid else -1), key


@borrowing_kernel
def _scan(
    data: Bytes,
    separator: int,
    kinds: Ints,
    key: Ints,
    time_us: Ints,
    zoned: Bools,
    values: Floats,
    offset: Ints,
    rest: Ints,
) -> tuple[int, int]:
    """Fill the columns with the simple rows, and `rest` with the runs of other lines. Returns how many of each."""
    at = rows = runs = 0
    in_run = False
    while at < len(data):
        if ends_line(_byte(data, at)):
            at += 1
            continue
        line = offset[rows] = at
        for column in range(len(kinds)):
            kind, start = kinds[column], at
            if kind >= 0:
                at, values[kind, rows] = _decimal(data, at, separator)
            elif kind == _TIME:
                at, time_us[rows], zoned[rows] = _time(data, at, separator)
            elif kind == _ID:
                offset[rows] = at
                at, key[rows] = _id(data, at, separator)
            else:
                while _byte(data, at) != separator and _byte(data, at) >= SPACE:
                    at += 1
            if at < 0 or (at == start and separator == SPACE):
                break
            if column == len(kinds) - 1 and ends_line(_byte(data, at)):
                line = -1
            elif _byte(data, at) != separator:
                break
            at += 1
        if line < 0:
            rows, in_run = rows + 1, False
            continue
        if not in_run:
            rest[runs, 0] = line
            runs, in_run = runs + 1, True
        at = line
        while not ends_line(_byte(data, at)):
            at += 1
        rest[runs - 1, 1] = at + 1
    return rows, runs
