"""Delimited text: CSV, TSV and space-separated."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from dense.core.arrays import Ints
from dense.core.fixes import Drop
from dense.presence.latest import greatest_rows
from dense.traces import conversion
from dense.traces.conversion import ConvertedRows
from dense.traces.file_devices import escaped_name
from dense.traces.file_ranges import FileRange
from dense.traces.formats import csv_fast
from dense.traces.formats.csv_layout import Layout, join_clocks
from dense.traces.formats.csv_tolerant import split_rows
from dense.traces.ids import id_table
from dense.traces.options import DAY_FIRST, MONTH_FIRST, ReadOptions
from dense.traces.read_stats import ReadStats
from dense.traces.roles import Roles
from dense.traces.times import from_local

_SKIPPED = -(1 << 62)  # earlier than any time


def all_columns(block: bytes, layout: Layout) -> tuple[list[pl.Series], int]:
    """Split a block into all its columns, and count its malformed rows."""
    columns, _, malformed = split_rows(_joined([block], layout), layout, range(layout.width), 1)
    return columns, malformed


def read_text(
    blocks: Sequence[tuple[FileRange, bytes]],
    layout: Layout,
    roles: Roles,
    options: ReadOptions,
    stats: ReadStats,
    period_us: int,
) -> Iterator[ConvertedRows]:
    """Convert blocks of one layout. Given a period, only each device's greatest fix in it need be kept."""
    where = blocks[0][0].path + (" or the files after it" if len(blocks) > 1 else "")
    text = _joined([block for _, block in blocks], layout)
    files = None if "id" in roles.at else id_table(pl.Series([part.device for part, _ in blocks]))
    ends = np.cumsum([len(block) + 1 for _, block in blocks])
    rest = None
    if _suits_fast_path(text, roles, options):
        rows = csv_fast.read_fast(text, layout.separator, layout.width, roles.at)
        keys = rows.key if files is None else files["key"].to_numpy()[np.searchsorted(ends, rows.offset, "right")]
        lat, lon = conversion.in_degrees(roles.crs, options, x=rows.numbers["lon"], y=rows.numbers["lat"])
        times = rows.time_us if roles.utc or rows.zoned.all() else _instants(rows, options.tz, stats)
        fixes = conversion.fixes_of(keys, times, rows.numbers | {"lat": lat, "lon": lon}, roles)
        timed = fixes.time_us != _SKIPPED
        stats.drop(Drop.NO_TIME, len(fixes) - np.count_nonzero(timed))
        valid = conversion.without_strays(fixes, conversion.valid_positions(fixes, timed, roles, stats), options, stats)
        stats.accepted += int(np.count_nonzero(valid))
        fixes.time_us[~valid] = _SKIPPED  # so that a dropped row displaces no fix
        kept = greatest_rows(fixes, period_us) if period_us else np.arange(len(fixes))
        kept = kept[valid[kept]]
        fixes, offsets = fixes.take(kept), rows.offset[kept]
        each = greatest_rows(fixes)
        if files is None:
            names = csv_fast.ids_at(text, layout.separator, offsets[each])
        else:
            names = files["name"][np.searchsorted(ends, offsets[each], "right")]
        conversion.note_roles(roles, options, stats)
        yield ConvertedRows(fixes, pl.DataFrame({"key": fixes.device[each], "name": names}), bool(period_us))
        rest = rows.rest
    if rest is None or len(rest):
        wanted = conversion.wanted_columns(roles, options, where)
        found, offsets, malformed = split_rows(text, layout, wanted, roles.needed, rest)
        stats.drop(Drop.MALFORMED, malformed)
        columns = dict(zip(wanted, found, strict=True))
        block = np.searchsorted(ends, offsets, "right")
        devices = columns[roles.at["id"]] if files is None else files["name"][block]
        paths = pl.Series([escaped_name(part.path) for part, _ in blocks])[block]
        yield conversion.from_columns(columns, roles, devices, options, stats, where, paths)


def _joined(blocks: list[bytes], layout: Layout) -> bytes:
    text = b"\n".join([*blocks, csv_fast.PADDING])
    return join_clocks(text) if layout.joins_clock else text


def _suits_fast_path(text: bytes, roles: Roles, options: ReadOptions) -> bool:
    usual_times = options.time_format in (None, DAY_FIRST, MONTH_FIRST)
    only_fixes = (
        options.where is None and not any(options.selections) and conversion.sensor_column(roles, options) is None
    )
    return usual_times and only_fixes and not {"date", "point"} & {*roles.at} and b'"' not in text


def _instants(rows: csv_fast.FastRows, tz: str, stats: ReadStats) -> Ints:
    """Convert the rows' times to UTC, or to _SKIPPED where a clock change left the time out."""
    stats.zoneless = True
    if tz == "UTC":
        return rows.time_us
    naive = ~rows.zoned if rows.zoned.any() else slice(None)
    times = from_local(rows.time_us[naive], tz, stats)
    rows.time_us[naive] = (times.fill_null(_SKIPPED) if times.has_nulls() else times).to_numpy()
    return rows.time_us
