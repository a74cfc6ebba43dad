"""Keeping a region's routine through a period that an older engine closed, and that cannot be run again.

Nothing is learnt from such a period. But places change hands in it, and a place that came here since the last
checkpoint may by now be stored nowhere else.
"""

from collections.abc import Iterator

from dense.core import codec
from dense.events.grid import SphereGrid
from dense.events.routine.places import Places
from dense.regions.exchange import Region

_LAST_PARCEL = ["<i8", "|i1"]  # the events and kinds that end each tracking step's parcels in engine 1


def follow_moves(region: Region, grid: SphereGrid, places: Places, parcels: Iterator[bytes], imports: bool) -> Places:
    """Return the places that a region had after the period, reading `parcels` up to the last of this step's.

    A step that `imports` a saved routine was told by a boolean whether that replaced its own in this period.
    """
    arrived, replaced = [], False
    for parcel in parcels:
        tags = codec.peek(parcel)
        if tags == _LAST_PARCEL:
            break
        if tags == "events.Places":
            arrived.append(codec.unpack(parcel))
        elif isinstance(tags, bool):
            replaced = imports and tags
    if replaced:
        return Places.join([Places(), *arrived])
    if not region.replanned:
        return places
    lat, lon = grid.centres(places.cell)
    return Places.join([places.pick(region.plan.owner(lat=lat, lon=lon) == region.index), *arrived])
