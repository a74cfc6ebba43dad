"""Fixes, the reports that everything starts from, the reasons for dropping one, and a tally of both."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dense.core.arrays import Bools, Columns, Floats, Ints
from dense.core.codec import storable
from dense.core.units import on_earth

LEFT = math.inf  # the latitude and longitude of a leave, which so outranks any fix of the same time
POINT = -1.0  # the battery level that marks a point: a one-off with no device
ACCURACY_PER_EPS = 2  # a fix is too inaccurate to cluster if its error may span a whole neighbourhood


class Drop(StrEnum):
    """Why a row is not a fix. Received = accepted + the sum of these."""

    MALFORMED = "malformed"
    NO_DEVICE = "no_device"
    NO_TIME = "no_time"
    NO_POSITION = "no_position"
    OUT_OF_RANGE = "out_of_range"
    ZERO_POSITION = "zero_position"
    FILTERED = "filtered"
    STRAY_DATE = "stray_date"
    FUTURE = "future"
    WEEK_ROLLOVER = "week_rollover"
    TOO_MANY_DEVICES = "too_many_devices"
    BACKLOG_FULL = "backlog_full"
    EXPIRED = "expired"
    NOT_PRESENT = "not_present"
    FORGOTTEN = "forgotten"
    UPGRADING = "upgrading"
    ENCRYPTED = "encrypted"
    NOT_JSON = "not_json"


_ADVICE: dict[str, str] = {
    Drop.NO_TIME: "its time cannot be read. The API takes Unix seconds, not milliseconds, or ISO 8601 with a zone.",
    Drop.FUTURE: "its time is over 5 minutes ahead. Check the device's clock.",
    Drop.EXPIRED: "it was older than ttl before it could count. Check the device's clock, and send a current position.",
    Drop.NOT_PRESENT: "a heartbeat came for a device that is not present. Send its position.",
    Drop.FORGOTTEN: "the device has been erased, and this is from before then. Send a current position to start anew.",
    Drop.UPGRADING: "a leave needs every node to run this version. Until then, the device lapses after ttl.",
    Drop.ENCRYPTED: "OwnTracks encrypted it. Clear the app's encryption key, and use TLS.",
    Drop.NOT_JSON: "a Traccar server forwarded no position. Set its forward.type to json.",
    Drop.TOO_MANY_DEVICES: "the device is new, and its token has its share of the node's present devices. "
    "Shorten ttl, or send it to another node.",
    Drop.BACKLOG_FULL: "too many fixes already waited for this application's periods to close.",
}


def drop_advice(reason: str) -> str:
    """Say what a reason for dropping a fix means, and what to do. Empty for one whose name says it all."""
    return f"Dropped as {reason}: {_ADVICE[reason]}" if reason in _ADVICE else ""


@storable("fixes.Fixes", unused={"accuracy": lambda metres: np.isnan(metres).all()})
@dataclass(frozen=True, eq=False)
class Fixes(Columns):
    """A batch of fixes. Of two fixes of one device, the greater has the greater (time, lat, lon)."""

    device: Ints  # an opaque key: a number given by the file reader, or a live node's salted hash
    time_us: Ints  # since the Unix epoch
    lat: Floats
    lon: Floats
    speed: NDArray[np.float32]  # m/s; NaN if unknown
    battery: NDArray[np.float32]  # 0 to 1; NaN if unknown
    accuracy: NDArray[np.float32] = None  # type: ignore[assignment]  # metres; NaN if unknown

    def __post_init__(self) -> None:
        if self.accuracy is None:  # as it is stored while no fix has one
            object.__setattr__(self, "accuracy", np.full(len(self.device), np.nan, np.float32))

    @classmethod
    def of(
        cls,
        *,
        device: ArrayLike = (),
        time_us: ArrayLike = (),
        lat: ArrayLike = (),
        lon: ArrayLike = (),
        speed: ArrayLike | None = None,
        battery: ArrayLike | None = None,
        accuracy: ArrayLike | None = None,
    ) -> "Fixes":
        """Build a batch from anything array-like. With no arguments, it is empty."""
        keys = np.asarray(device, np.int64)

        def optional(column: ArrayLike | None) -> NDArray[np.float32]:
            return np.full(len(keys), np.nan, np.float32) if column is None else np.asarray(column, np.float32)

        position = np.asarray(lat, np.float64), np.asarray(lon, np.float64)
        return cls(keys, np.asarray(time_us, np.int64), *position, *map(optional, (speed, battery, accuracy)))

    @property
    def points(self) -> Bools:
        """Which rows are points."""
        points: Bools = self.battery == POINT
        return points

    def inaccurate(self, eps_m: float) -> Bools:
        """Which fixes state an accuracy that is too poor to place them at this `eps`."""
        return self.accuracy > np.float32(min(ACCURACY_PER_EPS * eps_m, 1e38))

    def accurate(self, eps_m: float) -> "Fixes":
        """The fixes that can be clustered at this `eps`."""
        poor = self.inaccurate(eps_m)
        return self.take(~poor) if poor.any() else self


def inaccuracy_note(count: int) -> str:
    """Say how many fixes were too inaccurate to cluster, and why. Empty if there were none."""
    fixes = "1 fix" if count == 1 else f"{count:,} fixes"
    return f"{fixes} joined no cluster, for a stated accuracy worse than twice eps." if count else ""


@dataclass(frozen=True, eq=False)
class Arrivals(Columns):
    """Where and when some present devices arrived. A device may have several rows, or none."""

    row: Ints  # of the device, among those present
    time_us: Ints
    lat: Floats
    lon: Floats

    @classmethod
    def none(cls) -> "Arrivals":
        return cls.zeros(0)

    def with_points(self, present: Fixes, since_us: int) -> "Arrivals":
        """These, and the points from `since_us` on. Each point is an arrival."""
        if not len(rows := present.points.nonzero()[0]):
            return self
        rows = rows[present.time_us[rows] >= since_us]
        return Arrivals.concat([self, Arrivals(rows, present.time_us[rows], present.lat[rows], present.lon[rows])])

    def placing(self, present: Fixes) -> Fixes:
        """The present devices, with each of these put back where it arrived."""
        if not len(self):
            return present
        lat, lon = present.lat.copy(), present.lon.copy()
        lat[self.row], lon[self.row] = self.lat, self.lon
        return replace(present, lat=lat, lon=lon)

    def of_devices(self, kept: Bools) -> "Arrivals":
        """The arrivals of some devices, with rows that count only those."""
        arrivals = self.take(kept[self.row])
        return replace(arrivals, row=np.cumsum(kept)[arrivals.row] - 1)


def bad_positions(lat: Floats, lon: Floats) -> dict[Drop, Bools]:
    """Which positions must be dropped, by reason. No position has two reasons."""
    missing = np.isnan(lat) | np.isnan(lon)
    return {
        Drop.NO_POSITION: missing,
        Drop.OUT_OF_RANGE: ~(missing | on_earth(lat, lon)),
        Drop.ZERO_POSITION: (lat == 0) & (lon == 0),
    }


@storable("runtime.Tally")
@dataclass(frozen=True)
class Tally:
    """How many rows were accepted, late or dropped."""

    accepted: int = 0
    late: int = 0  # of those accepted: their period was sealed, so they apply from the next open one
    dropped: dict[str, int] = field(default_factory=dict)
    heard_at: float = 0.0  # the wall clock when a fix was last accepted

    @property
    def received(self) -> int:
        return self.accepted + sum(self.dropped.values())

    @property
    def overdue(self) -> int:
        """How many came after their period was sealed, whether or not they could still count."""
        return self.late + self.dropped.get(Drop.EXPIRED, 0)

    def __add__(self, other: "Tally") -> "Tally":
        dropped = dict(Counter(self.dropped) + Counter(other.dropped)) if other.dropped else self.dropped
        heard_at = max(self.heard_at, other.heard_at)
        return Tally(self.accepted + other.accepted, self.late + other.late, dropped, heard_at)
