"""Zones to ignore, from the polygons of a GeoJSON file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from dense.core.errors import InputError
from dense.events.zones import Zones

LARGEST_ZONES = 1 << 26  # bytes

_DEEPEST = 16  # collections within collections
_COLLECTIONS = {"FeatureCollection": "features", "GeometryCollection": "geometries"}


def read_zones(path: Path) -> Zones:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_ZONES + 1)
    except OSError as error:
        raise InputError(f"The zones {path} cannot be read: {error.strerror}.") from None
    if len(content) > LARGEST_ZONES:
        raise InputError(f"{path} is over {LARGEST_ZONES >> 20} MB. Simplify its polygons.")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Zones are GeoJSON polygons.") from None
    return parse_zones(document, str(path))


def parse_zones(document: object, where: str) -> Zones:
    """Read a GeoJSON collection, feature or geometry. Rings may run either way, be open, or cross themselves."""
    polygons = shapely.make_valid(list(_polygons(document, where, 0)), method="structure", keep_collapsed=False)
    shape = shapely.union_all(polygons)
    if shape.is_empty:
        raise InputError(f"{where} holds no polygon with an area. Zones are GeoJSON Polygons or MultiPolygons.")
    return Zones(shapely.to_wkb(shape))


def _polygons(node: Any, where: str, depth: int) -> Iterator[Any]:
    kind = node.get("type") if isinstance(node, dict) else None
    if not isinstance(kind, str) or depth > _DEEPEST:
        raise InputError(f"{where} is not GeoJSON. Give a FeatureCollection, a Feature, a Polygon or a MultiPolygon.")
    if kind in _COLLECTIONS:
        for number, member in enumerate(_listed(node, _COLLECTIONS[kind], where), 1):
            yield from _polygons(member, f"{where}, item {number},", depth + 1)
    elif kind == "Feature":
        if node.get("geometry") is not None:
            yield from _polygons(node["geometry"], where, depth + 1)
    elif kind in ("Polygon", "MultiPolygon"):
        coordinates = _listed(node, "coordinates", where)
        yield from (_polygon(rings, where) for rings in ([coordinates] if kind == "Polygon" else coordinates) if rings)
    elif kind.removeprefix("Multi") in ("Point", "LineString"):
        raise InputError(f"{where} is a {kind}, which has no area. Draw each zone as a Polygon.")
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
    lon, lat = np.abs(points).max(axis=0)
    if lon > 180 or lat > 90:
        cause = "Its coordinates look swapped" if lon <= 90 and lat <= 180 else "It may be in a projected system"
        raise InputError(f"{where} is off the map. {cause}: GeoJSON takes [longitude, latitude] in degrees.")
    steps = np.abs(np.diff(shell[:, 0], append=shell[0, 0]))
    if ((steps > 180) & (steps < 360)).any():
        raise InputError(f"{where} crosses the antimeridian. Cut it in two at longitude 180, as GeoJSON asks.")
    return polygon
