"""Converting rows of any format to fixes. A row that is not a usable fix is counted under one reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from dense.core.arrays import Bools, Floats, Ints
from dense.core.fixes import Drop, Fixes, bad_positions
from dense.traces.ids import id_table
from dense.traces.options import ReadOptions
from dense.traces.read_stats import ReadStats
from dense.traces.roles import Roles
from dense.traces.times import read_times
from dense.traces.values import degrees, numbers, texts
from dense.traces.where import columns_used, forms, matching


@dataclass(frozen=True)
class ConvertedRows:
    """The fixes that some rows gave, with their devices' ids."""

    fixes: Fixes
    ids: pl.DataFrame  # `key` and `name` of the devices in `fixes`
    reduced: bool = False  # it has only the greatest fix of each device and period
    sensor: pl.DataFrame | None = None  # the `fix` hash and `value` of each row, if the sensor's column is there


def fix_hashes(fixes: Fixes) -> Ints:
    """Hash each fix's device, time and position to 64 bits. The hashes are not stable enough to be stored."""
    table = pl.DataFrame({"device": fixes.device, "time": fixes.time_us, "lat": fixes.lat, "lon": fixes.lon})
    return table.hash_rows().to_numpy().view(np.int64)


def sensor_column(roles: Roles, options: ReadOptions) -> int | None:
    return roles.column(options.sensor) if options.sensor else None


def wanted_columns(roles: Roles, options: ReadOptions, where: str) -> list[int]:
    wanted = {*roles.at.values(), *columns_used(options.where, roles, where).values(), sensor_column(roles, options)}
    return sorted(column for column in wanted if column is not None)


def from_columns(
    columns: Mapping[int, pl.Series],
    roles: Roles,
    devices: pl.Series,
    options: ReadOptions,
    stats: ReadStats,
    where: str,
) -> ConvertedRows:
    """Convert the wanted columns. `devices` is the id column, or what stands in for it."""
    note_ids(roles, options, stats)
    by_role = {role: columns[column] for role, column in roles.at.items()}
    clock = by_role["time"]
    if "date" in by_role and texts(clock).str.contains(r"^\d\d?:\d\d").any():
        clock = texts(by_role["date"]).str.replace(r"[T ]00:00:00.*", "") + " " + texts(clock)
    times = read_times(clock, options, stats, where)
    lat, lon = _points(by_role["point"]) if "point" in by_role else (degrees(by_role[role]) for role in ("lat", "lon"))
    values = {"lat": lat, "lon": lon} | {
        role: numbers(by_role[role]) for role in {"speed", "battery", "accuracy"} & {*by_role}
    }
    distinct = devices.drop_nulls().unique()
    names = texts(distinct).str.strip_chars(" \t").fill_null("")
    ids = id_table(names)
    keys = devices.replace_strict(distinct, ids["key"].set(names == "", None), default=None, return_dtype=pl.Int64)
    keys = keys.cast(pl.Int64)
    known = keys.is_not_null() & times.is_not_null()
    stats.drop(Drop.NO_DEVICE, keys.null_count())
    stats.drop(Drop.NO_TIME, (~known).sum() - keys.null_count())

    met = None
    if options.where is not None:
        local = times.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(options.tz).dt.replace_time_zone(None)
        used = columns_used(options.where, roles, where)
        typed = {name: [local] * (at == roles.at["time"]) + forms(columns[at]) for name, at in used.items()}
        met = matching(options.where, typed, len(times)).filter(known).to_numpy()
    key, time_us = (column.filter(known).to_numpy(writable=True) for column in (keys, times))
    arrays = {role: column.filter(known).to_numpy(writable=True) for role, column in values.items()}
    fixes = fixes_of(key, time_us, arrays, roles)
    valid = valid_positions(fixes, np.ones(len(fixes), np.bool_), stats)
    if met is not None:
        stats.drop(Drop.FILTERED, np.count_nonzero(valid & ~met))
        valid &= met
    if np.count_nonzero(valid) < len(times):
        fixes = fixes.take(valid)
        ids = ids.join(pl.DataFrame({"key": fixes.device}), "key", "semi")
    stats.accepted += len(fixes)
    if (sensor := sensor_column(roles, options)) is None:
        return ConvertedRows(fixes, ids)
    sensed = numbers(columns[sensor]).filter(known).to_numpy()[valid]
    return ConvertedRows(fixes, ids, sensor=pl.DataFrame({"fix": fix_hashes(fixes), "value": sensed}))


def note_ids(roles: Roles, options: ReadOptions, stats: ReadStats) -> None:
    """Record whether a file has an id column, and tell the user if one may have been missed."""
    stats.has_ids.add("id" in roles.at)
    if roles.id_uncertain:
        meaning = "each row is a point of its own" if options.points else "each file is one device"
        stats.note(f"No column is named like a device id, so {meaning}. If not, add --columns id=NAME.")


def fixes_of(key: Ints, time_us: Ints, values: Mapping[str, Floats], roles: Roles) -> Fixes:
    """Build fixes, with speeds in m/s and battery levels from 0 to 1. Impossible values become unknown."""
    speed = battery = accuracy = None
    if "speed" in values:
        speed = np.where((values["speed"] >= 0) & (values["speed"] < 1e5), values["speed"] * roles.speed_unit, np.nan)
    if "battery" in values:
        level = values["battery"]
        battery = np.where((level >= 0) & (level <= 100), np.where(level > 1, level / 100, level), np.nan)
    if "accuracy" in values:
        accuracy = np.where(values["accuracy"] > 0, np.minimum(values["accuracy"], 1e38), np.nan)
    return Fixes.of(
        device=key,
        time_us=time_us,
        lat=values["lat"],
        lon=values["lon"],
        speed=speed,
        battery=battery,
        accuracy=accuracy,
    )


def valid_positions(fixes: Fixes, among: Bools, stats: ReadStats) -> Bools:
    """Find which of the rows in `among` have a usable position, and count the others of them as dropped."""
    valid = among.copy()
    for reason, bad in bad_positions(fixes.lat, fixes.lon).items():
        rows = np.flatnonzero(bad & among)
        valid[rows] = False
        stats.drop(reason, len(rows))
        if reason is Drop.OUT_OF_RANGE:
            stats.swappable += int(np.count_nonzero((np.abs(fixes.lat[rows]) <= 180) & (np.abs(fixes.lon[rows]) <= 90)))
    return valid


def _points(geometry: pl.Series) -> Sequence[pl.Series]:
    """Parse WKB or WKT points into latitudes and longitudes. Any other shape has no position."""
    import shapely

    stored = geometry.ext.storage() if isinstance(geometry.dtype, pl.BaseExtension) else geometry
    if stored.dtype == pl.Binary:
        shapes = shapely.from_wkb(stored.to_numpy(), on_invalid="ignore")
    else:
        shapes = shapely.from_wkt(texts(stored).to_numpy(), on_invalid="ignore")
    shapes[shapely.is_empty(shapes)] = None
    return pl.Series(shapely.get_y(shapes)), pl.Series(shapely.get_x(shapes))
