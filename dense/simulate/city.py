"""An invented city whose gatherings are known.

Every device heads for a new waypoint each `LEG_S` seconds, along the streets. A waypoint is a pure function of the
seed, the device and the time, so a position can be asked for at any time and in any order. A gathering is simply a
rule for its members' waypoints. Times within the city are seconds since its first local midnight.

The streets are a square plan, bent on its way onto the map. A place on the plan is a complex number of metres. Streets
run along the real axis, and avenues across it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dense.core.arrays import Bools, Floats, Ints
from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.core.sphere import distance_m, unproject
from dense.core.units import SECOND_US

Points = NDArray[np.complex128]

BLOCK_M = 240.0
CENTRE_LAT, CENTRE_LON = 36.2, 20.0  # open sea, so that nobody takes it for a real town
LEG_S = 1200
HOUR_S = 3600
DAY_S = 24 * HOUR_S
GPS_ERROR_M = 3.0
MICROPHONE_ERROR_DB = 1.0

_TZ = "Europe/Athens"
_START_US = int(datetime(2024, 5, 6, tzinfo=ZoneInfo(_TZ)).timestamp()) * SECOND_US  # a Monday
_THROW_M = 35.0  # a source is as wide as a stage, so the level is nearly even this close to it
_COURIERS = 0.3  # the share of devices that roam all day; the others commute


@dataclass(frozen=True)
class Gathering:
    """A true gathering. From `start_us` to `end_us` all its members are there, give or take ten minutes."""

    name: str
    daily: bool  # it recurs every day, so it is routine; the times are those of its last full turn
    start_us: int
    end_us: int
    members: range  # of devices
    trickle_s: float  # members arrive over this long before the start, and leave over this long after the end
    origin: complex  # its centre at the start, on the street plan
    extent: complex  # its length and width in metres
    speed: float  # m/s along the street
    loudness_db: float  # one metre from its source of sound

    def centre(self, time_us: ArrayLike) -> tuple[Floats, Floats]:
        """Give the latitude and longitude of its centre at a time."""
        return lat_lon(self.place(time_us))

    def place(self, time_us: ArrayLike) -> Points:
        elapsed_s = (np.clip(time_us, self.start_us, self.end_us) - self.start_us) / SECOND_US
        return np.asarray(self.origin + self.speed * elapsed_s, np.complex128)

    def active(self, time_us: ArrayLike, margin_s: float | Floats = 0) -> Bools:
        since_s = (np.asarray(time_us) - self.start_us) / SECOND_US + margin_s
        since_s = since_s % DAY_S if self.daily else since_s
        during: Bools = (since_s >= 0) & (since_s < (self.end_us - self.start_us) / SECOND_US + 2 * margin_s)
        return during


@dataclass(frozen=True)
class City:
    """Commuters, couriers and a depot that fills every night; on the last day, a jam, a parade and a concert.

    The city grows with its devices, so its streets stay about equally busy. Devices are numbered from 0.
    """

    devices: int = 3000
    days: int = 5
    seed: int = 0

    tz = _TZ
    start_us = _START_US

    def __post_init__(self) -> None:
        if self.devices < 100 or self.days < 1 or self.seed < 0:
            raise InputError("A city needs at least 100 devices and one day, and a seed of 0 or more.")

    @property
    def end_us(self) -> int:
        return self.start_us + self.days * DAY_S * SECOND_US

    @property
    def truth(self) -> dict[str, Gathering]:
        """The depot, the jam, the parade and the concert, by name."""
        found, first = {}, 0
        for name, share, start_h, end_h, trickle_h, origin, extent, speed, loudness_db in (
            ("depot", 0.04, -2.0, 5.5, 1.0, -1.3 - 0.9j, 110 + 70j, 0.0, 85.0),
            ("jam", 0.03, 8.0, 9.5, 0.4, 0.8 - 0.7j, 360 + 10j, 0.04, 108.0),
            ("parade", 0.06, 12.0, 14.0, 0.4, -0.6 + 0.2j, 260 + 18j, 0.2, 115.0),
            ("concert", 0.2, 19.5, 21.5, 1.3, 0.9 + 0.8j, 130 + 90j, 0.0, 132.0),
        ):
            start_us, end_us = (self.end_us + round((hour - 24) * HOUR_S) * SECOND_US for hour in (start_h, end_h))
            members = range(first, first := first + round(share * self.devices))
            place = complex(on_street(np.asarray(origin * self._radius_m))) + (0 if speed else 0.5j * BLOCK_M)
            when = name == "depot", start_us, end_us
            found[name] = Gathering(name, *when, members, trickle_h * HOUR_S, place, extent, speed, loudness_db)
        return found

    def positions(self, time_us: ArrayLike, device: ArrayLike | None = None) -> Fixes:
        """What the devices (all, unless given) report at a time, or each at its own, GPS error included."""
        device, time_us = self._rows(device, time_us)
        place, speed = self._travel(device, time_us)
        lat, lon = lat_lon(place + GPS_ERROR_M * self._normal("gps", device, time_us))
        day_gone = (time_us - self.start_us) / SECOND_US / DAY_S % 1
        battery = 1 - day_gone * (0.3 + 0.65 * self._uniform("battery", device))
        return Fixes.of(device=device, time_us=time_us, lat=lat, lon=lon, speed=speed, battery=battery)

    def blocks(self, every_s: int = 600) -> Iterator[Fixes]:
        """Yield the whole trace in time order, a few hours at once. Each device reports once every `every_s`."""
        everyone = np.arange(self.devices)
        delay_us = (self._uniform("delay", everyone) * every_s).astype(np.int64) * SECOND_US
        everyone = np.argsort(delay_us, kind="stable")
        rounds = np.arange(self.start_us, self.end_us, every_s * SECOND_US)
        step = max(1, 50_000 // self.devices)
        for first in range(0, len(rounds), step):
            time_us = rounds[first : first + step, None] + delay_us[everyone]
            yield self.positions(time_us.ravel(), np.tile(everyone, len(time_us)))

    def fixes(self, every_s: int = 600) -> Fixes:
        return Fixes.concat(list(self.blocks(every_s)))

    def sound_db(self, *, lat: ArrayLike, lon: ArrayLike, time_us: ArrayLike) -> Floats:
        """The true sound level: the city's hum, and each gathering's source falling off with distance."""
        hour = (np.asarray(time_us) - self.start_us) / SECOND_US / HOUR_S
        energy = 10 ** ((52 - 6 * np.cos((hour - 3) * np.pi / 12)) / 10)
        for gathering in self.truth.values():
            front_lat, front_lon = lat_lon(gathering.place(time_us) + gathering.extent.real / 2 + 10)
            apart_m = distance_m(lat=lat, lon=lon, to_lat=front_lat, to_lon=front_lon)
            heard = 10 ** (gathering.loudness_db / 10 - apart_m / 500) / (apart_m**2 + _THROW_M**2)
            energy = energy + gathering.active(time_us) * heard
        level: Floats = 10 * np.log10(energy)
        return level

    def readings_db(self, time_us: ArrayLike, device: ArrayLike | None = None) -> Floats:
        """What the devices' microphones measure where they really are, each with its own error."""
        device, time_us = self._rows(device, time_us)
        lat, lon = lat_lon(self._travel(device, time_us)[0])
        error = MICROPHONE_ERROR_DB * self._normal("microphone", device).real
        return self.sound_db(lat=lat, lon=lon, time_us=time_us) + error

    @property
    def _radius_m(self) -> float:
        return float(35 * max(self.devices, 1000) ** 0.5)

    def _rows(self, device: ArrayLike | None, time_us: ArrayLike) -> tuple[Ints, Ints]:
        chosen = np.arange(self.devices) if device is None else np.atleast_1d(np.asarray(device, np.int64))
        return chosen, np.zeros(len(chosen), np.int64) + np.asarray(time_us, np.int64)

    def _travel(self, device: Ints, time_us: Ints) -> tuple[Points, Floats]:
        """Each device's place on the street plan, and its speed."""
        leg_us = LEG_S * SECOND_US
        into_us = (time_us + (self._uniform("phase", device) * leg_us).astype(np.int64)) % leg_us
        left_us = time_us - into_us
        start, goal = self._waypoint(device, left_us), self._waypoint(device, left_us + leg_us)
        place, length_m = along_streets(start, goal, self._uniform("route", device, left_us), into_us / leg_us)
        return place, length_m / LEG_S

    def _waypoint(self, device: Ints, time_us: Ints) -> Points:
        day, second = np.divmod((time_us - self.start_us) // SECOND_US, DAY_S)
        hour = second / HOUR_S - 2 * self._uniform("habit", device) - 0.5 * self._uniform("lateness", device, day)
        roams = (device < len(self.truth["depot"].members)) | (self._uniform("trade", device) < _COURIERS)
        on_errand = (hour > 5.5) & (hour < 21) & (roams | (self._uniform("errand", device, time_us) < 0.1))
        at_work = (hour > 6.5) & (hour < 16) & (day % 7 < 5)
        spot = self._normal("spot", device, np.where(on_errand, time_us, at_work))
        waypoint = on_street(spot * self._radius_m * np.where(on_errand | at_work, 1.0, 1.25))
        for gathering in self.truth.values():
            rows = np.flatnonzero((device >= gathering.members.start) & (device < gathering.members.stop))
            keenness_s = gathering.trickle_s * self._uniform("keenness", device[rows])
            rows = rows[gathering.active(time_us[rows], margin_s=LEG_S / 2 + keenness_s)]
            ahead, aside = self._uniform("ahead", device[rows]) - 0.5, self._uniform("aside", device[rows]) - 0.5
            aside = aside * np.sqrt(1 - 3 * ahead**2)
            own = ahead * gathering.extent.real + 1j * aside * gathering.extent.imag
            waypoint[rows] = gathering.place(time_us[rows]) + own
        return waypoint

    def _uniform(self, topic: str, *keys: Ints) -> Floats:
        """Hash the seed, the topic and each row's keys to a number that is uniform in (0, 1)."""
        mixed = np.uint64((int.from_bytes(topic.encode()) + self.seed * 0x9E3779B97F4A7C15) % (2**64 - 59))
        bits = np.full(len(keys[0]), mixed)
        for key in keys:
            bits ^= key.view(np.uint64)
            for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
                bits *= np.uint64(odd)
                bits ^= bits >> np.uint64(31)
        return ((bits >> np.uint64(12)).view(np.int64) + 0.5) / 2**52

    def _normal(self, topic: str, *keys: Ints) -> Points:
        """Hash as `_uniform` does, to a point whose two coordinates are standard normal."""
        radius = np.sqrt(-2 * np.log(self._uniform(topic, *keys)))
        point: Points = radius * np.exp(2j * np.pi * self._uniform(topic + " angle", *keys))
        return point


def on_street(place: Points) -> Points:
    return np.asarray(place.real + 1j * np.round(place.imag / BLOCK_M) * BLOCK_M, np.complex128)


def along_streets(start: Points, goal: Points, choice: Floats, progress: Floats) -> tuple[Points, Floats]:
    """The place reached after a share of a trip, and the trip's length.

    The route follows the start's street, an avenue picked by `choice` (most often a main one), and the goal's street.
    """
    spacing = np.where(choice * 64 % 1 < 0.5, 4 * BLOCK_M, BLOCK_M)
    avenue = np.round((start.real + choice * (goal.real - start.real)) / spacing) * spacing
    avenue = np.where(start.imag == goal.imag, start.real, avenue)
    legs = [(avenue - start.real, 1), (goal.imag - start.imag, 1j), (goal.real - avenue, 1)]
    length_m = np.sum([np.abs(leg) for leg, _ in legs], axis=0)
    place, to_go = start, progress * length_m
    for leg, direction in legs:
        place = place + direction * np.clip(leg, -to_go, to_go)
        to_go = np.maximum(to_go - np.abs(leg), 0)
    return place, length_m


def lat_lon(place: Points) -> tuple[Floats, Floats]:
    """Convert places on the street plan to latitudes and longitudes."""
    x, y = place.real, place.imag
    bend = (
        260 * np.sin(y / 1500 + 0.5) + 70 * np.sin(x / 520) + 1j * (330 * np.sin(x / 1900 - 1) + 60 * np.sin(y / 430))
    )
    bent = (place + bend) * np.exp(0.2j)
    return unproject(east_m=bent.real, north_m=bent.imag, origin_lat=CENTRE_LAT, origin_lon=CENTRE_LON)
