"""What steps hand to one another within a period, and what a sampler publishes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Ints
from dense.core.codec import storable
from dense.core.fixes import Fixes
from dense.core.units import Radius
from dense.events.published import ERASED, Period, Samples


@dataclass(frozen=True, eq=False)
class Clustered:
    """A region's share of a period's clusters."""

    labels: Ints  # per present device, numbered alike in all regions; -1 is noise
    eps: Radius
    min_points: int


@dataclass(frozen=True, eq=False)
class Tracked:
    """A region's share of a period's events."""

    events: Ints  # per present device
    kinds: NDArray[np.int8]
    period: Period | None  # on the coordinator
    eps: Radius
    placed: Fixes  # the present devices, with each member of an event of arrivals put where it arrived


@storable("graph.Draw")
@dataclass(frozen=True, eq=False)
class Draw:
    """A period's representatives."""

    samples: Samples  # in order of event
    stand_in: Ints  # per sample, whom to ask if it stays silent, or itself. Empty if no device takes requests
    askable: int  # the events' members that take requests: the readings that asking everyone would bring

    def erased(self, devices: Ints) -> "Draw":
        """Blank some devices' rows, and give them another sample's position. Open requests need the rows to stay."""
        samples, gone = self.samples, np.isin(self.samples.device, devices)
        gone |= samples.device == ERASED  # which may have been given the position of one that goes now
        lat = lon = np.zeros(len(gone))
        if len(others := np.flatnonzero(~gone)):
            next_kept = others[np.minimum(others.searchsorted(np.arange(len(gone))), len(others) - 1)]
            lat, lon = samples.lat[next_kept], samples.lon[next_kept]
        blanked = replace(samples, device=np.where(gone, ERASED, samples.device), lat=lat, lon=lon)
        return replace(self, samples=blanked, stand_in=np.where(np.isin(self.stand_in, devices), ERASED, self.stand_in))
