"""Outlines as valid GeoJSON: longitude first, anticlockwise, and cut at the antimeridian."""

from typing import Any

import numpy as np
import shapely

from dense.core.arrays import Floats
from dense.core.units import METRES_PER_DEGREE

_DIGITS = 7  # a centimetre
_MARGIN = 0.5 / METRES_PER_DEGREE  # around an outline with no area, as version 0.1.0 stored some


def geometries(outlines: Floats) -> list[dict[str, Any]]:
    """A Polygon for each ring of (lat, lon), or a MultiPolygon if the antimeridian cuts it."""
    if not len(outlines):
        return []
    lat, lon = outlines[..., 0], outlines[..., 1]
    crossings = np.round((np.roll(lon, -1, axis=1) - lon) / 360)  # ±1 where an edge crosses the antimeridian
    unwrapped = lon - 360 * (np.cumsum(crossings, axis=1) - crossings)
    shapes = shapely.convex_hull(shapely.linestrings(np.stack([unwrapped, lat], axis=-1).round(_DIGITS)))
    thin = shapely.area(shapes) < _MARGIN * shapely.length(shapes) / 100 + _MARGIN**2
    shapes[thin] = shapely.buffer(shapes[thin], _MARGIN, cap_style="square", join_style="bevel")
    for row in np.flatnonzero(crossings.sum(axis=1)):
        shapes[row] = _cap(lat[row])
    west, south, east, north = shapely.bounds(shapes).T
    for row in np.flatnonzero((west < -180) | (east > 180) | (south < -90) | (north > 90)):
        shapes[row] = _cut(shapes[row])
    parts, owners = shapely.get_parts(shapely.orient_polygons(shapes), return_index=True)
    points, stops = shapely.get_coordinates(parts).tolist(), np.cumsum(shapely.get_num_coordinates(parts)).tolist()
    polygons: list[list[Any]] = [[] for _ in shapes]
    for owner, start, stop in zip(owners.tolist(), [0, *stops], stops, strict=False):
        polygons[owner].append([points[start:stop]])
    return [
        {"type": "Polygon", "coordinates": each[0]} if len(each) == 1 else {"type": "MultiPolygon", "coordinates": each}
        for each in polygons
    ]


def _cap(lat: Floats) -> Any:
    """A ring around a pole becomes the cap that holds it."""
    edge = min(np.abs(lat).min(), 90 - _MARGIN)
    return shapely.box(-180, edge, 180, 90) if lat.sum() > 0 else shapely.box(-180, -90, 180, -edge)


def _cut(shape: Any) -> Any:
    copies = [
        shapely.transform(shape, lambda points, shift=shift: points + np.array([shift, 0])) for shift in (-360, 0, 360)
    ]
    parts = shapely.intersection(copies, shapely.box(-180, -90, 180, 90))
    return shapely.union_all(parts[shapely.area(parts) > 0])
