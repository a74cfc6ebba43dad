"""GeoJSON files of the user's own shapes: zones, and named places."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from dense.core.arrays import Floats
from dense.core.errors import InputError
from dense.events.named_places import NamedPlaces
from dense.events.zones import Zones
from dense.traces.choices import listed

LARGEST_SHAPES = 1 << 26  # bytes
LONGEST_NAME = 120

_DEEPEST = 16  # collections within collections
_COLLECTIONS = {"FeatureCollection": "features", "GeometryCollection": "geometries"}
_Found = tuple[Any, Any, str]  # a shape, its feature's properties, and where it stands in the file


def read_zones(path: Path) -> Zones:
    return parse_zones(_read_json(path, "zones"), str(path))


def parse_zones(document: object, where: str) -> Zones:
    """Read a GeoJSON collection, feature or geometry. Rings may run either way, be open, or cross themselves."""
    shape = shapely.union_all(_valid([shape for shape, _, _ in _shapes(document, where, points=False)]))
    if shape.is_empty:
        raise InputError(f"{where} holds no polygon with an area. Zones are GeoJSON Polygons or MultiPolygons.")
    return Zones(shapely.to_wkb(shape))


def read_places(path: Path) -> NamedPlaces:
    """Read the polygons and points of GeoJSON features that each have a `name`."""
    found = list(_shapes(_read_json(path, "places"), str(path), points=True))
    names = [_name(properties, where) for _, properties, where in found]
    shapes = _valid([shape for shape, _, _ in found])
    rows = np.flatnonzero(~shapely.is_empty(shapes))
    if not len(rows):
        raise InputError(f"{path} holds no place. Places are GeoJSON features: polygons or points with a `name`.")
    return NamedPlaces([names[row] for row in rows], list(shapes[rows]))


def _read_json(path: Path, what: str) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_SHAPES + 1)
    except OSError as error:
        raise InputError(f"The {what} {path} cannot be read: {error.strerror}.") from None
    if len(content) > LARGEST_SHAPES:
        raise InputError(f"{path} is over {LARGEST_SHAPES >> 20} MB. Simplify its polygons.")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Save the {what} as GeoJSON.") from None


def _valid(shapes: list[Any]) -> Any:
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


def _name(properties: Any, where: str) -> str:
    """Find a feature's name, however its key is capitalised, and put it on one line."""
    given = properties if isinstance(properties, dict) else {}
    value = given.get("name") or next((value for key, value in given.items() if key.lower() == "name"), None)
    name = " ".join(str(value).split()) if type(value) in (str, int, float) else ""
    if not name:
        has = f" Its properties are {listed(list(given))}." if given else ""
        raise InputError(f'{where} has no name. Give each feature one, as in "properties": {{"name": "Depot"}}.{has}')
    if len(name) > LONGEST_NAME:
        raise InputError(f"{where} has a name of {len(name):,} characters. Shorten it to {LONGEST_NAME}.")
    return name


def _shapes(node: Any, where: str, *, points: bool, properties: Any = None, depth: int = 0) -> Iterator[_Found]:
    """Yield each polygon, and each point if `points` are taken."""
    kind = node.get("type") if isinstance(node, dict) else None
    if not isinstance(kind, str) or depth > _DEEPEST:
        raise InputError(f"{where} is not GeoJSON. Give a FeatureCollection, a Feature, a Polygon or a MultiPolygon.")
    inner = partial(_shapes, points=points, properties=node.get("properties", properties), depth=depth + 1)
    if kind in _COLLECTIONS:
        for number, member in enumerate(_listed(node, _COLLECTIONS[kind], where), 1):
            yield from inner(member, f"{where}, item {number},")
    elif kind == "Feature":
        if node.get("geometry") is not None:
            yield from inner(node["geometry"], where)
    elif (part := kind.removeprefix("Multi")) == "Polygon" or (points and part == "Point"):
        coordinates, make = _listed(node, "coordinates", where), _polygon if part == "Polygon" else _point
        parts = [coordinates] if kind == part else coordinates
        yield from ((make(each, where), properties, where) for each in parts if each)
    elif part in ("Point", "LineString"):
        instead = "place as a Polygon or a Point" if points else "zone as a Polygon"
        raise InputError(f"{where} is a {kind}, which has no area. Draw each {instead}.")
    else:
        raise InputError(f"{where} has the type {kind[:40]!r}, which GeoJSON lacks. Check its spelling and case.")


def _listed(node: dict[str, Any], key: str, where: str) -> list[Any]:
    members = node.get(key)
    if not isinstance(members, list):
        raise InputError(f"{where} is a {node['type']} with no list of {key}.")
    return members


def _polygon(rings: Any, where: str) -> Any:
    try:
        shell, *holes = rings = [np.array([(point[0], point[1]) for point in ring], np.float64) for ring in rings]
        points = np.concatenate(rings)
        if not np.isfinite(points).all() or min(map(len, rings)) < 3:
            raise ValueError
        polygon = shapely.Polygon(shell, holes)
    except (TypeError, ValueError, LookupError, OverflowError):
        raise InputError(f"{where} has a ring that is not a list of three or more [longitude, latitude].") from None
    _check_on_map(points, where)
    steps = np.abs(np.diff(shell[:, 0], append=shell[0, 0]))
    if ((steps > 180) & (steps < 360)).any():
        raise InputError(f"{where} crosses the antimeridian. Cut it in two at longitude 180, as GeoJSON asks.")
    return polygon


def _point(position: Any, where: str) -> Any:
    try:
        lon, lat = float(position[0]), float(position[1])
    except (TypeError, ValueError, LookupError, OverflowError):
        lon = lat = math.nan
    if not math.isfinite(lon + lat) or not isinstance(position, list):
        raise InputError(f"{where} has a point that is not [longitude, latitude].")
    _check_on_map(np.array([[lon, lat]]), where)
    return shapely.Point(lon, lat)


def _check_on_map(points: Floats, where: str) -> None:
    lon, lat = np.abs(points).max(axis=0)
    if lon > 180 or lat > 90:
        cause = "Its coordinates look swapped" if lon <= 90 and lat <= 180 else "It may be in a projected system"
        raise InputError(f"{where} is off the map. {cause}: GeoJSON takes [longitude, latitude] in degrees.")
