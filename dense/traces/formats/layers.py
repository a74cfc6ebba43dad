"""The point layers of a GeoPackage or Shapefile."""

import re
import warnings
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, BinaryIO

import polars as pl

from dense.core.errors import DenseError, InputError, import_extra
from dense.traces.file_ranges import FileRange, absolute, is_url
from dense.traces.formats.frames import Table
from dense.traces.opener import read_whole
from dense.traces.roles import Declared, NotATrace

_ROWS = 1 << 20
_SIGNATURES = (b"SQLite format 3\0", b"\0\0\x27\x0a")  # GDAL goes by content, and some content names other files


def point_layers(file: BinaryIO, part: FileRange) -> dict[str, Iterator[Table]]:
    """Map the name of each layer that may hold points to its rows, in batches."""
    if not file.read(16).startswith(_SIGNATURES):
        raise InputError(f"{part.path} is not a GeoPackage or Shapefile.")
    try:
        pyogrio = import_extra("pyogrio", "geo")
    except DenseError as error:  # in a folder, it is as likely a map as a trace
        raise NotATrace(f"{part.path} was not read. {error}") from None
    if is_url(part.path) or part.gzipped:
        if ".shp" in part.name.lower():
            raise InputError(f"{part.path} needs the files beside it. Copy them all here, unpacked or in one zip.")
        source: str | bytes = read_whole(file, part, "Give a plain local file")
    else:
        source = f"/vsizip/{{{absolute(part.archive)}}}/{part.member}" if part.archive else absolute(part.path)

    def call(function: Callable[..., Any], **options: object) -> Any:
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # on flaws that GDAL reads past
                return function(source, **options)
        except (RuntimeError, UnicodeError) as error:
            raise InputError(f"{part.path} cannot be read: {error}") from None

    def batches(layer: str) -> Iterator[Table]:
        for start in count(0, _ROWS):
            window = {"layer": layer, "skip_features": start, "max_features": _ROWS}
            facts, _, shapes, fields = call(pyogrio.raw.read, datetime_as_string=True, **window)
            columns = {name: _column(values) for name, values in zip(facts["fields"], fields, strict=True)}
            frame = pl.DataFrame(columns | {"geometry": pl.Series(shapes.tolist(), dtype=pl.Binary)})
            crs = None if "Undefined" in (facts["crs"] or "") else facts["crs"]
            yield Table(frame.lazy(), Declared(geometry="geometry", crs=crs))
            if len(shapes) < _ROWS:
                return

    names = [name for name, shape in call(pyogrio.list_layers) if re.search(r"\bPoint|Unknown", shape or "")]
    if not names:
        raise NotATrace(f"{part.path} has no layer of points. Lines and polygons have no time for each position.")
    return {name: batches(name) for name in names}


def _column(values: Any) -> pl.Series:
    if values.dtype == object:
        return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    return pl.Series(values, nan_to_null=True)
