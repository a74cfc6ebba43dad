"""How well unusual gatherings are told from the routine, and what a period's step costs.

Run: python -m benchmarks.events [--tdrive FOLDER] [--data FOLDER] [--out FOLDER]

The folders default to DENSE_TDRIVE and DENSE_DATA; the second holds sf-cabs.parquet and sf-cab-trips.parquet.
"""

import argparse
import os
import statistics
import time
import tracemalloc
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import dense
from benchmarks.clustering import city, in_beijing
from benchmarks.measure import report
from dense.core import codec
from dense.core.arrays import Ints
from dense.core.fixes import Fixes
from dense.core.sphere import distance_m, unproject
from dense.core.units import DAY_US, MINUTE_US, SECOND_US, Radius
from dense.events.chronicle import Events
from dense.events.follow import NO_MEMBERSHIP, follow
from dense.events.published import Kind, Period, Sightings
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState
from dense.presence.latest import greatest_rows, period_end
from dense.regions.exchange import Region, run_alone
from dense.replay.detection import Detection
from dense.traces.options import ReadOptions
from dense.traces.trace import read_trace

Presence = dict[int, Fixes]  # by the end of the period

BEIJING = Tracking(Radius(300), 10, 20 * MINUTE_US, "Asia/Shanghai")
TAXIS: dict[str, Any] = {"eps": "300m", "min_points": 10, "period": "20m", "ttl": "20m", "tz": BEIJING.tz}
SEEDS = range(101, 104)  # seeds below 100 are for tuning
BALLPARK, DEPOT = (37.7786, -122.3893), (37.7515, -122.3947)
GAMES = {  # first pitches and minutes played. This information is copyrighted by Retrosheet (www.retrosheet.org)
    "2008-05-17T18:09-07:00": 172,
    "2008-05-18T13:06-07:00": 181,
    "2008-05-30T19:30-07:00": 224,
    "2008-05-31T13:06-07:00": 154,
    "2008-06-01T13:07-07:00": 175,
}


def instant_us(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp()) * SECOND_US


FIFTH = instant_us("2008-02-05T00:00+08:00")


def read_taxis(path: Path) -> Fixes:
    """Each taxi's greatest fix a minute, in order of time, with devices numbered from 0."""
    with read_trace(path, ReadOptions("id,time,lon,lat", BEIJING.tz), period_us=MINUTE_US) as trace:
        fixes = Fixes.concat(list(trace.blocks()))
    return replace(fixes, device=np.unique(fixes.device, return_inverse=True)[1])


def as_frame(fixes: Fixes) -> pl.DataFrame:
    return pl.DataFrame({"id": fixes.device, "time": fixes.time_us // SECOND_US, "lat": fixes.lat, "lon": fixes.lon})


def snapshots(fixes: Fixes, period_us: int) -> Presence:
    """With `ttl` equal to the period."""
    fixes = fixes.take(greatest_rows(fixes, period_us))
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


def plant(fixes: Fixes, seed: int, count: int = 120) -> tuple[Fixes, list[tuple[int, float, float]]]:
    """Divert 20 taxis for an hour to where a random taxi is, and scatter their fixes by 30 to 130 m (one sigma)."""
    rng, period_us, planted = np.random.default_rng(seed), BEIJING.period_us, []
    lat, lon, diverted = fixes.lat.copy(), fixes.lon.copy(), np.zeros(len(fixes), np.bool_)
    for start_us in rng.integers(FIFTH // period_us, fixes.time_us[-1] // period_us - 2, count) * period_us:
        edges = fixes.time_us.searchsorted(start_us + period_us * np.arange(4))
        hour, thirds = slice(edges[0], edges[3]), [np.unique(fixes.device[a:b]) for a, b in pairwise(edges)]
        free = np.setdiff1d(reduce(np.intersect1d, thirds), fixes.device[hour][diverted[hour]])
        there = fixes.take(edges[0] + np.flatnonzero(fixes.device[edges[0] : edges[1]] == rng.choice(thirds[0]))[-1:])
        rows = edges[0] + np.flatnonzero(np.isin(fixes.device[hour], rng.choice(free, 20, replace=False)))
        east_m, north_m = rng.normal(0, rng.uniform(30, 130), (2, len(rows)))
        lat[rows], lon[rows] = unproject(east_m=east_m, north_m=north_m, origin_lat=there.lat, origin_lon=there.lon)
        diverted[rows] = True
        planted.append((int(start_us), float(there.lat[0]), float(there.lon[0])))
    return replace(fixes, lat=lat, lon=lon), planted


def seen_near(seen: Sightings, lat: float, lon: float) -> bool:
    near = distance_m(lat=seen.lat, lon=seen.lon, to_lat=lat, to_lon=lon) <= 300
    return bool((near & (seen.kind == Kind.UNUSUAL)).any())


def planted_gatherings(fixes: Fixes, seeds: Iterable[int] = SEEDS) -> None:
    found = []
    for seed in seeds:
        changed, planted = plant(fixes, seed)
        periods = dense.detect(as_frame(changed), **TAXIS).results.sightings()
        for start_us, lat, lon in planted:
            found.append(any(seen_near(periods[start_us + n * BEIJING.period_us], lat, lon) for n in (1, 2, 3)))
    share = statistics.mean(found)
    report("Planted gatherings, 5 to 8 February", f"{share:.1%} of {len(found)} found", "97%", share >= 0.97)


def unusual(found: Detection) -> Events:
    events = found.results.chronicle.events()
    return events.take(events.kind == Kind.UNUSUAL)


def report_alarms(name: str, found: Detection, since_us: int = 0) -> None:
    ends_us = [end_us for end_us in found.results.sightings() if end_us > since_us]
    daily = np.count_nonzero(unusual(found).end_us > since_us) / ((ends_us[-1] - ends_us[0]) / DAY_US)
    report(name, f"{daily:.1f} unusual events a day", "at most 5", bool(daily <= 5))


def show_top_ten(name: str, found: Detection, out: Path | None) -> None:
    report(name, f"{len(unusual(found))} unusual events")
    tz = found.summary["settings"]["tz"]
    for event in found.events.head(10).with_columns(pl.col("peak").dt.convert_time_zone(tz)).rows(named=True):
        print(f"  {event['peak']:%a %d %H:%M}  {event['lat']:.4f}, {event['lon']:.4f}  {event['description']}")
    if out:
        print(f"  {found.write(out / name)}")


def untouched_taxis(fixes: Fixes, out: Path | None) -> None:
    for as_live in (False, True):
        found, how = dense.detect(as_frame(fixes), as_live=as_live, **TAXIS), "as live" if as_live else "with hindsight"
        report_alarms(f"T-Drive untouched, {how}, 5 to 8 February", found, FIFTH)
        if not as_live:
            report_alarms(f"T-Drive untouched, {how}, all days", found)
    later = dense.detect(as_frame(fixes.take(fixes.time_us >= FIFTH)), **TAXIS)
    show_top_ten("T-Drive from 5 February", later, out)


def games(events: Events) -> list[Ints]:
    """For each game, the rows of the events within 550 m, from two hours before it to 90 minutes after."""
    near = distance_m(lat=events.lat, lon=events.lon, to_lat=BALLPARK[0], to_lon=BALLPARK[1]) <= 550
    spans = [
        (instant_us(pitch) - 120 * MINUTE_US, instant_us(pitch) + (minutes + 90) * MINUTE_US)
        for pitch, minutes in GAMES.items()
    ]
    return [np.flatnonzero(near & (events.end_us >= first) & (events.start_us <= last)) for first, last in spans]


def ranks(events: Events) -> list[int | None]:
    return [int(rows[0]) + 1 if len(rows) else None for rows in games(events)]


def report_games(name: str, events: Events) -> None:
    met = all(rank and rank <= 32 for rank in ranks(events))
    report(name, f"ranks {ranks(events)} of {len(events)}", "all in the top 32", met)


def cabs(folder: Path, out: Path | None) -> None:
    found = dense.detect(path := folder / "sf-cabs.parquet")
    report_games("Cabs, no settings: the games", events := unusual(found))
    report_alarms("Cabs", found)
    times = np.count_nonzero(distance_m(lat=events.lat, lon=events.lon, to_lat=DEPOT[0], to_lon=DEPOT[1])[:20] < 500)
    report("Cabs: the depot", f"{times} times in the top 20", "at most once", bool(times <= 1))
    events = unusual(dense.detect(path, as_live=True))
    leads = [
        int(instant_us(pitch) - events.start_us[rows].min()) // MINUTE_US if len(rows) else None
        for pitch, rows in list(zip(GAMES, games(events), strict=True))[2:]
    ]
    met = all(lead is not None and lead >= 0 for lead in leads)
    report("Cabs, as live", f"raised {leads} minutes before the first pitch", "each by then", met)
    columns = {name: f"dropoff_{name}" for name in ("time", "lat", "lon")}
    found = dense.detect(folder / "sf-cab-trips.parquet", points=True, columns=columns)
    report_games("Drop-offs as points: the games", unusual(found))
    half = dense.detect(pl.read_parquet(path).filter(pl.col("id").rank("dense") % 2 == 0))
    report("Half the cabs: the games", f"ranks {ranks(unusual(half))}")
    show_top_ten("Half the cabs", half, out)


def taxi_speed(presence: Presence) -> None:
    for name, settings in {
        "1 km, no routine": replace(BEIJING, eps=Radius(1000), min_points=30, routine=False),
        "1 km": replace(BEIJING, eps=Radius(1000), min_points=30),
        "300 m": BEIJING,
    }.items():
        run = Run(settings)
        deque(run.periods(presence.items()), maxlen=0)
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
    parser.add_argument("--out", type=Path, help="A folder for the reports that are to be looked at")
    folders = parser.parse_args()
    million_speed(50, 30)
    million_speed(100, 8)
    if folders.tdrive:
        taxis = read_taxis(folders.tdrive)
        taxi_speed(snapshots(taxis, BEIJING.period_us))
        untouched_taxis(taxis, folders.out)
        planted_gatherings(taxis)
    else:
        print("Skipped T-Drive: give --tdrive or set DENSE_TDRIVE.")
    if folders.data:
        cabs(folders.data, folders.out)
    else:
        print("Skipped the cab traces: give --data or set DENSE_DATA.")


if __name__ == "__main__":
    main()
