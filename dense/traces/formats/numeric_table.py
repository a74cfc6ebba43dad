"""Tables of numbers, from a file or a pipe, in blocks as they arrive: delimited text or ARFF, gzipped or not."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from io import BufferedIOBase, BufferedReader
from itertools import chain

import numpy as np
import polars as pl

from dense.core.arrays import Floats, Ints
from dense.core.errors import InputError
from dense.core.units import SECOND_US
from dense.ingest.conditions import MISSING
from dense.online.evaluation import Points
from dense.online.inputs import LARGEST
from dense.traces.formats.csv_layout import HEAD_BYTES, MOST_COLUMNS, Layout, sniff, split
from dense.traces.formats.csv_text import all_columns
from dense.traces.formats.lines import check_line_length
from dense.traces.options import ReadOptions
from dense.traces.read_stats import ReadStats
from dense.traces.times import read_times
from dense.traces.values import numbers

_BLOCK_BYTES = 1 << 21
_HEAD_LINES = 100  # a slow pipe is sniffed once this many have come
_ROW_NUMBERS = ("", "id", "index", "row", "unnamed: 0")
_ARFF_START = re.compile(rb"(?i)(\xef\xbb\xbf)?(\s*%[^\r\n]*[\r\n])*\s*(%[^\r\n]*$|@relation\b|$)")
_ARFF_DATA = re.compile(rb"(?im)^[ \t]*@data[ \t]*[\r\n]")
_ARFF_NAME = re.compile(rb"""(?im)^[ \t]*@attribute\s+(?:'([^']*)'|"([^"]*)"|(\S+))""")
_ARFF_COMMENT = re.compile(rb"(?m)^[ \t]*%.*")


class NumericTable:
    """A table of numbers, read as points in blocks.

    A column is named by its header, in any case, or by its number from 0; -1 is the last. Every column of numbers is a
    coordinate, except the label, the time, those in `ignore` and row numbers.
    """

    def __init__(
        self, file: BufferedReader, where: str, *, label: str | None, time: str | None, ignore: Sequence[str]
    ) -> None:
        self.where = where
        self.rows = self.skipped = 0  # skipped: rows that lack a value
        self._classes: dict[str, int] = {}
        self._dated: bool | None = None
        self._dates = ReadStats()
        self._layout, blocks = _rows(_whole_lines(file, where), where)
        self.names = [name.strip("'") for name in self._layout.header or map(str, range(self._layout.width))]
        self._label, self._time = (None if name is None else self._find(name) for name in (label, time))
        filled = filter(lambda columns: len(columns[0]), map(self._columns, blocks))
        if (first := next(filled, None)) is None:
            raise InputError(f"{where} has no rows.")
        self._blocks = chain([first], filled)
        named = {self._label, self._time, *map(self._find, ignore)}
        others = [at for at in range(len(self.names)) if at not in named]
        self.used = [at for at in others if self.names[at].lower() not in _ROW_NUMBERS and _numeric(first[at])]
        self.passed_over = [at for at in others if at not in self.used]
        if not self.used:
            raise InputError(f"{where} has no column of numbers to cluster.")

    def points(self) -> Iterator[Points]:
        """Yield the complete rows in blocks. Their times are NaN if there is no time column."""
        for columns in self._blocks:
            values = np.column_stack([self._numbers(columns[at], at) for at in self.used])
            complete = ~np.isnan(values.sum(axis=1))
            time = np.full(len(values), np.nan)
            if self._time is not None:
                time = self._times(columns[self._time], self._time)
                complete &= ~np.isnan(time)
            classes = np.zeros(len(values), np.int64) if self._label is None else self._codes(columns[self._label])
            block = Points(self.rows + 1 + np.arange(len(values)), values, time, classes)
            self.rows += len(values)
            self.skipped += len(values) - int(np.count_nonzero(complete))
            yield block if complete.all() else block.take(complete)

    def _find(self, name: str) -> int:
        for same in (str, str.casefold):
            if same(name.strip()) in (names := [same(each) for each in self.names]):
                return names.index(same(name.strip()))
        if re.fullmatch(r"-?\d{1,9}", name.strip()) and -len(self.names) <= int(name) < len(self.names):
            return int(name) % len(self.names)
        headers = f"one of {', '.join(self.names[:50])}, or " if self._layout.header else ""
        raise InputError(
            f"{self.where} has no column {name!r}. Give {headers}a number from 0 to {len(self.names) - 1}."
        )

    def _columns(self, block: bytes) -> list[pl.Series]:
        columns, malformed = all_columns(block, self._layout)
        if malformed:
            width, separator = self._layout.width, self._layout.separator
            lines = (line for line in block.splitlines() if line.count(b'"') % 2 or any(split(line, separator)[width:]))
            example = next(lines, b"")[:100].decode(errors="replace")
            raise InputError(f"{self.where} has a row with an open quote or over {width} fields: {example!r}.")
        return columns

    def _numbers(self, column: pl.Series, at: int) -> Floats:
        return self._checked(numbers(column), column, at, "a finite number")

    def _times(self, column: pl.Series, at: int) -> Floats:
        """Read a time column: numbers as they are, and dates as seconds."""
        if self._dated is None:
            self._dated = not _numeric(column)
        if not self._dated:
            return self._numbers(column, at)
        seconds = read_times(column, ReadOptions(), self._dates, self.where) / SECOND_US
        orders = self._dates.date_orders
        if orders["month_first"] or (orders["either_first"] and not orders["day_first"]):
            example = self._dates.examples["month_first" if orders["month_first"] else "either_first"]
            raise InputError(f"The date {example} may have its month first. Write dates as YYYY-MM-DD.")
        return self._checked(seconds, column, at, "a time")

    def _checked(self, parsed: pl.Series, column: pl.Series, at: int, wanted: str) -> Floats:
        """Return the parsed values, with NaN where one is missing. Any other unusable value is an error."""
        values: Floats = parsed.to_numpy()
        odd = np.flatnonzero(~(np.abs(values) < LARGEST))
        if len(odd) and len(wrong := odd[~_missing(column.gather(odd)).to_numpy()]):
            raise InputError(
                f"Row {self.rows + wrong[0] + 1} of {self.where} has {column[int(wrong[0])][:60]!r} in the column "
                f"{self.names[at]!r}, which is not {wanted}. Correct it, or leave the column out with --ignore."
            )
        return values

    def _codes(self, column: pl.Series) -> Ints:
        column = column.fill_null("").str.normalize("NFKC").str.to_lowercase()
        codes = {
            name: self._classes.setdefault(name, len(self._classes)) for name in column.unique(maintain_order=True)
        }
        return column.replace_strict(codes, return_dtype=pl.Int64).to_numpy()


def _missing(column: pl.Series) -> pl.Series:
    return column.fill_null("").str.to_lowercase().is_in(MISSING)


def _numeric(column: pl.Series) -> bool:
    """Whether most of the first values are numbers."""
    given = column.filter(~_missing(column)).head(_HEAD_LINES // 2)
    return 2 * numbers(given).count() > len(given)


def _whole_lines(file: BufferedReader, where: str) -> Iterator[bytes]:
    """Yield whatever complete lines have arrived, without waiting for more."""
    source: BufferedIOBase = file
    read = file.read1
    if file.peek(2).startswith(b"\x1f\x8b"):
        source = gzip.GzipFile(fileobj=file)
        read = source.read
    held = b""
    try:
        while more := read(_BLOCK_BYTES):
            held += more
            if cut := max(held.rfind(b"\n"), held.rfind(b"\r")) + 1:
                yield held[:cut]
            held = held[cut:]
            check_line_length(len(held), where)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{where} is not a whole gzip file: {error}.") from None
    yield held


def _rows(lines: Iterator[bytes], where: str) -> tuple[Layout, Iterator[bytes]]:
    """Detect the layout, and return it with the lines after the header."""
    head, data = b"", None
    for more in lines:
        head += more
        arff = _ARFF_START.match(head[:HEAD_BYTES])
        data = _ARFF_DATA.search(head) if arff else None
        rows = head.count(b"\n", data.end()) if data else 0 if arff else head.count(b"\n")
        if len(head) >= _BLOCK_BYTES or rows >= _HEAD_LINES:
            break
    if data:
        names = [b"".join(parts).decode(errors="replace") for parts in _ARFF_NAME.findall(head, 0, data.start())]
        first = _ARFF_COMMENT.sub(b"", head[data.end() :])
        if first.lstrip().startswith(b"{") or not 0 < len(names) <= MOST_COLUMNS:
            raise InputError(f"{where} must be dense ARFF, with 1 to {MOST_COLUMNS:,} attributes. Save it as CSV.")
        found = sniff(first[:HEAD_BYTES], where)
        layout = Layout(found.separator if found else ",", tuple(names), len(names), 0)
        return layout, chain([first], (_ARFF_COMMENT.sub(b"", block) for block in lines))
    found = sniff(head[: max(HEAD_BYTES, 4 * head.find(b"\n", HEAD_BYTES // 2))], where)
    if found is None:
        raise InputError(f"{where} does not start with a table of numbers.")
    return found, chain([head[found.start :]], lines)
