"""Splitting delimited text into columns of strings. A stray quote or field spoils only its own row."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from dense.core.arrays import Bools, Bytes, Ints
from dense.core.compiled import borrowing_kernel
from dense.traces.formats.csv_layout import Layout

TAB, NEWLINE, RETURN, UNIT, SPACE, QUOTE = b'\t\n\r\x1f "'


@borrowing_kernel
def ends_line(byte: int) -> bool:
    return (byte == NEWLINE) | (byte == RETURN)


def split_rows(
    text: bytes, layout: Layout, wanted: Sequence[int], needed: int, spans: Ints | None = None
) -> tuple[list[pl.Series], Ints, int]:
    """Split text into the `wanted` columns (rising). Also returns each row's offset, and how many are malformed.

    `text` ends with a newline. Only the (start, stop) `spans` of it are read, if given. A row is malformed if it has
    fewer than `needed` fields or more than the layout's, or an open quote. Empty rows are not counted.
    """
    keep = np.zeros(layout.width, np.bool_)
    keep[list(wanted)] = True
    spans = np.array([[0, len(text)]]) if spans is None else spans
    room = int((spans[:, 1] - spans[:, 0]).sum())
    most = room // max(2, needed) + 1
    clean, offsets = np.empty(room + most * len(wanted), np.uint8), np.empty(most, np.int64)
    data = np.frombuffer(text, np.uint8)
    size, rows, malformed = _copy_rows(data, spans, ord(layout.separator), keep, needed, clean, offsets)
    schema = {str(column): pl.String for column in wanted}
    if not rows:
        return pl.DataFrame(schema=schema).get_columns(), offsets[:0], malformed
    valid = str(clean[:size].data, "utf-8", "backslashreplace").encode()
    table = pl.read_csv(valid, has_header=False, separator=chr(UNIT), quote_char=None, schema=schema)
    return table.get_columns(), offsets[:rows], malformed


@borrowing_kernel
def _pads(byte: int, separator: int) -> bool:
    return (byte == SPACE) | ((byte == TAB) & (separator != TAB))


@borrowing_kernel
def _copy_rows(
    data: Bytes, spans: Ints, separator: int, keep: Bools, needed: int, out: Bytes, offsets: Ints
) -> tuple[int, int, int]:
    """Copy the kept fields of each well-formed row, trimmed and unquoted, as one line with UNIT between them."""
    size = rows = malformed = 0
    for span in range(len(spans)):
        at, stop = spans[span, 0], spans[span, 1]
        while at < stop:
            end, written, fields, filled = _copy_row(data, at, stop, separator, keep, out, size)
            if fields < 0 or (filled and fields < needed):
                malformed += 1
                while not ends_line(data[at]):
                    at += 1
                end = at
            elif filled:
                for column in range(fields, len(keep)):
                    if keep[column]:
                        out[written] = UNIT
                        written += 1
                out[written - 1] = NEWLINE
                offsets[rows] = at
                size, rows = written, rows + 1
            at = end + 1
    return size, rows, malformed


@borrowing_kernel
def _copy_row(
    data: Bytes, at: int, stop: int, separator: int, keep: Bools, out: Bytes, size: int
) -> tuple[int, int, int, bool]:
    """Copy one row. Returns where it ends, the output's size, its fields (−1 if broken) and if any has text.

    A quoted field may span lines, but one that swallows a whole row's worth of separators began with a stray quote.
    """
    fields, filled = 0, False
    while True:
        while _pads(data[at], separator):
            at += 1
        if separator == SPACE and ends_line(data[at]):
            return at, size, fields, filled
        start = size
        if data[at] == QUOTE:
            swallowed, spans_lines = 0, False
            at += 1
            while data[at] != QUOTE or data[at + 1] == QUOTE:
                swallowed += data[at] == separator
                spans_lines |= ends_line(data[at])
                if at + 1 >= stop or (spans_lines and swallowed >= len(keep) - 1):
                    return at, size, -1, True
                out[size] = max(data[at], SPACE)
                size += 1
                at += 2 if data[at] == QUOTE else 1
            at += 1
        while not (data[at] == separator or ends_line(data[at]) or (separator == SPACE and data[at] == TAB)):
            out[size] = max(data[at], SPACE)
            size += 1
            at += 1
        while size > start and out[size - 1] == SPACE:
            size -= 1
        if size > start:
            filled = True
            if fields >= len(keep):
                return at, size, -1, True
        if fields < len(keep) and keep[fields]:
            out[size] = UNIT
            size += 1
        else:
            size = start
        fields += 1
        if ends_line(data[at]):
            return at, size, fields, filled
        at += 1
