"""The events that have not ended, which the coordinator keeps from period to period."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dense.core.arrays import Bools, Columns, Floats, Ints
from dense.core.codec import storable
from dense.core.units import SECOND_US
from dense.events.settings import Tracking
from dense.events.tracking.discs import Discs
from dense.events.tracking.gatherings import Gatherings

NEVER = -(2**62)

_LULL_US = 1800 * SECOND_US


@storable("events.OpenEvents")
@dataclass(frozen=True, eq=False)
class OpenEvents(Columns):
    """The events that have not ended, each as it was last seen, by rising id."""

    event: Ints
    start_us: Ints
    due_us: Ints  # it ends unless it is seen by this period
    surged_us: Ints  # when it was last seen as a surge
    absorber: Ints  # the event that it has vanished into, if any
    whole: Bools
    size: Ints
    lat: Floats
    lon: Floats
    radius_m: Floats
    arriving: Bools = None  # type: ignore[assignment]  # it was last seen as a surge of arrivals
    origin_m: Annotated[Floats, 3] = None  # type: ignore[assignment]  # where these members began; NaN once left

    def __post_init__(self) -> None:
        if self.origin_m is None:  # version 0.1.0 stored neither
            object.__setattr__(self, "arriving", np.zeros(len(self), np.bool_))
            object.__setattr__(self, "origin_m", Discs.of(lat=self.lat, lon=self.lon, radius_m=self.radius_m).centre_m)

    @property
    def travelled(self) -> Bools:
        return np.isnan(self.origin_m[:, 0])

    @classmethod
    def none(cls) -> "OpenEvents":
        return cls.zeros(0)

    @property
    def surge(self) -> Bools:
        return self.surged_us > NEVER


def lull_us(settings: Tracking) -> int:
    """For how long a surge may pause: half an hour, but from one to ten periods."""
    return min(max(_LULL_US // settings.period_us, 1), 10) * settings.period_us


def footprints(rows: Gatherings | OpenEvents, settings: Tracking) -> Discs:
    """A disc around each row. A surge's edge is less certain than a cluster's, so it gets a wider margin."""
    reach_m = settings.eps.reach_m
    return Discs.of(
        lat=rows.lat, lon=rows.lon, radius_m=rows.radius_m + np.where(rows.surge, 0.75 * reach_m, reach_m / 2)
    )


def ongoing_surges(events: OpenEvents, settings: Tracking, end_us: int, *, arriving: bool = False) -> Discs:
    """The footprints of the standing surges that a period could continue, and if asked those of arrivals."""
    return footprints(events, settings).take(events.surge & (events.due_us >= end_us) & (arriving | ~events.arriving))
