"""The user's own names for areas and points, and giving them to events."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from dense.core.arrays import Floats
from dense.core.nearest import NearestPoints
from dense.core.units import METRES_PER_DEGREE
from dense.events.output.privacy import blurred_centres
from dense.events.published import NEAR, SMALLEST_CROWD, Names, Period

_AT_M, _NEAR_M = 250.0, 500.0  # of a named point
_ROUGH_M2 = 1200.0**2  # the cell in which a lone device is shown


class NamedPlaces:
    """Named polygons and points in (lon, lat).

    The smallest place that holds a position names it, with a point counted as a disc. Else a point nearby does.
    """

    def __init__(self, names: list[str], shapes: list[Any]) -> None:
        named, shaped = np.array([name.encode(errors="backslashreplace") for name in names]), np.array(shapes)
        points = shapely.get_dimensions(shaped) == 0
        lon, lat = shapely.get_coordinates(shapely.centroid(shaped)).T
        self._point_names = named[points]
        self._points = NearestPoints(lat=lat[points], lon=lon[points]) if points.any() else None
        area_m2 = shapely.area(shaped) * METRES_PER_DEGREE**2 * np.cos(np.radians(lat))
        areas = np.flatnonzero(~points)[np.argsort(area_m2[~points], kind="stable")]
        # The last row stands for no area.
        self._area_names, self._area_m2 = np.append(named[areas], b""), np.append(area_m2[areas], np.inf)
        self._areas = shapely.STRtree(shaped[areas])

    def given_to(self, period: Period) -> Period:
        """Name a period's sightings twice: by their exact centres, and by those that viewers and sinks get."""
        if not len(seen := period.sightings):
            return period
        lat, lon = np.concatenate([(seen.lat, seen.lon), blurred_centres(seen.lat, seen.lon, seen.size)], axis=1)
        least_m2 = np.concatenate([np.zeros(len(seen)), np.where(seen.size < SMALLEST_CROWD, _ROUGH_M2, 0.0)])
        exact, blurred = map(np.array, self._names(lat, lon, least_m2).reshape(2, -1).tolist())  # as narrow as may be
        return replace(period, sightings=replace(seen, own_place=exact, blurred_own_place=blurred))

    def name_any(self, *, lat: Floats, lon: Floats) -> bool:
        """Whether any of these positions is at or near a place. A few go first, since each may lie in thousands."""
        parts = ((lat[::step], lon[::step]) for step in (4096, 256, 16, 1))
        return any((self._names(north, east, np.zeros(len(north))) != b"").any() for north, east in parts)

    def _names(self, lat: Floats, lon: Floats, least_m2: Floats) -> Names:
        """Name each position, or give b"". A place smaller than `least_m2` would claim too much, and is left out."""
        rows, areas = self._areas.query(shapely.points(lon, lat), predicate="intersects")
        wide = self._area_m2[areas] >= least_m2[rows]
        smallest = np.full(len(lat), len(self._area_m2) - 1)
        np.minimum.at(smallest, rows[wide], areas[wide])
        names: Names = self._area_names[smallest]
        area_m2 = self._area_m2[smallest]
        if self._points is not None:
            points, metres = self._points.to(lat=lat, lon=lon)
            metres[least_m2 > 0] = np.inf
            at, near = (metres <= _AT_M) & (area_m2 > np.pi * _AT_M**2), (metres <= _NEAR_M) & np.isinf(area_m2)
            names = np.select([at, near], [self._point_names[points], NEAR.encode() + self._point_names[points]], names)
        return names
