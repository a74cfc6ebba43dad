"""Typed tables: Parquet files, and pandas, GeoPandas and Polars frames."""

import json
import re
from dataclasses import dataclass
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from dense.core.errors import InputError
from dense.traces.file_ranges import FileRange, is_url
from dense.traces.opener import read_whole
from dense.traces.positions import WGS84
from dense.traces.roles import GEOMETRY_LAT, GEOMETRY_LON, UNDECLARED, Declared


@dataclass(frozen=True)
class Table:
    """Typed rows, and what their format says about them."""

    rows: pl.LazyFrame
    declared: Declared = UNDECLARED


def is_frame(source: object) -> bool:
    return isinstance(source, pl.DataFrame | pl.LazyFrame) or hasattr(source, "iloc") or hasattr(source, "num_rows")


def as_table(frame: Any) -> Table:
    """Convert a frame to Polars. Points become degrees, and a named or timed pandas index becomes a last column."""
    if not hasattr(frame, "iloc"):
        return Table(unnested((frame if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)).lazy()))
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
    return Table(pl.DataFrame(columns).lazy(), Declared(crs=WGS84 if GEOMETRY_LAT in columns and frame.crs else None))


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


def scan_parquet(file: BinaryIO, part: FileRange) -> Table:
    """Scan the share of rows that matches the part's share of bytes. Folders named `key=value` add columns."""
    if part.packed:
        file = BytesIO(read_whole(file, part, "Unpack it to plain Parquet"))
    source = file if part.packed or is_url(part.path) else part.path
    table = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    schema = table.collect_schema()
    if part.stop - part.start < part.size:
        rows = table.select(pl.len()).collect().item()
        first, last = (rows * offset // part.size for offset in (part.start, part.stop))
        table = table.slice(first, last - first)
    footer = _footer(file)
    geometry, crs = _geometry(pl.read_parquet_metadata(footer).get("geo"), part.path)
    instants = tuple(name for name, dtype in schema.items() if dtype == pl.Datetime and _is_int96(name, footer))
    pairs = (folder.partition("=") for folder in part.path.split("/")[:-1] if "=" in folder)
    folders = {key: pl.lit(value) for key, _, value in pairs if key not in schema}
    return Table(unnested(table, geometry).with_columns(**folders), Declared(geometry, crs, instants))


def _footer(file: BinaryIO) -> bytes:
    """Read a Parquet file's metadata, as a file of its own with no rows."""
    end = file.seek(-8, 2)
    file.seek(max(0, end - int.from_bytes(file.read(4), "little")))
    return b"PAR1" + file.read()


def _is_int96(name: str, footer: bytes) -> bool:
    """Tell whether a column has Spark's and Hive's type for an instant, which Polars shows as a time with no zone.

    Polars does not expose physical types, so this looks for the column's entry in the schema: the type INT96, perhaps
    a length, a repetition, and the name.
    """
    spelt = re.escape(bytes([len(name.encode()) % 128]) + name.encode())
    return re.search(rb"(?s)\x15\x06(\x25|\x15.{1,2}\x15)[\x00\x02]\x18" + spelt, footer) is not None


def _geometry(metadata: str | None, where: str) -> tuple[str | None, str | None]:
    """Find GeoParquet's primary column, if it may hold points, and its reference system, if that is known."""
    if metadata is None:
        return None, None
    try:
        geo = json.loads(metadata)
        column = geo["columns"][geo["primary_column"]]
        if not any(shape.startswith("Point") for shape in column.get("geometry_types") or ["Point"]):
            return None, None
        crs = column.get("crs", WGS84)
        if isinstance(crs, dict):
            crs = "{authority}:{code}".format(**crs["id"]) if "id" in crs else json.dumps(crs)
        return str(geo["primary_column"]), crs and str(crs)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"The GeoParquet metadata of {where} is not valid. Export the file again.") from None


def unnested(table: pl.LazyFrame, but: str | None = None) -> pl.LazyFrame:
    structs = [name for name, dtype in table.collect_schema().items() if dtype == pl.Struct and name != but]
    return table.unnest(structs, separator=".") if structs else table
