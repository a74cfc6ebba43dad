"""JSON Lines, JSON and GeoJSON, as tables of strings."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import polars as pl

from dense.core.errors import InputError
from dense.core.fixes import Drop
from dense.traces.formats.json_scanner import DECODER, json_objects
from dense.traces.read_stats import ReadStats
from dense.traces.roles import GEOMETRY_LAT, GEOMETRY_LON

DEEPEST = 4  # of the nested objects whose fields become columns

Row = dict[str, str | None]

_ROWS = 1 << 13
_LINE_TIMES = ("coordTimes", "times", "timestamps", "datetimes")


def is_json_lines(head: bytes) -> bool:
    """Tell whether a file has an object on each line, whatever its extension says."""
    lines = [line.strip() for line in head.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()][:2]
    return len(lines) == 2 and lines[1].startswith(b"{") and isinstance(_parsed(lines[0]), dict)


def line_keys(head: bytes) -> tuple[list[str], bool]:
    """List the columns that the first lines have between them, and tell whether those lines are flat objects."""
    found = [record for record in map(_parsed, head.splitlines()) if isinstance(record, dict)]
    flat = not any(isinstance(value, dict | list) for record in found for value in record.values())
    return _keys(row for record in found for row in _rows(record)), flat


def json_lines_table(block: bytes, keys: Sequence[str], flat: bool, stats: ReadStats) -> pl.DataFrame:
    if flat:
        try:
            return pl.read_ndjson(block, schema=dict.fromkeys(keys, pl.String))
        except pl.exceptions.PolarsError:
            pass  # some line is broken, and must cost only itself
    return table_of(list(_object_rows(map(_parsed, filter(bytes.strip, block.splitlines())), stats)), keys)


def json_tables(content: bytes, where: str, stats: ReadStats) -> Iterator[pl.DataFrame]:
    """Read a GeoJSON document, a list of objects, or an object that holds one such list."""
    rows = _object_rows(json_objects(content.decode("utf-8-sig", "backslashreplace")), stats)
    keys: list[str] = []
    tables = []
    try:
        for some in batches(rows):
            keys = _keys([dict.fromkeys(keys), *some])
            tables.append(table_of(some, keys))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None
    if tables:
        yield pl.concat(tables, how="diagonal")


def batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    return iter(lambda: list(islice(rows, _ROWS)), [])


def _parsed(line: bytes) -> Any:
    try:
        return DECODER.decode(line.decode(errors="backslashreplace").strip("\ufeff\x1e,\r\n\t "))
    except (ValueError, RecursionError):
        return None


def _object_rows(found: Iterable[Any], stats: ReadStats) -> Iterator[Row]:
    for record in found:
        if isinstance(record, dict):
            yield from _rows(record)
        else:
            stats.drop(Drop.MALFORMED, 1)


def _rows(record: dict[str, Any]) -> Iterator[Row]:
    """Yield one row for an object or a Point feature, and one for each position of a line that lists its times."""
    if isinstance(moving := record.get("temporalGeometry"), dict):  # of OGC Moving Features
        own = record["properties"] if isinstance(record.get("properties"), dict) else {}
        timed = own | {"datetimes": moving.get("datetimes")}
        record = {key: record[key] for key in {"id"} & {*record}} | {"geometry": moving, "properties": timed}
    if "geometry" not in record or not isinstance(record["geometry"], dict | None):
        yield _flat(record)
        return
    geometry, properties = record["geometry"] or {}, record.get("properties")
    fields = {key: value for key, value in record.items() if key not in ("type", "geometry", "properties")}
    fields |= properties if isinstance(properties, dict) else {}
    row = _flat({key: value for key, value in fields.items() if not isinstance(value, list)})
    positions = geometry.get("coordinates")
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
        if isinstance(value, dict) and value.get("type") == "Point" and GEOMETRY_LAT not in row:
            row |= _position(value.get("coordinates"))
        elif isinstance(value, list) and len(value) in (2, 3) and all(isinstance(each, str) for each in value):
            row[_text(prefix + key) or ""] = _text(",".join(value))  # it may be a position
        elif isinstance(value, dict) and depth < DEEPEST:
            row |= _flat(value, f"{prefix}{key}.", depth + 1)
        elif not isinstance(value, dict | list):
            row[_text(prefix + key) or ""] = _text(value)
    return row


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    return str(value).lower() if isinstance(value, bool) else None


def _keys(rows: Iterable[Row]) -> list[str]:
    """List the rows' first 256 keys, in order of appearance. Each becomes a column of every row, hence the limit."""
    return list(dict.fromkeys(chain.from_iterable(rows)))[:256]


def table_of(rows: Sequence[Row], keys: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({key: pl.Series([row.get(key) for row in rows], dtype=pl.String) for key in keys})
