"""Detecting the layout of a text table from its first lines."""

import codecs
import csv
import re
from collections import Counter
from dataclasses import dataclass

from dense.core.errors import InputError
from dense.traces.roles import NotATrace

HEAD_BYTES = 1 << 16
BLANKS = " "
MOST_COLUMNS = 4096

_LINES = 60
_VALUE = re.compile(
    r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?°? ?[NSEW]?"
    r"|[^,;|\t]{0,20}\d:\d\d[^,;|\t]{0,24}|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d+°[\d.'\"′″ ]+[NSEW]"
    r"|(SRID=\d+;)?(?i:point) ?Z? ?\([-\d. ]+\)|[(\[]?-?\d+\.\d+(, ?| )-?\d+\.\d+[)\]]?|0[01][0-9A-Fa-f]{40,}"
)
_BEFORE_CLOCK = re.compile(rb"(?<=\d) (?=\d\d?:\d\d)")
_DIGITS = b"0123456789-"


@dataclass(frozen=True)
class Layout:
    """A text table's separator and header, and where its rows start."""

    separator: str  # BLANKS stands for any run of spaces and tabs
    header: tuple[str, ...] | None
    width: int
    start: int  # the offset of the first byte after the title and header
    joins_clock: bool = False  # the blank between a date and its time of day separates nothing
    opening: bytes = b""  # everything before `start` or, if that is nothing, the first row without its digits

    def fits(self, head: bytes) -> bool:
        """Tell whether another file starts in the same way, which spares sniffing each of thousands."""
        if self.start:
            return self.header is not None and head.startswith(self.opening)
        return head[:400].translate(None, _DIGITS).startswith(self.opening)


def sniff(head: bytes, where: str, *, split_clock: bool = False) -> Layout | None:
    """Find the separator, title and header in a file's first `HEAD_BYTES`. None if no line holds a number or time.

    With `split_clock`, a blank between a date and a time of day separates two columns even where no header says so.
    """
    if head[:1024].count(0) > len(head[:1024]) // 8 or head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{where} is not UTF-8 text. Give a workbook or zip its extension, or save it as CSV UTF-8.")
    skip = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = [line for line in re.compile(rb"[^\r\n]+(\r\n?|\n|$)").finditer(head, skip) if line[0].strip(b",; \t\r\n")]
    if len(head) >= HEAD_BYTES and len(lines) > 2:
        lines.pop()
    lines = lines[: _LINES * 4]
    separator = _separator([line[0] for line in lines[-_LINES:]])
    if separator is None:
        return None
    rows = [split(line[0], separator) for line in lines]
    values = [_count_values(row) for row in rows]
    usual = _mode([count for count in values if count])
    first = next(index for index, count in enumerate(values) if count >= min(usual, max(3, usual // 2)))
    width = _mode([len(row) for row, count in zip(rows, values, strict=True) if count >= usual])
    if width > MOST_COLUMNS:
        raise InputError(f"{where} has {width:,} columns. At most {MOST_COLUMNS:,} are read.")
    clocks = len(_BEFORE_CLOCK.findall(lines[first][0])) if separator == BLANKS else 0
    headers = [index for index in range(first) if _could_name(rows[index], width - clocks)]
    if headers:
        best = max(headers, key=lambda index: (_names_latitude(rows[index]), -abs(len(rows[index]) - width)))
        header, start = [rows[best][0].lstrip("# "), *rows[best][1:]], lines[best].end()
        header = header[1:] if separator == BLANKS and not header[0] else header
        joins = len(header) < len(rows[first]) and clocks > 0
        if len(header) == width - 1 and not joins and rows[first][-1] and re.match(rb'"\d+"', lines[first][0]):
            header.insert(0, "")  # R writes row names without naming their column
        return Layout(separator, tuple(header), len(header), start, joins, head[:start])
    first = next((at for at in range(first) if values[at] > (len(rows[at]) < width)), first)  # a bad row is no title
    start, joins = lines[first].start() if first else skip, clocks > 0 and not split_clock
    opening = lines[first][0].translate(None, _DIGITS)
    return Layout(separator, None, width - clocks * joins, start, joins, opening)


def plt_layout(head: bytes, where: str) -> Layout:
    """Give the fixed layout of a GeoLife track, whose rows follow six lines of preamble."""
    if not (preamble := re.match(rb"(?i)[^\r\n]{0,4}geolife(?:[^\r\n]*(?:\r\n?|\n|$)){6}", head)):
        raise NotATrace(f"{where} does not start as GeoLife's .plt files do. Save it as GPX or CSV.")
    return Layout(",", ("lat", "lon", "", "altitude", "days", "date", "time"), 7, preamble.end())


def split(line: bytes, separator: str) -> list[str]:
    """Split one line into its fields."""
    text = line.decode(errors="backslashreplace").strip("\r\n")
    if separator == BLANKS:
        text = text.replace("\t", " ").strip()
    return [field.strip() for field in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def join_clocks(text: bytes) -> bytes:
    """Put a T between each date and its time of day. No offset changes."""
    return _BEFORE_CLOCK.sub(b"T", text)


def _separator(lines: list[bytes]) -> str | None:
    """Pick the separator that reveals the most values. Blanks also occur inside fields, so they come last."""
    found = {
        separator: [_count_values(split(line, separator)) for line in lines]
        for separator in ("\t", ";", "|", ",", BLANKS)
    }
    best = max("\t;|,", key=lambda separator: sum(found[separator]))
    if sum(count > 1 for count in found[best]) * 2 >= max(1, sum(count > 1 for count in found[BLANKS])):
        return best
    best = max(found, key=lambda separator: sum(found[separator]))
    return best if any(found[best]) else None


def _count_values(row: list[str]) -> int:
    return sum(_VALUE.fullmatch(field) is not None for field in row)


def _mode(counts: list[int]) -> int:
    frequency = Counter(counts)
    return max(frequency, key=lambda count: (frequency[count], count))


def _could_name(row: list[str], width: int) -> bool:
    return _names_latitude(row) or (not _count_values(row) and sum(map(bool, row)) * 2 > width)


def _names_latitude(row: list[str]) -> bool:
    return len(row) > 2 and any(re.match(r"lat(itude)?\b", field.lower()) for field in row)
