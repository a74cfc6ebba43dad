"""Workbooks. Each sheet becomes CSV, so that titles, headers and values are understood as they are in text."""

from collections.abc import Iterator
from io import BytesIO

import polars as pl
from fastexcel import FastExcelError

from dense.core.errors import InputError
from dense.traces.archives import open_archive
from dense.traces.sources import LARGEST_WHOLE


def sheets_as_text(content: bytes, where: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the text of each sheet that is not empty."""
    if content.startswith(b"PK"):
        with open_archive(BytesIO(content), where) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_WHOLE:
                raise InputError(f"{where} holds over {LARGEST_WHOLE >> 20} MB. Save it as CSV, which has no limit.")
    try:
        sheets = pl.read_excel(
            content, sheet_id=0, has_header=False, infer_schema_length=0, drop_empty_cols=False, raise_if_empty=False
        )
    except (FastExcelError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{where} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    for name, sheet in sheets.items():
        if len(sheet):
            yield name, pl.DataFrame(map(_as_shown, sheet)).write_csv(include_header=False).encode()


def _as_shown(cells: pl.Series) -> pl.Series:
    """Drop the date that a cell with only a time of day is given, and the midnight of a column with only dates."""
    cells = cells.cast(pl.String).str.replace(r"^(1899-12-3[01]|1904-01-01) ", "")
    dates = cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    return cells if dates.str.contains(r"^\d{4}-\d\d-\d\d \d").any() else dates
