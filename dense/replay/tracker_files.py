"""The files that a tracker is given beside a trace: a saved routine, zones to ignore, and named places."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.core.nearest import NearestPoints
from dense.core.units import DAY_US
from dense.events.settings import Tracking
from dense.events.state import SavedRoutine
from dense.events.zones import Zones
from dense.graph.settings import Attachment

if TYPE_CHECKING:
    from dense.events.named_places import NamedPlaces

PathName = str | os.PathLike[str]

_FAR_M = 100_000


def attach(*, saved_routine: PathName | None, **shapes: PathName | None) -> dict[str, Attachment]:
    """Make a tracker's settings of the paths that are given."""
    attached = {}
    if saved_routine is not None:
        from dense.traces.formats.routine_file import LARGEST_ROUTINE

        attached["saved_routine"] = Attachment.of(Path(saved_routine), LARGEST_ROUTINE)
    for setting, path in shapes.items():
        if path is not None:
            from dense.traces.formats.shape_files import LARGEST_SHAPES

            attached[setting] = Attachment.of(Path(path), LARGEST_SHAPES)
    return attached


@dataclass
class TrackerFiles:
    """What a tracker's files hold."""

    routine: SavedRoutine | None = None
    zones: Zones | None = None
    places: "NamedPlaces | None" = None

    @classmethod
    def read(cls, settings: Mapping[str, Any]) -> "TrackerFiles":
        files = cls()
        if routine := settings.get("saved_routine"):
            from dense.traces.formats.routine_file import read_routine

            files.routine = Attachment.model_validate(routine).read(read_routine)
        if zones := settings.get("zones"):
            from dense.traces.formats.shape_files import read_zones

            files.zones = Attachment.model_validate(zones).read(read_zones)
        if places := settings.get("places"):
            from dense.traces.formats.shape_files import read_places

            files.places = Attachment.model_validate(places).read(read_places)
        return files

    def __bool__(self) -> bool:
        return any(file is not None for file in (self.routine, self.zones, self.places))

    def check_area(self, fixes: Fixes) -> list[str]:
        """Refuse a routine of another area than the trace's, and note places or zones where the trace never goes."""
        if self.routine is not None:
            _check_is_near(self.routine, _spread(fixes, 200))
        some = _spread(fixes, 50_000)
        unused = {
            "places": self.places is not None and not self.places.name_any(lat=some.lat, lon=some.lon),
            "zones to ignore": self.zones is not None and not self.zones.hold(lat=some.lat, lon=some.lon).any(),
        }
        return [
            f"The trace seems never to reach your {what}. GeoJSON puts longitude first."
            for what in unused
            if unused[what]
        ]


def _check_is_near(routine: SavedRoutine, fixes: Fixes) -> None:
    """Refuse a routine that knows no place near the trace, since every crowd would then seem unusual."""
    if not len(routine.places):
        return
    lat, lon = Tracking(routine.eps, routine.min_points, DAY_US).grid.centres(routine.places.cell)
    _, metres = NearestPoints(lat=lat, lon=lon).to(lat=fixes.lat, lon=fixes.lon)
    if metres.min() > _FAR_M:
        raise InputError(
            f"The routine was learnt {metres.min() / 1000:,.0f} km from this trace, and knows nothing of its places. "
            "Give one of this area, or none."
        )


def _spread(fixes: Fixes, most: int) -> Fixes:
    return fixes.take(slice(None, None, len(fixes) // most + 1))
