"""GPX, as a table of strings."""

from collections.abc import Iterator
from io import BytesIO
from xml.etree import ElementTree

import polars as pl

from dense.core.errors import InputError
from dense.traces.formats.json_documents import Row, batches, table_of


def gpx_tables(content: bytes, device: str, where: str, sensor: str | None) -> Iterator[pl.DataFrame]:
    """Read track points and timed waypoints. The device is the file, unless its tracks overlap in time."""
    rows = _rows(content)
    keys = ["track", "time", "lat", "lon", "speed", "ele", "hdop"]
    try:
        tables = [table_of(some, keys + _spellings(sensor, some)) for some in batches(rows)]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{where} is not valid GPX: {error}.") from None
    if tables:
        table = pl.concat(tables, how="diagonal")
        spans = table.drop_nulls(["track", "time"]).group_by("track").agg(a=pl.min("time"), b=pl.max("time")).sort("a")
        concurrent = (spans["a"] < spans["b"].cum_max().shift()).any() or spans["a"].is_duplicated().any()
        yield table.with_columns(device_id=pl.col("track").fill_null(device) if concurrent else pl.lit(device))


def _spellings(name: str | None, rows: list[Row]) -> list[str]:
    """List the rows' elements that have this name, in any letter case."""
    return sorted(key for key in set().union(*rows) if key.lower() == name.lower()) if name else []


def _rows(content: bytes) -> Iterator[Row]:
    path: list[ElementTree.Element] = []
    track, tracks = None, 0
    for event, element in ElementTree.iterparse(BytesIO(content), ("start", "end")):
        tag = _local_name(element)
        if event == "start":
            path.append(element)
            if tag == "trk":
                tracks += 1
                track = f"track {tracks}"
            continue
        path.pop()
        if tag == "name" and path and _local_name(path[-1]) == "trk":
            track = element.text or track
        elif tag in ("trkpt", "wpt", "rtept") and path:
            row: Row = {_local_name(child): child.text for child in element.iter()} | element.attrib
            if tag == "trkpt" or "time" in row:
                yield row | {"track": track if tag == "trkpt" else row.get("name")}
            path[-1].remove(element)


def _local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
