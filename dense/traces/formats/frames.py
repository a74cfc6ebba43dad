"""Typed tables: Parquet files, and pandas, GeoPandas and Polars frames."""

from typing import Any, BinaryIO

import numpy as np
import polars as pl

from dense.core.errors import InputError
from dense.traces.roles import GEOMETRY_LAT, GEOMETRY_LON
from dense.traces.sources import FileRange, is_url, read_whole


def is_frame(source: object) -> bool:
    return isinstance(source, pl.DataFrame | pl.LazyFrame) or hasattr(source, "iloc") or hasattr(source, "num_rows")


def as_polars(frame: Any) -> pl.LazyFrame:
    """Convert a frame to Polars. Points become degrees, and a named or timed pandas index becomes a last column."""
    if not hasattr(frame, "iloc"):
        return unnested((frame if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)).lazy())
    if frame.ndim != 2:
        raise InputError("Give a whole frame, with a column each for the device, time, latitude and longitude.")
    columns = {str(name): _column(column) for name, column in frame.items() if column.dtype.name != "geometry"}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or values.dtype.kind == "M":
            columns.setdefault(str(name or "index_time"), _column(values.to_series()))
    if getattr(frame, "active_geometry_name", None) is not None:
        points = frame.geometry.to_crs(4326) if frame.crs else frame.geometry
        points = points.where((points.geom_type == "Point") & ~points.is_empty, None)
        columns |= {GEOMETRY_LAT: pl.Series(points.y.to_numpy()), GEOMETRY_LON: pl.Series(points.x.to_numpy())}
    return pl.DataFrame(columns).lazy()


def _column(column: Any) -> pl.Series:
    """Convert a pandas column without pyarrow, which pandas does not require."""
    if getattr(column.dtype, "tz", None) is not None:
        return _column(column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
    if column.dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[us]"))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    try:
        codes, distinct = column.factorize()
    except TypeError:  # it holds lists or dictionaries
        codes, distinct = column.map(str, na_action="ignore").factorize()
    return pl.Series([*map(str, distinct), None], dtype=pl.String).gather(codes)


def scan_parquet(file: BinaryIO, part: FileRange) -> pl.LazyFrame:
    """Scan the share of rows that matches the part's share of bytes. Folders named `key=value` add columns."""
    stored = file if is_url(part.path) else part.path
    source = read_whole(file, part, "Unpack it to plain Parquet") if part.gzipped else stored
    table = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    if part.stop - part.start < part.size:
        rows = table.select(pl.len()).collect().item()
        first, last = (rows * offset // part.size for offset in (part.start, part.stop))
        table = table.slice(first, last - first)
    pairs = (folder.partition("=") for folder in part.path.split("/")[:-1] if "=" in folder)
    names = table.collect_schema().names()
    return unnested(table).with_columns(**{key: pl.lit(value) for key, _, value in pairs if key not in names})


def unnested(table: pl.LazyFrame) -> pl.LazyFrame:
    structs = [name for name, dtype in table.collect_schema().items() if dtype == pl.Struct]
    return table.unnest(structs, separator=".") if structs else table
