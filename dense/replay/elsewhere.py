"""Noticing a routine, or a file of places or zones, that belongs to another part of the world than the trace."""

from typing import TYPE_CHECKING

from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.core.nearest import NearestPoints
from dense.core.units import DAY_US
from dense.events.settings import Tracking
from dense.events.state import SavedRoutine
from dense.events.zones import Zones

if TYPE_CHECKING:
    from dense.events.named_places import NamedPlaces

_FAR_M = 100_000


def check_routine_is_near(saved: SavedRoutine, fixes: Fixes) -> None:
    """Refuse a routine that knows no place near the trace, since every crowd would then seem unusual."""
    if not len(saved.places):
        return
    lat, lon = Tracking(saved.eps, saved.min_points, DAY_US).grid.centres(saved.places.cell)
    some = _spread(fixes, 200)
    _, metres = NearestPoints(lat=lat, lon=lon).to(lat=some.lat, lon=some.lon)
    if metres.min() > _FAR_M:
        raise InputError(
            f"The routine was learnt {metres.min() / 1000:,.0f} km from this trace, and knows nothing of its places. "
            "Load one of this area, or leave out --load-routine."
        )


def unused_shapes_notes(places: "NamedPlaces | None", zones: Zones | None, fixes: Fixes) -> list[str]:
    """Say so if the places or the zones seem to lie where the trace never goes."""
    some = _spread(fixes, 50_000)
    unused = {
        "places": places is not None and not places.name_any(lat=some.lat, lon=some.lon),
        "zones to ignore": zones is not None and not zones.hold(lat=some.lat, lon=some.lon).any(),
    }
    return [
        f"The trace seems never to reach your {what}. GeoJSON puts longitude first." for what in unused if unused[what]
    ]


def _spread(fixes: Fixes, most: int) -> Fixes:
    return fixes.take(slice(None, None, len(fixes) // most + 1))
