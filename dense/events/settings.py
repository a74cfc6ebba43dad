"""What event tracking can be told."""

import math
from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dense.core.errors import InputError
from dense.core.units import Radius
from dense.events.grid import SphereGrid
from dense.events.zones import Zones

_CELLS_PER_EPS = 2.5  # so a block of three by three is a little wider than eps
_SMALLEST_CELL_M = 1.0
_LARGEST_CRUSH_CELL_M = 40.0
_SURE_CRUSH = 50  # devices


@dataclass(frozen=True)
class Tracking:
    eps: Radius
    min_points: int
    period_us: int
    tz: str = "UTC"  # of the routine's time of day
    routine: bool = True  # if not, every event is a cluster of unknown kind
    sensitivity: float = 1.0  # each doubling lowers the threshold for a surge by 9%
    zones: Zones | None = None  # where nothing is an event

    def __post_init__(self) -> None:
        if not (math.isfinite(self.sensitivity) and 0.01 <= self.sensitivity <= 100):
            raise InputError(f"The sensitivity {self.sensitivity} is out of range. Give 0.01 to 100; the default is 1.")
        try:
            ZoneInfo(self.tz)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(f"{self.tz!r} is not a time zone. Give a name such as Europe/Athens or UTC.") from None

    @property
    def grid(self) -> SphereGrid:
        return SphereGrid(max(self.eps.reach_m / _CELLS_PER_EPS, _SMALLEST_CELL_M))

    @property
    def crush_grid(self) -> SphereGrid:
        """A crush is tens of metres wide whatever `eps` is, and a coarse grid would average it away."""
        return SphereGrid(min(self.grid.cell_m, _LARGEST_CRUSH_CELL_M))

    @property
    def least_crush(self) -> int:
        """For the same reason, a `min_points` that suits a wide `eps` is too many."""
        return min(self.min_points, _SURE_CRUSH)
