"""Converting rows of any format to fixes. A row that is not a usable fix is counted under one reason."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from dense.core.arrays import Bools, Floats, Ints
from dense.core.fixes import Drop, Fixes, bad_positions
from dense.core.units import on_earth
from dense.ingest.conditions import forms
from dense.ingest.device_keys import as_points
from dense.traces.choices import columns_option
from dense.traces.date_orders import record_dates
from dense.traces.ids import id_table
from dense.traces.options import ReadOptions
from dense.traces.positions import read_points, to_degrees
from dense.traces.read_stats import Example, ReadStats
from dense.traces.roles import Roles
from dense.traces.strays import is_stray, stretches
from dense.traces.times import read_times
from dense.traces.values import degrees, metres, numbers, texts
from dense.traces.where import columns_used, matching, own_columns, selections_met, with_selections

_AIS_NO_LONGITUDE = 181


@dataclass(frozen=True)
class ConvertedRows:
    """The fixes that some rows gave, with their devices' ids."""

    fixes: Fixes
    ids: pl.DataFrame  # `key` and `name` of the devices in `fixes`
    reduced: bool = False  # it has only the greatest fix of each device and period
    sensor: pl.DataFrame | None = None  # the `fix` hash and `value` of each row, if the sensor's column is there


def fix_hashes(fixes: Fixes) -> Ints:
    """Hash each fix's device, time and position to 64 bits. The hashes are not stable enough to be stored."""
    device = np.where(fixes.points, 0, fixes.device)  # a point's key is not known while it is read
    table = pl.DataFrame({"device": device, "time": fixes.time_us, "lat": fixes.lat, "lon": fixes.lon})
    return table.hash_rows().to_numpy().view(np.int64)


def sensor_column(roles: Roles, options: ReadOptions) -> int | None:
    return roles.column(options.sensor) if options.sensor else None


def wanted_columns(roles: Roles, options: ReadOptions, where: str) -> list[int]:
    wanted = {*roles.at.values(), *columns_used(options.where, roles, where).values(), sensor_column(roles, options)}
    wanted |= {*own_columns(options, roles, where).values()}
    return sorted(column for column in wanted if column is not None)


def from_columns(
    columns: Mapping[int, pl.Series],
    roles: Roles,
    devices: pl.Series,
    options: ReadOptions,
    stats: ReadStats,
    where: str,
    files: pl.Series,
) -> ConvertedRows:
    """Convert the wanted columns. `devices` is the id column or its stand-in, and `files` has each row's file."""
    note_roles(roles, options, stats)
    by_role = {role: columns[column] for role, column in roles.at.items()}
    clock, zoneless = by_role["time"], stats.zoneless
    if "date" in by_role and texts(clock).str.contains(r"^\d\d?:\d\d").any():
        clock = texts(by_role["date"]).str.replace(r"[T ]00:00:00.*", "") + " " + texts(clock)
    times = read_times(clock, replace(options, tz="UTC") if roles.utc else options, stats, where)
    if roles.utc:  # --tz has no say in these times
        stats.zoneless = zoneless
    if stats.date_orders and clock.dtype == pl.String:
        record_dates(clock, files, roles.names, stats)
    values = dict(zip(("lat", "lon"), map(pl.Series, _positions(by_role, roles, options, stats)), strict=True))
    values |= {role: numbers(by_role[role]) for role in {"speed", "battery"} & {*by_role}}
    if "accuracy" in by_role:
        values["accuracy"] = metres(by_role["accuracy"])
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
        stats.where_reads_instants |= roles.at["time"] in used.values() and not stats.zoneless
        typed = {name: [local] * (at == roles.at["time"]) + forms(columns[at], numbers) for name, at in used.items()}
        for name in used:
            if name.lower() in ("lat", "lon") and used[name] == roles.at.get("point", roles.at.get(name.lower())):
                typed[name].insert(0, values[name.lower()].fill_nan(None))
        met = matching(options.where, typed, len(times)).filter(known).to_numpy()
    key, time_us = (column.filter(known).to_numpy(writable=True) for column in (keys, times))
    arrays = {role: column.filter(known).to_numpy(writable=True) for role, column in values.items()}
    fixes = fixes_of(key, time_us, arrays, roles)
    valid = valid_positions(fixes, np.ones(len(fixes), np.bool_), roles, stats)
    if met is not None:
        stats.drop(Drop.FILTERED, np.count_nonzero(valid & ~met))
        valid &= met
    if any(options.selections):
        own = {name: columns[at] for name, at in own_columns(options, roles, where).items()}
        own |= {"id": texts(devices).str.strip_chars(" \t")} if "id" in roles.at or options.needs_ids else {}
        bits = selections_met(options, fixes, {name: column.filter(known) for name, column in own.items()})
        stats.drop(Drop.FILTERED, np.count_nonzero(valid & (bits == 0)))
        valid &= bits != 0
        if len(options.selections) > 1:
            key, ids = with_selections(fixes.device, ids, bits)
            fixes = replace(fixes, device=key)
    valid = without_strays(fixes, valid, options, stats)
    if np.count_nonzero(valid) < len(times):
        fixes = fixes.take(valid)
        ids = ids.join(pl.DataFrame({"key": fixes.device}), "key", "semi")
    stats.accepted += len(fixes)
    if (sensor := sensor_column(roles, options)) is None:
        return ConvertedRows(fixes, ids)
    sensed = numbers(columns[sensor]).filter(known).to_numpy()[valid]
    hashes = fix_hashes(as_points(fixes) if stats.points else fixes)
    return ConvertedRows(fixes, ids, sensor=pl.DataFrame({"fix": hashes, "value": sensed}))


def note_roles(roles: Roles, options: ReadOptions, stats: ReadStats) -> None:
    """Record who is a device in a file, as a sentence for the user, and where its accuracies come from."""
    if "accuracy" in roles.at:
        stats.accuracy_column = stats.accuracy_column or roles.names[roles.at["accuracy"]]
    stats.has_ids.add("id" in roles.at)
    stats.points |= not options.needs_ids and "id" not in roles.at
    if roles.id_doubted:
        stats.doubted_id = stats.doubted_id or roles
    if roles.device_rule and options.needs_ids and not (options.by_name.get("id") and "id" in roles.at):
        rule = roles.device_rule
    elif "id" in roles.at:
        name = roles.names[roles.at["id"]]
        rule = f"Devices are named by the column {name!r}."
        if options.row_numbers and options.row_numbers[1] == name:
            numbers_name = options.row_numbers[0]
            keep = columns_option(options.naming(roles.names, id=numbers_name))
            rule += f" The column {numbers_name!r} never repeats, so it was taken for a row number; {keep} uses it."
    else:
        rule = "Each file is one device." if options.needs_ids else "Each row is a point of its own."
        rule += " If a column names the device instead, add --columns id=NAME." * roles.id_uncertain
    stats.device_rules[rule] = None


def fixes_of(key: Ints, time_us: Ints, values: Mapping[str, Floats], roles: Roles) -> Fixes:
    """Build fixes, with speeds in m/s and battery levels from 0 to 1. Impossible values become unknown."""
    unknown: Any = np.full(len(key), np.nan, np.float32)  # shared only until the job picks or joins its rows
    speed = battery = accuracy = unknown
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


def in_degrees(crs: str | None, options: ReadOptions, *, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Convert coordinates to latitudes and longitudes, from the file's own reference system or else from --crs."""
    lat, lon = to_degrees(crs or options.crs, x=x, y=y)
    return lat, np.where((lon > 180) & (lon <= 360), lon - 360, lon) if options.to_360 else lon


def valid_positions(fixes: Fixes, among: Bools, roles: Roles, stats: ReadStats) -> Bools:
    """Find which of the rows in `among` have a usable position, and count the others of them as dropped."""
    valid = among.copy()
    odd = np.flatnonzero(~on_earth(fixes.lat, fixes.lon) | (fixes.lat == 0))  # the few that need a closer look
    dropped = {reason: odd[bad & among[odd]] for reason, bad in bad_positions(fixes.lat[odd], fixes.lon[odd]).items()}
    for reason, rows in dropped.items():
        valid[rows] = False
        stats.drop(reason, len(rows))
    if len(off := fixes.take(dropped[Drop.OUT_OF_RANGE])):
        swappable = off.take(on_earth(off.lon, off.lat))
        stats.swappable += len(swappable)
        if len(swappable):
            stats.positions.setdefault("swappable", Example(roles, swappable.lat[0], swappable.lon[0]))
        stats.wrappable += _wrappable(off, fixes.lon, valid)
    return valid


def _wrappable(outside: Fixes, lon: Floats, valid: Bools) -> int:
    """Count longitudes from 180 to 360 if none is negative, and they outnumber or adjoin the valid ones."""
    over = outside.lon[(np.abs(outside.lat) <= 90) & (outside.lon > 180) & (outside.lon <= 360)]
    over = over[over != _AIS_NO_LONGITUDE]
    if not len(over) or ((usual := lon[valid]) < 0).any():
        return 0
    if len(over) > len(usual):
        return len(over)
    degrees_apart = min(over.min() - usual.max(), usual.min() + 360 - over.max())  # at 180°, or at Greenwich
    return len(over) if degrees_apart < 5 else 0


def without_strays(fixes: Fixes, valid: Bools, options: ReadOptions, stats: ReadStats) -> Bools:
    """Leave out the valid rows that an earlier pass found to be stray. Record the stretches of the rest."""
    if options.strays:
        stray = valid & is_stray(fixes.time_us, options.strays)
        stats.drop(Drop.STRAY_DATE, np.count_nonzero(stray))
        valid = valid & ~stray
    stats.stretches += stretches(fixes.time_us, valid)
    return valid


def _positions(
    by_role: Mapping[str, pl.Series], roles: Roles, options: ReadOptions, stats: ReadStats
) -> tuple[Floats, Floats]:
    """Read latitudes and longitudes. WKT and WKB have x first. A bare pair's order is for `trace_checks` to confirm."""
    if "point" not in by_role:
        return in_degrees(
            roles.crs, options, x=degrees(by_role["lon"]).to_numpy(), y=degrees(by_role["lat"]).to_numpy()
        )
    first, second, crs, bare = read_points(by_role["point"])
    unstated = bare and not roles.point_order and not roles.crs
    lat_first = not options.lon_first if unstated else roles.point_order == "latlon"
    x, y = (second, first) if lat_first else (first, second)
    lat, lon = in_degrees(crs or roles.crs, options, x=x, y=y)
    if unstated:
        stats.pairs_reversed += int(np.count_nonzero(on_earth(lon, lat) & (np.abs(lat) > 90)))
    if unstated and len(rows := np.flatnonzero(on_earth(lat, lon) & (lat != 0))):
        stats.pairs += len(rows)
        stats.pairs_beyond_90 += 0 if options.crs else int(np.count_nonzero(np.abs(lon[rows]) > 90))
        stats.positions.setdefault("pair", Example(roles, y[rows[0]], x[rows[0]]))
    return lat, lon
