"""Which column is the device, the time, the latitude and the longitude."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from dense.core.errors import InputError
from dense.traces.choices import columns_option, listed
from dense.traces.column_names import ROLE_NAMES, columns_named_like, possible_ids, words_of
from dense.traces.options import ReadOptions
from dense.traces.trips import trips_error

GEOMETRY_LAT, GEOMETRY_LON = "geometry.lat", "geometry.lon"

_METRES_PER_SECOND = {r"km ?h|kph": 1 / 3.6, r"mph": 0.44704, r"sog|kn|kts": 1852 / 3600}
_NOUNS = {"id": "device", "time": "time", "lat": "latitude", "lon": "longitude"}
_ONE_COLUMN = ("latlon", "lonlat", "point")
_ROW_NUMBERS = ("id", "identifier", "uid", "uuid")  # names of ids that tables also give to their rows' own keys
_BY_POSITION = (
    "Give --columns a name for each column in order, with commas between: id, time, lat, lon, or - to skip one."
)


class NotATrace(InputError):
    """A table that has no time or no position."""


@dataclass(frozen=True)
class Declared:
    """What a file's format says about its table, beyond the header."""

    geometry: str | None = None  # the column that holds its points
    crs: str | None = None  # of that column or, if there is none, of all coordinates
    utc: tuple[str, ...] = ()  # the columns whose times are in UTC, though they carry no zone
    device_rule: str | None = None  # a sentence on who is a device, if the format decides that


UNDECLARED = Declared()


@dataclass(frozen=True)
class Roles:
    """Says which of a table's columns holds each part of a fix."""

    names: tuple[str, ...]  # of every column, as --where knows them
    at: dict[str, int] = field(default_factory=dict)  # each role's column. With no "id", the file is the device
    id_uncertain: bool = False  # no id was found, but a column that was not recognised might be one
    id_doubted: bool = False  # the id column was chosen by a name that row numbers have too
    point_order: str | None = None  # "latlon" or "lonlat", if the point column's name or --columns says which
    utc: bool = False  # times that carry no zone are in UTC, whatever --tz is
    crs: str | None = None  # as the file declares it
    device_rule: str | None = None

    def column(self, name: str) -> int | None:
        """Find the column that a user names: by its header in any letter case, or by a role such as `lat`."""
        exact = {known: column for column, known in enumerate(self.names) if known}
        loose = self.at | {known.lower(): column for known, column in exact.items()}
        return exact.get(name, loose.get(name.lower()))

    @property
    def speed_unit(self) -> float:
        """Metres per second in one unit of the speed column, going by its name."""
        name = words_of(self.names[self.at["speed"]])
        return next((size for unit, size in _METRES_PER_SECOND.items() if re.search(unit, name)), 1.0)

    @property
    def needed(self) -> int:
        """How many fields a row needs in order to be a fix."""
        return 1 + max(column for role, column in self.at.items() if role not in ("speed", "battery", "accuracy"))


def find_roles(
    header: Sequence[str] | None, width: int, options: ReadOptions, where: str, declared: Declared = UNDECLARED
) -> Roles:
    """Match the header, or the names that --columns gives in its place, against common names."""
    names = list(header or [""] * width)
    given = options.by_position(has_header=header is not None)
    if header is not None and len(given) > width:
        raise InputError(f"--columns names {len(given)} columns, but {where} has {width}: {listed(names)}.")
    if header is None and not given:
        raise NotATrace(f"{where} has no header. {_BY_POSITION}")
    at = {role: _column_named(role, name, names, where) for role, name in options.by_name.items()}
    if options.points:
        at["id"] = -1
    if len({column for column in at.values() if column >= 0}) < sum(column >= 0 for column in at.values()):
        raise InputError(f"--columns {options.columns} gives one column two meanings. Give each its own.")
    if declared.geometry in names and not given and not {"lat", "lon", *_ONE_COLUMN} & {*at}:
        at["point"] = names.index(declared.geometry)
    words = [words_of(name) for name in given or names]
    at, ambiguity = _matched(at, words, given or names, where, by_position=bool(given))
    order = next((role for role in ("latlon", "lonlat") if role in at), None)
    if order:
        at["point"] = at.pop(order)
    missing = [role for role in (("time",) if "point" in at else ("time", "lat", "lon")) if role not in at]
    if (missing or ambiguity) and not given and (trips := trips_error(names, options, where)):
        raise trips
    if missing:
        if given:
            raise InputError(
                f"--columns {options.columns} lacks {missing[0]}. It needs time, lat, lon, and usually id."
            )
        pointing = columns_option(options.naming(names, **dict.fromkeys(missing, "NAME")))
        if "lat" in missing:
            pointing += ". If one column holds both coordinates, use latlon=NAME or lonlat=NAME"
        raise NotATrace(
            f"No column of {where} is named like a {' or '.join(_NOUNS[role] for role in missing)}. "
            f"It has {listed(names)}. Point out the right ones with {pointing}."
        )
    if ambiguity:
        raise InputError(ambiguity)
    unknown = any(column not in at.values() for column in range(width))
    uncertain = unknown and not ("id" in at or given or "id" in options.by_name or options.points)
    stated = "id" in options.by_name or bool(given and options.columns)
    doubted = "id" in at and not stated and words[at["id"]] in _ROW_NUMBERS
    if doubted and options.row_numbers:
        numbering, device = options.row_numbers
        if names[at["id"]] == numbering and device in names:
            at["id"], doubted = names.index(device), False
    names += [""] * (len(given) - len(names))
    for column, name in enumerate(given):
        if name != "-" and (not names[column] or column not in at.values()):
            names[column] = name
    clock = " ".join(words_of(names[at[role]]) for role in ("date", "time") if role in at)
    utc = names[at["time"]] in declared.utc or re.search(r"\b(utc|gmt)\b(?! \d)", clock) is not None
    own_crs = declared.crs if declared.geometry is None or names[at.get("point", 0)] == declared.geometry else None
    return Roles(tuple(names), at, uncertain, doubted, order, utc, own_crs, declared.device_rule)


def _matched(
    named: dict[str, int], words: list[str], spelt: list[str], where: str, *, by_position: bool
) -> tuple[dict[str, int], str]:
    """Find a column for each role that has none yet. Also returns a message naming every role that has several."""
    at, doubts, choices = dict(named), [], []
    for role in ROLE_NAMES:
        placed = bool({*_ONE_COLUMN} & {*at}) or {"lat", "lon"} <= {*at}
        if role in at or (placed and role in ("lat", "lon", *_ONE_COLUMN)):
            continue
        if role in _ONE_COLUMN and {"lat", "lon"} & {*named}:
            continue
        found = columns_named_like(role, ["" if column in at.values() else word for column, word in enumerate(words)])
        if len(found) > 1 and role in _NOUNS:
            names = [spelt[column] for column in found[:6]]
            doubts.append(f"{' or '.join(map(repr, names))} could be the {_NOUNS[role]}")
            choices.append(" or ".join(f"{role}={name}" for name in names))
            by_position |= len(set(names)) < len(names)
        if found:
            at[role] = found[0]
    ambiguity = ""
    if doubts:
        advice = f"Choose with --columns {'; and '.join(choices)}" + (", with commas between." if choices[1:] else ".")
        ambiguity = f"In {where}, {'; '.join(doubts)}. {_BY_POSITION if by_position else advice}"
    return {role: column for role, column in at.items() if column >= 0}, ambiguity


def other_ids(roles: Roles) -> list[tuple[str, bool]]:
    """List the unused columns that might name the device, best first, each with whether that is its usual meaning."""
    words = {name: words_of(name) for column, name in enumerate(roles.names) if column not in roles.at.values()}
    return possible_ids(words)


def _column_named(role: str, name: str, names: list[str], where: str) -> int:
    if role not in ROLE_NAMES:
        raise InputError(f"--columns cannot set {role!r}. It can set {', '.join(ROLE_NAMES)}.")
    if name == "-":
        return -1
    for spellings, wanted in ((names, name), ([known.lower() for known in names], name.lower())):
        if wanted in spellings:
            return spellings.index(wanted)
    raise InputError(f"--columns asks for {name!r}, but {where} has only {listed(names)}.")
