"""JSON Lines, JSON, GeoJSON and GPX, as tables of strings."""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, BinaryIO
from xml.etree import ElementTree

import polars as pl

from dense.errors import InputError
from dense.files.roles import GEOMETRY_LAT, GEOMETRY_LON
from dense.files.tally import Tally
from dense.fixes import Drop

LARGEST_JSON = 1 << 29
DEEPEST = 4  # of the nested objects whose fields become columns

Row = dict[str, str | None]

_ROWS = 1 << 16
_LINE_TIMES = ("coordTimes", "times", "timestamps")
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def is_json_lines(head: bytes) -> bool:
    """Whether a file has an object on each line, whatever its extension says."""
    lines = [line.strip() for line in head.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()][:2]
    return len(lines) == 2 and lines[1].startswith(b"{") and isinstance(_parsed(lines[0]), dict)


def line_keys(head: bytes) -> tuple[list[str], bool]:
    """The columns that the first lines have between them, and whether those lines are flat objects."""
    records = [record for record in map(_parsed, head.splitlines()) if isinstance(record, dict)]
    flat = not any(isinstance(value, dict | list) for record in records for value in record.values())
    return _keys(row for record in records for row in _rows(record)), flat


def json_lines_table(block: bytes, keys: Sequence[str], flat: bool, tally: Tally) -> pl.DataFrame:
    if flat:
        try:
            return pl.read_ndjson(block, schema=dict.fromkeys(keys, pl.String))
        except pl.exceptions.PolarsError:
            pass  # some line is broken, and must cost only itself
    return _table(list(_sound(map(_parsed, filter(bytes.strip, block.splitlines())), tally)), keys)


def json_tables(content: bytes, where: str, tally: Tally) -> Iterator[pl.DataFrame]:
    """A GeoJSON document, a list of objects, or an object that holds one such list."""
    if len(content) > LARGEST_JSON:
        raise InputError(f"{where} is over {LARGEST_JSON >> 20} MB. Save it as JSON Lines, which has no limit.")
    try:
        document = _decode(content.decode("utf-8-sig", "backslashreplace"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list) and value and type(value[0]) is dict]
        document = document.get("features", lists[0] if len(lists) == 1 else [document])
    if not isinstance(document, list):
        raise InputError(f"{where} holds neither GeoJSON features nor a list of objects.")
    rows = list(_sound(document, tally))
    if rows:
        yield _table(rows, _keys(rows))


def gpx_tables(file: BinaryIO, device: str, where: str) -> Iterator[pl.DataFrame]:
    """Track points and timed waypoints. The device is the file, unless it holds several tracks at the same time."""
    rows = _gpx_rows(file)
    keys = ["track", "time", "lat", "lon", "speed", "ele", "hdop"]
    try:
        tables = [_table(some, keys) for some in iter(lambda: list(islice(rows, _ROWS)), [])]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{where} is not valid GPX: {error}.") from None
    if tables:
        table = pl.concat(tables)
        spans = table.drop_nulls(["track", "time"]).group_by("track").agg(a=pl.min("time"), b=pl.max("time")).sort("a")
        concurrent = (spans["a"] < spans["b"].cum_max().shift()).any() or spans["a"].is_duplicated().any()
        yield table.with_columns(device_id=pl.col("track").fill_null(device) if concurrent else pl.lit(device))


def _gpx_rows(file: BinaryIO) -> Iterator[Row]:
    path: list[ElementTree.Element] = []
    track, tracks = None, 0
    for event, element in ElementTree.iterparse(file, ("start", "end")):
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


def _parsed(line: bytes) -> Any:
    try:
        return _decode(line.decode(errors="backslashreplace").strip("\ufeff\x1e,\r\n\t "))
    except (ValueError, RecursionError):
        return None


def _sound(records: Iterable[Any], tally: Tally) -> Iterator[Row]:
    for record in records:
        if isinstance(record, dict):
            yield from _rows(record)
        else:
            tally.drop(Drop.MALFORMED, 1)


def _rows(record: dict[str, Any]) -> Iterator[Row]:
    """One row for an object or a Point feature, and one for each position of a line that lists its times."""
    if "geometry" not in record or not isinstance(record["geometry"], dict | None):
        yield _flat(record)
        return
    geometry, properties = record["geometry"] or {}, record.get("properties")
    fields = {key: value for key, value in record.items() if key not in ("type", "geometry", "properties")}
    fields |= properties if isinstance(properties, dict) else {}
    row, positions = _flat(fields), geometry.get("coordinates")
    nested = fields.get("coordinateProperties")
    lists = fields | nested if isinstance(nested, dict) else fields
    times = next((lists[key] for key in _LINE_TIMES if isinstance(lists.get(key), list)), None)
    if geometry.get("type") == "Point" or times is None or not isinstance(positions, list):
        yield row | _position(positions)
        return
    if geometry.get("type") == "MultiLineString":
        positions, times = ([*chain(*(s for s in lines if isinstance(s, list)))] for lines in (positions, times))
    for position, time in zip_longest(positions, times):
        yield row | _position(position) | {"time": _text(time)}


def _position(position: Any) -> Row:
    lon, lat = position[:2] if isinstance(position, list) and len(position) >= 2 else (None, None)
    return {GEOMETRY_LAT: _text(lat), GEOMETRY_LON: _text(lon)}


def _flat(fields: dict[str, Any], prefix: str = "", depth: int = 0) -> Row:
    row: Row = {}
    for key, value in fields.items():
        if isinstance(value, dict) and depth < DEEPEST:
            row |= _flat(value, f"{prefix}{key}.", depth + 1)
        elif not isinstance(value, dict | list):
            row[_text(prefix + key) or ""] = _text(value)
    return row


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    return str(value).lower() if isinstance(value, bool) else None


def _keys(rows: Iterable[Row]) -> list[str]:
    """At most 256, in order of appearance, since each becomes a column of every row."""
    return list(dict.fromkeys(chain.from_iterable(rows)))[:256]


def _table(rows: Sequence[Row], keys: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({key: pl.Series([row.get(key) for row in rows], dtype=pl.String) for key in keys})
