"""The simulated cabs: every match is found, and little else, in a replay and under any plan of regions."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import dense
from dense.core import codec
from dense.core.calendar import is_rest_day
from dense.core.sphere import distance_m, unproject
from dense.core.units import DAY_US, HOUR_US, Budget, Radius
from dense.events.grid import SphereGrid
from dense.events.published import Pattern
from dense.events.routine import tallies
from dense.events.routine.other_days import OtherDays
from dense.events.routine.surges import Surges
from dense.events.routine.usual import likeness, usual_counts
from dense.events.tracking.discs import Discs
from dense.graph.graph import Port
from dense.period import CoordinatorState, ShardState, StepChain, close_period
from dense.presence.settle import Presence
from dense.regions.exchange import Region, run_together
from dense.replay.periods import ReplayState
from dense.replay.settings import DetectOptions, DetectSettings
from dense.simulate.cabs import Cabs
from tests.events.test_regions import REGIONS, random_plan

CABS = Cabs(days=6)
TZ = "Etc/GMT-3"  # the city's clock, without the public holidays that it does not keep
SETTINGS = {"eps": "300m", "min_points": 10, "period": "20m", "ttl": "20m", "tz": TZ}


@pytest.fixture(scope="module")
def fixes():
    return CABS.fixes(60)


@pytest.fixture(scope="module")
def trace(fixes):
    return pl.DataFrame({"id": fixes.device, "time": fixes.time_us // 10**6, "lat": fixes.lat, "lon": fixes.lon})


@pytest.fixture(scope="module")
def found(trace):
    return dense.detect(trace, members=True, **SETTINGS)


def explained(found, **only):
    """Count the unusual events by cause: a match that they were raised in time for, the shift change, or chance."""
    names = []
    for event in found.events.filter(kind="unusual", **only).rows(named=True):
        start_us, name = int(event["start"].timestamp()) * 10**6, "chance"
        for match in CABS.truth.values():
            lat, lon = match.centre(start_us)
            near = distance_m(lat=lat, lon=lon, to_lat=event["lat"], to_lon=event["lon"]) < 150
            name = match.name if near and (match.daily or match.start_us < start_us <= match.end_us) else name
        names.append(name)
    return Counter(names)


def check(found, matches):
    assert explained(found, pattern="arrivals") == {f"match {day}": 1 for day in matches}
    assert explained(found)["shift change"] == 0
    assert explained(found)["chance"] <= 2


def test_hindsight_finds_each_match_once_and_little_else(found):
    check(found, [0, 2, 3, 5])
    assert "unknown" not in found.events["kind"]
    matches = found.events.head(4)
    assert set(matches["pattern"]) == {"arrivals"}
    assert all(" devices arrived, where " in text for text in matches["description"])


@pytest.mark.parametrize("period", ["10m", "1h"])
def test_a_venue_that_is_mostly_in_use_is_found_live_once_it_has_been_seen_dark(trace, period):
    found = dense.detect(trace, as_live=True, **SETTINGS | {"period": period})
    check(found, [2, 5])  # on day 3, the one dark evening in three may have been chance


def test_members_are_listed_and_sampled_where_they_arrived(found):
    event = found.events.row(0, named=True)
    members, samples = (
        rows.filter(event=event["id"], period_end=event["peak"]) for rows in (found.members, found.samples)
    )
    assert members["device"].n_unique() == len(members) == event["peak_size"] == round(samples["weight"].sum())
    assert set(samples["device"]) <= set(members["device"])
    for rows in (members, samples):
        assert distance_m(lat=rows["lat"], lon=rows["lon"], to_lat=event["lat"], to_lon=event["lon"]).max() < 500


def test_hindsight_saves_what_a_node_would_have_learnt_and_a_later_run_goes_on_from_it(trace, tmp_path):
    early = pl.col("time") < (CABS.start_us + 5 * DAY_US) // 10**6
    for name, as_live in (("hindsight", False), ("live", True)):
        dense.detect(trace.filter(early), as_live=as_live, **SETTINGS).save_routine(tmp_path / name)
    assert (tmp_path / "hindsight").read_bytes() == (tmp_path / "live").read_bytes()
    assert "match 5" in explained(dense.detect(trace.filter(~early), load_routine=tmp_path / "live", **SETTINGS))


def test_regions_agree_with_one_machine(fixes):
    rng, period_us = np.random.default_rng(5), HOUR_US
    options = DetectOptions(tz=TZ, budget=Budget.parse("20%"))
    chain = StepChain.of(DetectSettings(options, Radius(300), 10, period_us, period_us).graph())
    alone, central, patterns = ReplayState(), CoordinatorState(), set()
    shards, keys = [ShardState() for _ in range(REGIONS)], rng.permutation(10_000)
    lat, lon = CABS.truth["match 0"].centre([0] * 4)
    stadium, plan = replace(fixes.take(slice(4)), lat=lat, lon=lon), None
    for turn, end_us in enumerate(
        range(CABS.start_us + period_us, CABS.truth["match 2"].end_us + 3 * period_us, period_us)
    ):
        due = fixes.take(slice(*fixes.time_us.searchsorted([end_us - period_us, end_us])))
        period = alone.close(chain, end_us, due).first(Port.EVENTS).period
        due = replace(due, device=keys[due.device]).take(rng.permutation(len(due)))
        plan, entry = random_plan(rng, stadium) if turn % 7 == 0 else plan, rng.integers(1, REGIONS, len(due))
        stages = [
            close_period(
                chain,
                Region(index, REGIONS, plan, turn % 7 == 0, homes=range(1, REGIONS)),
                end_us,
                Presence.arriving(due.take(entry == index)),
                shards[index],
                CoordinatorState() if index else central,
            )
            for index in range(REGIONS)
        ]
        assert codec.pack(run_together(stages)[0]["/events"].period) == codec.pack(period)
        patterns |= set(period.sightings.pattern.tolist())
    assert Pattern.ARRIVALS in patterns
    together = chain.steps[1][1].export([shard.local["/events"] for shard in shards], central.shared["/events"])
    assert codec.pack(together) == codec.pack(alone.learnt(chain))


def usual(counts, day=28):
    """The usual count on a Thursday, from the four weeks before."""
    days = np.arange(28)
    rests = np.array([is_rest_day(each, "UTC") for each in days.tolist()], np.int64)
    return usual_counts(np.array([counts], float), likeness(days, rests, day, is_rest_day(day, "UTC")))[0]


def test_what_is_usual():
    days = np.arange(28)
    assert usual(np.full(28, 60)) == 60  # a shift change
    assert usual(np.where(days == 5, 0, 60)) == 60  # that was missed once
    assert usual(np.where(days % 4, 60, 2)) == 2  # a venue in use on three evenings in four
    assert usual(np.where(days % 7, 2, 60)) == 60  # a market every Thursday
    assert usual(np.where(days % 7, 2, 60), day=29) == 2
    weekend, saturday = np.isin(days % 7, [2, 3]), 30
    assert usual(np.where(weekend, 60, 2), saturday) == 60
    assert usual(np.where(weekend | (days % 7 == 1), 60, 2), saturday) == 60  # with Fridays
    assert usual(np.where(weekend | (days % 2 == 1), 60, 2), saturday) == 2  # a venue, which is not dark at weekends
    assert usual(np.where(weekend & (days % 7 == 3), 2, 60)) == 60  # a depot that shuts on Sundays
    assert usual(np.where(days > 16, 60, 2)) == 60  # a lasting change
    assert usual(np.where(days > 24, 60, 2)) == 2


def test_a_venues_own_events_do_not_make_it_deaf():
    half_hours = np.arange(10 * tallies.HALF_HOURS, dtype=np.int32)
    day, slot = np.divmod(half_hours, tallies.HALF_HOURS)
    venue, restless = np.where((day % 5 > 0) & (slot // 4 == 9), 50, 1), np.where(slot // 4 == day, 90, 50)
    counts = np.append(venue, restless).astype(np.int32)
    both = tallies.Tallies(np.repeat([0, 1], len(day)), np.tile(half_hours, 2), counts)
    calendar = replace(tallies.Calendar().noting(half_hours.tolist(), 100, "UTC"), rest=np.zeros(10, np.int64))
    of_venue, of_restless = OtherDays(both, calendar, 11, "UTC", 1.6).spread(np.arange(2))
    assert of_venue == 1 and of_restless > 3


def test_days_of_rest_follow_the_country():
    new_year, friday = 13_916, 19_860  # Thursday 7 February 2008, and 17 May 2024
    assert [is_rest_day(new_year, tz) for tz in ("Asia/Shanghai", "Europe/London", "UTC")] == [True, False, False]
    assert not is_rest_day(new_year - 5, "Asia/Shanghai")  # a Saturday that was worked in exchange
    assert [is_rest_day(friday, tz) for tz in ("Asia/Riyadh", "Europe/London")] == [True, False]
    assert is_rest_day(friday + 10, "US/Pacific")  # Memorial Day, in a zone that goes by an older name


def test_the_diary_is_bounded():
    calendar = tallies.Calendar().noting([day * tallies.HALF_HOURS for day in range(40)], 100, "UTC")
    assert calendar.pruned(1000).day.tolist() == list(range(11, 40))
    assert calendar.pruned(4 * tallies.MOST_TALLIES).day.tolist() == list(range(30, 40))


def test_a_fleet_that_would_overfill_the_diary_has_only_its_busy_blocks_tallied(trace, monkeypatch):
    def learnt():
        day = trace.filter(pl.col("time") < (CABS.start_us + 8 * HOUR_US) // 10**6)
        found = dense.detect(day, as_live=True, **SETTINGS)
        return found.state.learnt(found.chain)

    everything = learnt()
    monkeypatch.setattr("dense.events.routine.arrivals.MOST_IN_HALF_HOUR", 50)
    bounded, half_hour = learnt(), everything.diary.new[0].half_hour.max()
    assert bounded.diary.tallies_in(half_hour) <= 50 < everything.diary.tallies_in(half_hour)
    assert bounded.arrivals.crowding in (2, 4) and everything.arrivals.crowding == 1


def test_surges_that_reach_into_one_event_are_one():
    grid = SphereGrid(120)
    lat, lon = unproject(east_m=np.array([0.0, 600, 3000, 3600]), north_m=0, origin_lat=45, origin_lon=22)
    surges = Surges(grid.cells(lat=lat, lon=lon), np.arange(4), np.array([6.0, 9, 7, 8]))
    joined = surges.joined_within(grid, Discs.of(lat=lat[:1], lon=lon[:1], radius_m=np.array([900.0])))
    assert joined.score[joined.surge].tolist() == [9, 9, 7, 8]
    assert len(joined.score) == 3


def test_what_is_usual_does_not_depend_on_min_points(trace):
    two_days = trace.filter(pl.col("time") < (CABS.start_us + 2 * DAY_US) // 10**6)
    sizes = []
    for min_points in (10, 60):
        found = dense.detect(two_days, as_live=True, **SETTINGS | {"min_points": min_points, "period": "1h"})
        sizes.append(len(found.state.learnt(found.chain).diary))
    assert sizes[0] == sizes[1] > 0
