"""Which column is the device, the time, the latitude and the longitude."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from dense.core.errors import InputError
from dense.traces.options import ReadOptions
from dense.traces.read_stats import ReadStats
from dense.traces.times import read_times
from dense.traces.values import degrees, texts

GEOMETRY_LAT, GEOMETRY_LON = "geometry.lat", "geometry.lon"

_THINGS = "device|vehicle|veh|taxi|cab|car|bus|truck|bike|scooter|ship|vessel|phone|tracker|unit|asset"
_OWNERS = "user|driver|rider|person|participant|subject|individual|animal|agent|object|entity|tag"
_KEYS = "( ?(id|identifier|no|number|code))"
# For each role, patterns for a header's lower-case words, best first. Two matches of one pattern are ambiguous.
_NAMES = {
    "id": [
        rf"(.* )?(({_THINGS}){_KEYS}|mmsi|icao ?24)",
        rf"{_THINGS}|imei|({_OWNERS}){_KEYS}|uid|individual local identifier",
        r"id|identifier",
        rf"{_OWNERS}|(track|traj|trajectory){_KEYS}?|tid|uuid|(licen[cs]e )?plate|call ?sign|({_THINGS}) name",
    ],
    "time": [
        r"(base|gps|fix|utc|local)? ?(time ?stamp|date ?time|time)( utc| local| s| ms| us| ns)?",
        r"t|ts|tst|(unix|epoch)( ?(time|s|ms|seconds))?|(recorded|measured|observed) at( time)?",
        r"(.* )?(time ?stamp|date ?time)( .*)?",
        r"(?!.*zone)((.* )?time( .*)?|.* at|when|utc)",
        r"(.* )?date( .*)?",
    ],
    "date": [r"(gps |utc |local )?date|day"],
    "lat": [r"geometry lat", r"lat|latitude", r"(.* )?(lat|latitude)( .*)?", r"y"],
    "lon": [r"geometry lon", r"lon|lng|long|longitude", r"(.* )?(lon|lng|long|longitude)( .*)?", r"x"],
    "point": [r"geometry|geom|the geom|wkt|point"],
    "speed": [r"(gps |position )?(speed|velocity)( ?(m s|mps|ms|km h|kmh|kph|mph|kn|knots|kts))?", r"sog( .*)?"],
    "battery": [r"batt|battery( level| pct| percent)?"],
    # A radius in metres. HDOP is no distance, and AIS's "position accuracy" is a flag.
    "accuracy": [
        r"(coords |location |gps )?(horizontal |horiz |h ?)?accuracy( in)?( m| meters| metres)?",
        r"(location|eobs) horizontal accuracy( m| estimate)?|location error numerical|h ?acc|acc",
    ],
}
_METRES_PER_SECOND = {r"km ?h|kph": 1 / 3.6, r"mph": 0.44704, r"sog|kn|kts": 1852 / 3600}
_NOUNS = {"id": "device", "time": "time", "lat": "latitude", "lon": "longitude"}


@dataclass(frozen=True)
class Roles:
    """Says which of a table's columns holds each part of a fix."""

    names: tuple[str, ...]  # of every column, as --where knows them
    at: dict[str, int] = field(default_factory=dict)  # each role's column. With no "id", the file is the device
    id_uncertain: bool = False  # no id was found, but a column that was not recognised might be one

    def column(self, name: str) -> int | None:
        """Find the column that a user names: by its header in any letter case, or by a role such as `lat`."""
        exact = {known: column for column, known in enumerate(self.names) if known}
        loose = self.at | {known.lower(): column for known, column in exact.items()}
        return exact.get(name, loose.get(name.lower()))

    @property
    def speed_unit(self) -> float:
        """Metres per second in one unit of the speed column, going by its name."""
        name = _words(self.names[self.at["speed"]])
        return next((size for unit, size in _METRES_PER_SECOND.items() if re.search(unit, name)), 1.0)

    @property
    def needed(self) -> int:
        """How many fields a row needs in order to be a fix."""
        return 1 + max(column for role, column in self.at.items() if role not in ("speed", "battery", "accuracy"))


def find_roles(header: Sequence[str] | None, width: int, options: ReadOptions, where: str) -> Roles:
    """Match the header, or the names that --columns gives in its place, against common names."""
    names = list(header or [""] * width)
    given = options.by_position(has_header=header is not None)
    if header is not None and len(given) > width:
        raise InputError(f"--columns names {len(given)} columns, but {where} has {width}: {listed(names)}.")
    if header is None and not given:
        raise InputError(f"{where} has no header. Name its columns in order, as in --columns id,time,lon,lat.")
    at = {role: _column_named(role, name, names, where) for role, name in options.by_name.items()}
    if len({column for column in at.values() if column >= 0}) < sum(column >= 0 for column in at.values()):
        raise InputError(f"--columns {options.columns} gives one column two meanings. Give each its own.")
    words = [_words(name) for name in given or names]
    for role in _NAMES:
        if role not in at and not (role == "point" and "lat" in at and "lon" in at):
            found = _matches(role, ["" if column in at.values() else word for column, word in enumerate(words)])
            if len(found) > 1 and role in _NOUNS:
                first, second = ((given or names)[column] for column in found[:2])
                advice = f"--columns {role}={first}" if first != second and not given else "--columns, by position"
                raise InputError(f"In {where}, {first!r} or {second!r} could be the {_NOUNS[role]}. Choose: {advice}.")
            if found:
                at[role] = found[0]
    at = {role: column for role, column in at.items() if column >= 0}
    for role in ("time",) if "point" in at else ("time", "lat", "lon"):
        if role not in at and given:
            raise InputError(f"--columns {options.columns} lacks {role}. It needs time, lat and lon, and usually id.")
        if role not in at:
            raise InputError(
                f"No column of {where} is named like a {_NOUNS[role]}. It has {listed(names)}. "
                f"Point one out with --columns {role}=NAME, or name all in order, as in --columns id,time,lon,lat."
            )
    unknown = any(column not in at.values() for column in range(width))
    uncertain = unknown and not ("id" in at or given or "id" in options.by_name)
    names += [""] * (len(given) - len(names))
    for column, name in enumerate(given):
        if name != "-" and (not names[column] or column not in at.values()):
            names[column] = name
    return Roles(tuple(names), at, uncertain)


def guess_columns(sample: Sequence[pl.Series], options: ReadOptions, where: str, *, several_files: bool) -> str:
    """Guess a --columns value for a table with no header. Raises unless its values allow only one."""
    names = ["-"] * len(sample)
    angles = {}
    for column, values in enumerate(sample):
        angle = degrees(values)
        if _mostly(texts(values).str.contains(r"^\d\d?:\d\d")) and column and names[column - 1] == "time":
            names[column - 1 : column + 1] = "date", "time"
        elif _mostly((angle.abs() <= 180) & texts(values).str.contains(r"[.,]\d|°")):
            angles[column] = angle.abs()
        elif _mostly(angle.is_null() | (angle > 6e8)) and _mostly(_could_be_times(values, options)):
            names[column] = "time"
    beyond = [column for column, angle in angles.items() if _mostly(angle > 90)]
    for rank, column in enumerate(list(angles)[:2]):
        names[column] = ("lon" if column in beyond else "lat") if len(beyond) == 1 else ("lat", "lon")[rank]
    rest = [
        column for column, name in enumerate(names) if name == "-" and column not in angles and sample[column].count()
    ]
    if several_files:
        rest = [column for column in rest if not sample[column].is_in(["0", "1"]).all() or column == 0]
    if rest:
        names[rest[0]] = "id"
    problems = {
        "no single column holds times": names.count("time") != 1,
        "its coordinates are not clear": len(angles) != 2,
        "either of two columns could be the latitude": len(beyond) != 1,
        "it is not clear which column is the device": len(rest) > 1 or rest[:1] > [1],
    }
    for problem, holds in problems.items():
        if holds:
            complete = names.count("time") == 1 and len(angles) >= 2
            raise InputError(
                f"{where} has no header, and {problem}. A row is: {listed([str(values[0]) for values in sample])}. "
                f"Name the columns in order, with - for one to skip, as in "
                f"--columns {','.join(names) if complete else 'id,time,lat,lon'}"
            )
    return ",".join(names)


def _could_be_times(values: pl.Series, options: ReadOptions) -> pl.Series:
    stats = ReadStats()
    read = read_times(values, options, stats, "").is_not_null()
    return read | ("day_first" in stats.date_orders or "month_first" in stats.date_orders)


def _mostly(holds: pl.Series) -> bool:
    return holds.sum() * 2 > len(holds)


def _words(name: str) -> str:
    """Split a header into lower-case words: `BaseDateTime` and `base_date_time` both give `base date time`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _matches(role: str, words: list[str]) -> list[int]:
    for pattern in _NAMES[role]:
        if found := [column for column, word in enumerate(words) if re.fullmatch(pattern, word)]:
            return found
    return []


def _column_named(role: str, name: str, names: list[str], where: str) -> int:
    if role not in _NAMES:
        raise InputError(f"--columns cannot set {role!r}. It can set {', '.join(_NAMES)}.")
    if name == "-":
        return -1
    for spellings, wanted in ((names, name), ([known.lower() for known in names], name.lower())):
        if wanted in spellings:
            return spellings.index(wanted)
    raise InputError(f"--columns asks for {name!r}, but {where} has only {listed(names)}.")


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", …" if len(names) > 30 else "")
