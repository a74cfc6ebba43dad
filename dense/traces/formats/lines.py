"""Reading a file's lines in blocks. Parts of one file that are read apart share no line and miss none."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from dense.core.errors import InputError
from dense.traces.file_ranges import FileRange
from dense.traces.formats.csv_layout import HEAD_BYTES, Layout
from dense.traces.sources import TASK_BYTES

LONGEST_LINE = 1 << 24

_QUOTED = re.compile(rb'"[^"]*"')
_ROW = re.compile(rb'(?:"[^"]*"|[^"\r\n])++(?=[\r\n])')
_LINES_TRIED = 200
_BREAK = re.compile(rb"[\r\n]")


def line_blocks(file: BinaryIO, part: FileRange, head: bytes, layout: Layout | None) -> Iterator[bytes]:
    """Yield the part's rows after the header, in blocks. `head` is what has been read of the file's start."""
    start, stop = (layout.start if layout else 0), None
    if part.stop - part.start < part.size:
        start = max(start, _row_start(file, part.start, layout)) if part.start else start
        stop = _row_start(file, part.stop, layout)
        file.seek(start)
        held = b""
    else:
        held = head[start:]
        if not part.gzipped and len(head) >= part.size:
            yield held
            return
    if not part.gzipped and (stop or part.size) - start < 2 * TASK_BYTES:
        yield held + file.read(-1 if stop is None else max(0, stop - start))
        return
    while more := file.read(TASK_BYTES if stop is None else min(TASK_BYTES, stop - file.tell())):
        held += more
        if len(held) >= TASK_BYTES:
            near = len(held) - HEAD_BYTES
            cut = _first_row(held[near:], layout)
            cut = near + cut if cut else max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
            check_line_length(len(held) - cut, part.path)
            yield held[:cut]
            held = held[cut:]
    yield held


def check_line_length(length: int, where: str) -> None:
    if length > LONGEST_LINE:
        raise InputError(f"{where} has a line of over {LONGEST_LINE >> 20} MB. Put each row on its own line.")


def _row_start(file: BinaryIO, offset: int, layout: Layout | None) -> int:
    """Find where a row starts soon after `offset`, or else the file's end."""
    file.seek(offset)
    while window := file.read(HEAD_BYTES):
        if found := _first_row(window, layout):
            return offset + found
        offset += len(window)
    return offset


def _first_row(window: bytes, layout: Layout | None) -> int:
    """Find the start of a line, by preference one that is not inside a quoted field. Returns 0 if there is none."""
    if layout and b'"' in window:
        for gap in islice(_BREAK.finditer(window), _LINES_TRIED):
            row = _ROW.match(window, gap.end())
            if row and _QUOTED.sub(b"", row[0]).count(layout.separator.encode()) >= layout.width - 1:
                return gap.end()
    found = _BREAK.search(window)
    return found.end() if found else 0
