"""How well unusual gatherings are told from the routine, and what a period's step costs.

Run: python -m benchmarks.events [--tdrive FOLDER] [--data FOLDER]

The folders default to DENSE_TDRIVE and DENSE_DATA; the second holds sf-cabs.parquet.
"""

import argparse
import os
import statistics
import time
import tracemalloc
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

import dense
from benchmarks.clustering import city, in_beijing
from benchmarks.measure import report
from dense.core import codec
from dense.core.fixes import Fixes
from dense.core.sphere import distance_m, unproject
from dense.core.units import DAY_US, MINUTE_US, SECOND_US, Radius
from dense.events.chronicle import Chronicle
from dense.events.follow import NO_MEMBERSHIP, follow
from dense.events.published import Kind, Period
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState
from dense.presence.latest import greatest_rows, period_end
from dense.regions.exchange import Region, run_alone
from dense.traces.options import ReadOptions
from dense.traces.trace import read_trace

Presence = dict[int, Fixes]  # by the end of the period

BEIJING = Tracking(Radius(300), 10, 20 * MINUTE_US, "Asia/Shanghai")
SAN_FRANCISCO = Tracking(Radius(300), 10, 10 * MINUTE_US, "America/Los_Angeles")
SEEDS = range(101, 111)  # seeds below 100 are for tuning
CAB_GATHERINGS = {  # model-labelled
    "Union Street": ("2008-05-31T14:50-07:00", 37.7982, -122.4258),
    "the ballpark": ("2008-05-30T18:50-07:00", 37.7818, -122.3907),
    "the airport": ("2008-05-26T23:10-07:00", 37.6159, -122.3872),
}


def instant_us(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp()) * SECOND_US


FIFTH, SEVENTH = instant_us("2008-02-05T00:00+08:00"), instant_us("2008-02-07T00:00+08:00")


def read_presence(path: Path, reading: ReadOptions, period_us: int) -> Presence:
    """With `ttl` equal to the period, and devices numbered from 0."""
    with read_trace(path, reading, period_us=period_us) as trace:
        fixes = Fixes.concat(list(trace.blocks()))
    fixes = fixes.take(greatest_rows(fixes, period_us))
    fixes = replace(fixes, device=np.unique(fixes.device, return_inverse=True)[1])
    ends = period_end(fixes.time_us, period_us)
    order = np.lexsort((fixes.lon, fixes.lat, ends))
    distinct, starts = np.unique(ends[order], return_index=True)
    return {int(end): fixes.take(rows) for end, rows in zip(distinct, np.split(order, starts[1:]), strict=True)}


class Run:
    """Presence followed period by period, with the time that each step took."""

    def __init__(self, settings: Tracking) -> None:
        self.settings, self.local, self.shared = settings, RegionRoutine(), TrackingState()
        self.membership = np.full(1_000_000, NO_MEMBERSHIP)
        self.seconds: list[float] = []

    def periods(self, presence: Iterable[tuple[int, Fixes]]) -> Iterator[Period]:
        settings, earlier = self.settings, np.zeros(0, np.int64)
        for end_us, present in presence:
            labels = dense.cluster(lat=present.lat, lon=present.lon, eps=settings.eps, min_points=settings.min_points)
            given = {
                "end_us": end_us,
                "present": present,
                "labels": labels,
                "membership": self.membership[present.device],
            }
            start = time.perf_counter()
            step = run_alone(follow(Region(), settings, self.local, self.shared, **given))  # type: ignore[arg-type]
            self.seconds.append(time.perf_counter() - start)
            self.membership[earlier] = NO_MEMBERSHIP
            self.local, self.shared, self.membership[present.device] = step.local, step.shared, step.membership
            earlier = present.device
            assert step.period
            yield step.period

    def chronicle(self, presence: Presence) -> Chronicle:
        chronicle = Chronicle()
        for period in self.periods(presence.items()):
            chronicle.add(period)
        return chronicle


def plant(presence: Presence, seed: int, count: int = 60) -> tuple[Presence, list[tuple[list[int], float, float]]]:
    """Divert 20 taxis for an hour to where a random taxi is, and scatter them by 30 to 100 m (one sigma)."""
    rng, presence, planted = np.random.default_rng(seed), dict(presence), []
    ends = [end for end in presence if end > FIFTH]
    original, diverted = dict(presence), {end: np.zeros(0, np.int64) for end in ends}
    for first in rng.integers(len(ends) - 2, size=count):
        hour = ends[first : first + 3]
        there = original[hour[0]].take(rng.integers(len(original[hour[0]]), size=1))
        free, times = np.unique(
            np.concatenate([np.setdiff1d(original[end].device, diverted[end]) for end in hour]), return_counts=True
        )
        taxis, spread_m = rng.choice(free[times == 3], 20, replace=False), rng.uniform(30, 100)
        for end in hour:
            lat, lon, rows = presence[end].lat.copy(), presence[end].lon.copy(), np.isin(presence[end].device, taxis)
            east_m, north_m = rng.normal(0, spread_m, (2, 20))
            lat[rows], lon[rows] = unproject(east_m=east_m, north_m=north_m, origin_lat=there.lat, origin_lon=there.lon)
            presence[end], diverted[end] = replace(presence[end], lat=lat, lon=lon), np.append(diverted[end], taxis)
        planted.append((hour, float(there.lat[0]), float(there.lon[0])))
    return presence, planted


def unusual_near(period: Period, lat: float, lon: float, within_m: float = 300) -> list[int]:
    seen = period.sightings
    near = distance_m(lat=seen.lat, lon=seen.lon, to_lat=lat, to_lon=lon) <= within_m
    return list(seen.event[near & (seen.kind == Kind.UNUSUAL)])


def planted_gatherings(presence: Presence, seeds: Iterable[int] = SEEDS) -> None:
    found, late = [], []
    for seed in seeds:
        changed, planted = plant(presence, seed)
        periods = {period.end_us: period for period in Run(BEIJING).periods(changed.items())}
        found += [[bool(unusual_near(periods[end], lat, lon)) for end in hour] for hour, lat, lon in planted]
        late += [hour[0] > SEVENTH for hour, _, _ in planted]
    for days, hits in {"5 to 8 February": np.array(found), "7 and 8 February": np.array(found)[late]}.items():
        ever, soon = hits.any(axis=1).mean(), hits[:, :2].any(axis=1).mean()
        measured = f"{ever:.1%} of {len(hits)} found, {soon:.1%} within two periods"
        report(f"Planted gatherings, {days}", measured, "95%, and 90%", ever >= 0.95 and soon >= 0.9)


def untouched_days(presence: Presence) -> None:
    events = Run(BEIJING).chronicle(presence).events()
    for days, since_us in {"5 to 8 February": FIFTH, "7 and 8 February": SEVENTH}.items():
        starts = events.start_us[(events.kind == Kind.UNUSUAL) & (events.end_us > since_us)]
        daily = len(starts) / ((max(presence) - since_us) / DAY_US)
        by_day = np.bincount(np.maximum(starts - since_us - 1, 0) // DAY_US).tolist()
        report(f"Untouched, {days}", f"{daily:.1f} unusual events a day {by_day}", "at most 5", daily <= 5)


def cab_gatherings(presence: Presence) -> None:
    periods, chronicle = list(Run(SAN_FRANCISCO).periods(presence.items())), Chronicle()
    for period in periods:
        chronicle.add(period)
    events = chronicle.events()
    ranked = events.event[events.kind == Kind.UNUSUAL].tolist()
    for name, (when, lat, lon) in CAB_GATHERINGS.items():
        around = [period for period in periods if abs(period.end_us - instant_us(when)) <= 90 * MINUTE_US]
        ranks = sorted({ranked.index(event) + 1 for period in around for event in unusual_near(period, lat, lon, 500)})
        met = len(ranks) == 1 and ranks[0] <= 15
        report(f"Cabs at {name}", f"ranks {ranks} of {len(ranked)} unusual events", "one event, in the top 15", met)


def taxi_speed(presence: Presence) -> None:
    for name, settings in {
        "1 km, no routine": replace(BEIJING, eps=Radius(1000), min_points=30, routine=False),
        "1 km": replace(BEIJING, eps=Radius(1000), min_points=30),
        "300 m": BEIJING,
    }.items():
        run = Run(settings)
        run.chronicle(presence)
        report(f"A T-Drive period, {name}", f"{statistics.median(run.seconds) * 1e3:.1f} ms")


def million_speed(eps_m: int, min_points: int) -> None:
    """The periods are eight hours apart, so that the last ones have a routine. A tenth of the devices move."""
    rng = np.random.default_rng(1)
    metres, device = city(1_000_000, rng), np.arange(1_000_000)
    run, step_us = Run(Tracking(Radius(eps_m), min_points, MINUTE_US)), DAY_US // 3
    for end_us in range(step_us, 13 * step_us, step_us):
        metres[rng.integers(len(metres), size=100_000)] += rng.normal(0, 30, (100_000, 2))
        lat, lon = in_beijing(metres)
        present = Fixes.of(device=device, time_us=end_us - rng.integers(1, 10 * MINUTE_US, len(lat)), lat=lat, lon=lon)
        if end_us == 12 * step_us:
            tracemalloc.start()
        period = next(run.periods([(end_us, present)]))
    working_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    report(
        f"A period of 1,000,000 simulated devices, {eps_m} m and {min_points}",
        f"{statistics.median(run.seconds[7:11]) * 1e3:.0f} ms, {len(period.sightings):,} events, "
        f"{working_mb:.0f} MB at work with clustering, {len(codec.pack(run.local)) / 1e6:.0f} MB of routine",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tdrive", type=Path, default=os.environ.get("DENSE_TDRIVE"))
    parser.add_argument("--data", type=Path, default=os.environ.get("DENSE_DATA"))
    folders = parser.parse_args()
    million_speed(50, 30)
    million_speed(100, 8)
    if folders.tdrive:
        taxis = read_presence(folders.tdrive, ReadOptions("id,time,lon,lat", BEIJING.tz), BEIJING.period_us)
        taxi_speed(taxis)
        untouched_days(taxis)
        planted_gatherings(taxis)
    else:
        print("Skipped T-Drive: give --tdrive or set DENSE_TDRIVE.")
    if folders.data:
        cab_gatherings(read_presence(folders.data / "sf-cabs.parquet", ReadOptions(), SAN_FRANCISCO.period_us))
    else:
        print("Skipped the cab traces: give --data or set DENSE_DATA.")


if __name__ == "__main__":
    main()
