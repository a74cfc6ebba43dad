"""Made-up crowds, and a driver that follows them in one region or several."""

import numpy as np

import dense
from dense.core import codec
from dense.core.fixes import Fixes
from dense.core.sphere import unproject
from dense.core.units import Radius
from dense.events.chronicle import Chronicle
from dense.events.follow import NO_MEMBERSHIP, follow
from dense.events.published import Kind
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState
from dense.regions.exchange import Region, run_alone, run_together

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MONDAY = 19_849 * DAY  # 6 May 2024, 00:00 UTC
HOME = (45.0, 22.5)  # a corner of four tiles


def tracking(eps="100m", min_points=10, period=HOUR, **more):
    return Tracking(Radius.parse(eps), min_points, period, **more)


def crowd(rng, count, east=0, north=0, *, width=60, height=None, first=0):
    """Rows of (device, metres east, metres north), spread evenly over a rectangle."""
    half = np.array([width, width if height is None else height]) / 2
    return np.column_stack([first + np.arange(count), np.array([east, north]) + rng.uniform(-half, half, (count, 2))])


def town(rng, count=300):
    """Devices too thinly spread to cluster."""
    return crowd(rng, count, width=6000, first=100_000)


def fixes(end_us, *crowds, home=HOME):
    device, east, north = np.vstack([np.zeros((0, 3)), *crowds]).T
    lat, lon = unproject(east_m=east, north_m=north, origin_lat=home[0], origin_lon=home[1])
    return Fixes.of(device=device, time_us=end_us - (1 + device.astype(int) % 50) * 10**6, lat=lat, lon=lon)


class Follower:
    """With a plan, `regions` take part, and their state is packed between periods."""

    def __init__(self, settings, regions=1):
        self.settings, self.locals, self.shared = settings, [RegionRoutine() for _ in range(regions)], TrackingState()
        self.membership, self.events, self.periods, self.plan = {}, {}, [], None

    def see(self, end_us, *crowds, **more):
        return self.step(end_us, fixes(end_us, *crowds), **more)

    def step(self, end_us, present, *, plan=None, partial=False):
        settings = self.settings
        labels = dense.cluster(lat=present.lat, lon=present.lon, eps=settings.eps, min_points=settings.min_points)
        membership = np.array(
            [self.membership.get(device, NO_MEMBERSHIP) for device in present.device.tolist()], np.int64
        )
        owners = plan.owner(lat=present.lat, lon=present.lon) if plan else np.zeros(len(present), int)
        owns = [np.flatnonzero(owners == index) for index in range(len(self.locals))]
        stages = [
            follow(
                Region(index, len(owns), plan, plan is not self.plan, partial) if plan else Region(partial=partial),
                settings,
                self.locals[index],
                self.shared if index == 0 else TrackingState(),
                end_us=end_us,
                present=present.take(own),
                labels=labels[own],
                membership=membership[own],
            )
            for index, own in enumerate(owns)
        ]
        results = run_together(stages) if plan else [run_alone(stages[0])]
        self.locals, self.shared, self.plan = [result.local for result in results], results[0].shared, plan
        if plan:
            self.restart()
        devices = present.device[np.concatenate(owns)].tolist()
        self.membership = dict(
            zip(devices, np.concatenate([result.membership for result in results]).tolist(), strict=True)
        )
        self.events = dict(zip(devices, np.concatenate([result.events for result in results]).tolist(), strict=True))
        self.periods.append(results[0].period)
        return results[0].period

    def restart(self):
        self.locals, self.shared = codec.unpack(codec.pack([self.locals, self.shared]))

    def live(self, start_us, stop_us, scene):
        """`scene(end_us)` gives the crowds of each period after `start_us`, up to `stop_us`."""
        step = self.settings.period_us
        return [self.see(end_us, *scene(end_us)) for end_us in range(start_us + step, stop_us + 1, step)]

    def chronicle(self):
        return fold(self.periods)


def fold(periods):
    chronicle = Chronicle()
    for period in periods:
        chronicle.add(period)
    return chronicle


def unusual(periods):
    events = fold(periods).events()
    return events.take(events.kind == Kind.UNUSUAL)
