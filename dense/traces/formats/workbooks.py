"""Workbooks. Each sheet becomes CSV, so that titles, headers and values are understood as they are in text."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from io import BytesIO
from zipfile import BadZipFile, ZipFile

import polars as pl
from fastexcel import FastExcelError

from dense.core.errors import InputError
from dense.traces.archives import open_archive
from dense.traces.opener import LARGEST_WHOLE
from dense.traces.roles import NotATrace

MOST_CELLS = 50_000_000


def sheets_as_text(content: bytes, where: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the text of each sheet that is not empty."""
    if content.startswith(b"PK"):
        with open_archive(BytesIO(content), where) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_WHOLE:
                raise InputError(f"{where} holds over {LARGEST_WHOLE >> 20} MB. Save it as CSV, which has no limit.")
            for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
                _check_extent(archive, name, where)
    try:
        sheets = pl.read_excel(
            content, sheet_id=0, has_header=False, infer_schema_length=0, drop_empty_cols=False, raise_if_empty=False
        )
    except (FastExcelError, pl.exceptions.PolarsError) as error:
        raise NotATrace(f"{where} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    for name, sheet in sheets.items():
        if len(sheet):
            yield name, pl.DataFrame(map(_as_shown, sheet)).write_csv(include_header=False).encode()


def _check_extent(archive: ZipFile, sheet: str, where: str) -> None:
    """Refuse a sheet that declares too many cells. Empty ones take memory too, so one far cell could exhaust it."""
    with suppress(BadZipFile, EOFError, NotImplementedError, zlib.error), archive.open(sheet) as xml:
        if extent := re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', xml.read(4096)):
            columns = reduce(lambda number, letter: 26 * number + letter - 64, extent[1], 0)
            if columns * int(extent[2]) > MOST_CELLS:
                corner = (extent[1] + extent[2]).decode()
                raise InputError(f"A sheet of {where} reaches {corner}, past {MOST_CELLS:,} cells. Save it as CSV.")


def _as_shown(cells: pl.Series) -> pl.Series:
    """Drop the date that a cell with only a time of day is given, and the midnight of a column with only dates."""
    cells = cells.cast(pl.String).str.replace(r"^(1899-12-3[01]|1904-01-01) ", "")
    dates = cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    return cells if dates.str.contains(r"^\d{4}-\d\d-\d\d \d").any() else dates
