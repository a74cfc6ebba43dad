"""GPX, as a table of strings."""

from collections.abc import Iterator
from io import BytesIO
from xml.etree import ElementTree

import polars as pl

from dense.core.errors import InputError
from dense.traces.file_ranges import FileRange
from dense.traces.formats.frames import Table
from dense.traces.formats.json_documents import Row, batches, table_of
from dense.traces.options import ReadOptions
from dense.traces.positions import WGS84
from dense.traces.read_stats import ReadStats
from dense.traces.roles import Declared
from dense.traces.times import read_times

_RULE = "Each GPX file is one device, unless its tracks overlap in time. Then each track is one."


def gpx_tables(content: bytes, part: FileRange, sensor: str | None, *, alone: bool) -> Iterator[Table]:
    """Read a file's track points or, if none has a time, its timed waypoints. GPX times are in UTC.

    Tracks in different files often share a name, so a track's id begins with its file's, unless the file is `alone`.
    """
    keys = ["track", "time", "lat", "lon", "speed", "ele", "hdop"]
    try:
        tables = [table_of(some, keys + _spellings(sensor, some)) for some in batches(_rows(content))]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{part.path} is not valid GPX: {error}.") from None
    if not tables:
        return
    table, device = pl.concat(tables, how="diagonal"), pl.lit(part.device)
    if len(table.drop_nulls(["track", "time"])):
        table = table.drop_nulls("track")
        if table["track"].n_unique() > 1 and _overlap(table):
            device = pl.col("track") if alone else device + "/" + pl.col("track")
    yield Table(table.with_columns(device_id=device).lazy(), Declared(crs=WGS84, utc=("time",), device_rule=_RULE))


def _overlap(table: pl.DataFrame) -> bool:
    timed = table.select("track", time=read_times(table["time"], ReadOptions(), ReadStats(), "")).drop_nulls()
    spans = timed.group_by("track").agg(a=pl.min("time"), b=pl.max("time")).sort("a")
    return (spans["a"] < spans["b"].cum_max().shift()).any() or spans["a"].is_duplicated().any()


def _spellings(name: str | None, rows: list[Row]) -> list[str]:
    """List the rows' elements that have this name, in any letter case."""
    return sorted(key for key in set().union(*rows) if key.lower() == name.lower()) if name else []


def _rows(content: bytes) -> Iterator[Row]:
    path: list[ElementTree.Element] = []
    track, tracks, names = None, 0, set()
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
            track = f"{element.text} ({track})" if element.text in names else element.text or track
            names.add(track)
        elif tag in ("trkpt", "wpt", "rtept") and path:
            row: Row = {_local_name(child): child.text for child in element.iter()} | element.attrib
            if tag == "trkpt" or "time" in row:
                yield row | {"track": track if tag == "trkpt" else None}
            path[-1].remove(element)


def _local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
