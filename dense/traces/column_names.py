"""The names that published tables give to their columns."""

import re
from collections.abc import Mapping
from itertools import product

_THINGS = "device|vehicle|veh|taxi|cab|car|bus|truck|bike|scooter|ship|vessel|phone|tracker|unit|asset"
_KINDS = "agent|object|entity|tag"  # alone, these as often say what kind of device it is as which one
_OWNERS = f"user|driver|rider|person|participant|subject|individual|animal|{_KINDS}"
_KEYS = "( ?(id|identifier|no|number|code))"
_LON = "lon|lng|long|longitude"
_NOT_BOTH = rf"(?!.*\b((lat|latitude) ({_LON})|({_LON}) (lat|latitude))$)"
# For each role, patterns for a header's lower-case words, best first. Two matches of one pattern are ambiguous.
ROLE_NAMES = {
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
    "lat": [
        r"geometry lat",
        r"lat|latitude",
        rf"{_NOT_BOTH}(.* )?(lat|latitude)( .*)?",
        "y",
        r"(.* )?northing( m)?|(utm|point|pos) y|y coord(inate)?",
    ],
    "lon": [
        r"geometry lon",
        _LON,
        rf"{_NOT_BOTH}(.* )?({_LON})( .*)?",
        "x",
        r"(.* )?easting( m)?|(utm|point|pos) x|x coord(inate)?",
    ],
    "latlon": [rf"(.* )?(lat|latitude) ?({_LON})"],
    "lonlat": [rf"(.* )?({_LON}) ?(lat|latitude)"],
    "point": [
        r"geometry|geom|the geom|wkt|point",
        r"(wkb |wkt )?(geometry|geom)( wkb| wkt)?|e?wkb|ewkt|geog|geography|shape",
        r"(geo ?|gps )?(location|position|point|coordinates|coords)( 1| 2d)?|loc|pos|gps",
    ],
    "speed": [r"(gps |position )?(speed|velocity)( ?(m s|mps|ms|km h|kmh|kph|mph|kn|knots|kts))?", r"sog( .*)?"],
    "battery": [r"batt|battery( level| pct| percent)?"],
    # A radius in metres. HDOP is no distance, and AIS's "position accuracy" is a flag.
    "accuracy": [
        r"(coords |location |gps )?(horizontal |horiz |h ?)?accuracy( in)?( m| meters| metres)?",
        r"(location|eobs) horizontal accuracy( m| estimate)?|location error numerical|h ?acc|acc",
    ],
}
_ACCELERATION = r"acc ?[xyz]|[xyz] ?acc"  # beside these, `acc` is their magnitude
_POSSIBLE_ID = (
    r"(?!.*\b(route|line|stop|station|fleet|agency|operator|type|status|zone|study|street|place|city|group|team)\b)"
    r"(.* )?(id|name|label|serial|mac|username|email|trip|session|runner|walker|athlete|bird)"
)


def words_of(name: str) -> str:
    """Split a header into lower-case words: `BaseDateTime` and `base_date_time` both give `base date time`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def columns_named_like(role: str, words: list[str]) -> list[int]:
    """Find the columns that match the best of a role's patterns, given each header's words."""
    if role == "accuracy" and any(re.fullmatch(_ACCELERATION, word) for word in words):
        words = ["" if word == "acc" else word for word in words]
    for pattern in ROLE_NAMES[role]:
        if found := [column for column, word in enumerate(words) if re.fullmatch(pattern, word)]:
            return found
    return []


def possible_ids(words: Mapping[str, str]) -> list[tuple[str, bool]]:
    """List the headers whose words might name a device, best first, each with whether they usually do."""
    patterns = [*ROLE_NAMES["id"][:-1], _OWNERS, ROLE_NAMES["id"][-1], _POSSIBLE_ID]  # a person may have many tracks
    found: dict[str, bool] = {}
    for pattern, name in product(patterns, words):
        if re.fullmatch(pattern, words[name]):
            found.setdefault(name, pattern != _POSSIBLE_ID and not re.fullmatch(_KINDS, words[name]))
    return list(found.items())
