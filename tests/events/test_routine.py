from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from dense.core import codec
from dense.core.errors import InputError
from dense.events.output.features import describe
from dense.events.published import Kind
from dense.events.routine import fleet
from dense.events.routine.surges import Calibration, CandidateBlocks
from dense.events.state import carry_over, export_routine, import_routine
from dense.traces.formats.routine_file import read_routine, write_routine
from tests.events.scenes import DAY, HOUR, MINUTE, MONDAY, Follower, crowd, fold, town, tracking, unusual

THURSDAY = MONDAY + 3 * DAY


def between(end_us, first, last):
    return first < end_us % DAY / HOUR <= last


def ordinary(rng, share=1.0):
    """A town, and a depot in it that is always full."""
    return [town(rng, int(300 * share)), crowd(rng, int(60 * share))]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="module")
def three_days():
    rng, follower = np.random.default_rng(0), Follower(tracking())
    follower.live(MONDAY, THURSDAY, lambda _: ordinary(rng))
    return follower


@pytest.fixture
def follower(three_days):
    return deepcopy(three_days)


def test_kinds_are_unknown_for_two_days_and_the_periods_say_so(three_days):
    periods = three_days.periods
    assert [period.sightings.kind.tolist() for period in periods] == [[Kind.UNKNOWN]] * 47 + [[Kind.ROUTINE]] * 25
    assert [period.history_needed_us // HOUR for period in periods] == [*range(47, 0, -1)] + [0] * 25
    assert periods[-1].sightings.expected[0] == pytest.approx(60, rel=0.1)
    assert describe(fold(periods[:8]).events())[0].endswith("the routine needed 40 more hours of history.")


def test_a_new_crowd_is_one_unusual_event_from_its_first_cluster_to_its_last(follower, rng):
    sizes = iter([10, 40, 80, 40, 10, 0, 0, 0])
    periods = follower.live(
        THURSDAY, THURSDAY + 8 * HOUR, lambda _: [*ordinary(rng), crowd(rng, next(sizes), 4000, first=99)]
    )
    events = fold(periods).events()
    assert events.kind.tolist() == [Kind.UNUSUAL, Kind.ROUTINE]
    assert (events.start_us[0], events.end_us[0]) == (THURSDAY + HOUR, THURSDAY + 5 * HOUR)
    assert describe(events)[0] == "80 devices where at most 1 is usual at this time of day."
    assert events.event[0] in periods[2].clusters.event


def test_a_new_crowd_too_thin_to_fill_any_block_is_unusual(follower, rng):
    lattice = np.array([(999 + at, 4000 + at % 20 * 48, at // 20 * 48) for at in range(200)])
    events = unusual([follower.see(THURSDAY + HOUR, *ordinary(rng), lattice)])
    assert len(events) == 1
    assert events.peak_size[0] > 180


def test_a_surge_inside_a_routine_cluster_is_its_own_event(follower, rng):
    depot = follower.periods[-1].sightings.event[0]
    periods = follower.live(THURSDAY, THURSDAY + 3 * HOUR, lambda _: [town(rng, 220), crowd(rng, 140)])
    surge = unusual(periods)
    assert len(surge) == 1
    assert surge.expected[0] == pytest.approx(60, rel=0.15)
    assert all(period.clusters.event.tolist() == [depot] for period in periods)
    assert follower.events[0] == surge.event[0]
    assert follower.live(THURSDAY + 3 * HOUR, THURSDAY + 6 * HOUR, lambda _: ordinary(rng))[-1].sightings.event == depot


def test_a_one_off_teaches_nothing_however_long_it_lasts(follower, rng):
    def day(start_us, festive):
        extra = lambda end_us: [crowd(rng, 200, 4000, first=99)] * (festive and between(end_us, 8, 22))  # noqa: E731
        return unusual(follower.live(start_us, start_us + DAY, lambda end_us: ordinary(rng) + extra(end_us)))

    first, again = day(THURSDAY, True), day(THURSDAY + DAY, True)
    assert (first.end_us - first.start_us).tolist() == [13 * HOUR]
    assert again.expected[0] < 1
    assert again.score[0] == pytest.approx(first.score[0], rel=0.05)


@pytest.mark.parametrize("night_us", [THURSDAY, THURSDAY + 2 * DAY], ids=["a working day", "the first Saturday"])
def test_a_crowd_at_an_hour_when_the_fleet_rests_does_not_become_its_own_routine(rng, night_us):
    follower = Follower(tracking())
    for day_us in range(MONDAY, night_us, DAY):
        follower.live(day_us + 7 * HOUR, day_us + 19 * HOUR, lambda _: ordinary(rng))
    periods = follower.live(night_us, night_us + 3 * HOUR, lambda _: [crowd(rng, 80, 4000, first=99)])
    assert [period.sightings.kind.tolist() for period in periods] == [[Kind.UNUSUAL]] * 3
    assert periods[-1].sightings.expected[0] < 1


@pytest.mark.parametrize("hours", [(9, 12), (-1, 24)], ids=["a daily market", "a new depot"])
def test_a_lasting_change_becomes_routine(follower, rng, hours):
    def scene(end_us):
        return ordinary(rng) + [crowd(rng, 80, 4000, first=99)] * between(end_us, *hours)

    days = [follower.live(THURSDAY + day * DAY, THURSDAY + (day + 1) * DAY, scene) for day in range(7)]
    assert [len(unusual(day)) for day in (days[0], days[1], days[5], days[6])] == [1, 1, 0, 0]


def test_a_shift_change_of_twenty_minutes_is_routine_but_not_at_another_hour_or_size(rng):
    def scene(end_us, hour=17, cabs=45):
        return [town(rng, 60), crowd(rng, rng.poisson(cabs) * between(end_us, hour + 0.2, hour + 0.55), 4000)]

    follower = Follower(tracking(period=10 * MINUTE))
    assert not len(unusual(follower.live(MONDAY, THURSDAY + DAY, scene)))
    for change in ({"hour": 11}, {"cabs": 110}):
        friday = deepcopy(follower).live(THURSDAY + DAY, THURSDAY + 2 * DAY, partial(scene, **change))
        assert len(unusual(friday)) == 1


def test_a_venue_that_is_dark_on_one_evening_in_three_is_an_event_each_time(follower, rng):
    def scene(end_us):
        in_use = (end_us - THURSDAY) // DAY % 3 < 2 and between(end_us, 18, 22)
        return ordinary(rng) + [crowd(rng, 80, 4000, first=99)] * in_use

    assert len(unusual(follower.live(THURSDAY, THURSDAY + 12 * DAY, scene))) == 8


def test_weekends_get_their_own_routine(rng):
    def scene(end_us, open_on=(5, 6)):
        market = (end_us - MONDAY) // DAY % 7 in open_on and between(end_us, 9, 15)
        return [town(rng, 150)] + [crowd(rng, 50, 4000)] * market

    follower = Follower(tracking(period=2 * HOUR))
    follower.live(MONDAY, MONDAY + 14 * DAY, scene)
    assert not len(unusual(follower.live(MONDAY + 14 * DAY, MONDAY + 21 * DAY, scene)))
    assert len(unusual(follower.live(MONDAY + 21 * DAY, MONDAY + 22 * DAY, lambda end_us: scene(end_us, [0])))) == 1


@pytest.mark.parametrize("share", [0.4, 3])
def test_the_share_of_the_fleet_online_is_allowed_for(follower, rng, share):
    periods = follower.live(THURSDAY, THURSDAY + 5 * HOUR, lambda _: ordinary(rng, share))
    assert not len(unusual(periods))
    assert periods[-1].sightings.expected[0] == pytest.approx(60 * share, rel=0.15)


@pytest.mark.parametrize("left", [slice(0), slice(1), slice(1, 2)], ids=["everyone", "the depot", "the town"])
def test_an_outage_and_its_end_raise_no_alarm(follower, rng, left):
    periods = follower.live(THURSDAY, THURSDAY + 30 * HOUR, lambda _: ordinary(rng)[left])
    periods += follower.live(THURSDAY + 30 * HOUR, THURSDAY + 40 * HOUR, lambda _: ordinary(rng))
    assert not len(unusual(periods))


def test_a_morning_routine_stays_routine_across_a_clock_change(rng):
    def at_eight(tz):
        follower, start_us = Follower(tracking(period=20 * MINUTE, tz=tz)), 17_609 * DAY  # 19 March 2018

        def scene(end_us):
            local = datetime.fromtimestamp(end_us / 1e6 - 1, UTC).astimezone(ZoneInfo("Europe/Paris"))
            return [town(rng, 30)] + [crowd(rng, 100, 4000)] * (local.hour == 8)

        for day in range(3, 8):
            periods = follower.live(start_us + day * DAY + 4 * HOUR, start_us + day * DAY + 10 * HOUR, scene)
        return fold(periods).events()

    local, fixed = at_eight("Europe/Paris"), at_eight("UTC")
    assert local.kind.tolist() == [Kind.ROUTINE]
    assert local.expected[0] > 1.5 * fixed.expected[0]


def test_a_partial_period_teaches_nothing(follower, rng):
    before = codec.pack(export_routine(follower.settings, follower.locals, follower.shared))
    period = follower.see(THURSDAY + HOUR, *ordinary(rng), crowd(rng, 50, 4000, first=99), partial=True)
    assert period.partial
    assert codec.pack(export_routine(follower.settings, follower.locals, follower.shared)) == before


def test_memory_is_bounded(rng, monkeypatch):
    monkeypatch.setattr(fleet, "MOST_PLACES", 400)
    follower, held = Follower(tracking()), []
    for hour in range(100):
        follower.see(MONDAY + hour * HOUR, *(crowd(rng, 8, 500 * hour, 500 * row, first=10 * row) for row in range(5)))
        held.append(len(follower.locals[0].places))
    assert 400 < max(held) < 700


def test_a_place_that_stays_empty_is_forgotten(rng):
    follower = Follower(tracking(period=DAY))
    follower.see(MONDAY, crowd(rng, 12))
    follower.live(MONDAY, MONDAY + 30 * DAY, lambda _: [town(rng, 20)])
    assert not len(follower.locals[0].places)


def test_the_threshold_follows_chance_peaks_but_not_real_events(rng):
    def threshold(scale, events=0, sensitivity=1.0):
        calibration = Calibration()
        for _ in range(300):
            score = np.append(scale * (1.5 + rng.exponential(0.4, 60)), np.full(events, 30.0))
            rows = np.arange(len(score))
            calibration = calibration.after(CandidateBlocks(rows, score, 0 * score), rows, 1 / 72)
        return calibration.levels(sensitivity)[0]

    assert threshold(1.5) == pytest.approx(1.5 * threshold(1), rel=0.05)
    assert threshold(1, events=5) == pytest.approx(threshold(1), rel=0.05)
    assert threshold(1, sensitivity=4) < 0.9 * threshold(1)


def test_a_saved_routine_carries_on_where_it_stopped(follower, rng, tmp_path):
    write_routine(tmp_path / "routine", export_routine(follower.settings, follower.locals, follower.shared))
    later, crowds = Follower(follower.settings), [*ordinary(rng), crowd(rng, 30, 4000, first=99)]
    later.locals[0], later.shared = import_routine(later.settings, read_routine(tmp_path / "routine"))
    one, other = (fold([each.see(THURSDAY + HOUR, *crowds)]).events() for each in (follower, later))
    assert other.kind.tolist() == [Kind.UNUSUAL, Kind.ROUTINE]
    assert (one.score.tolist(), one.expected.tolist()) == (other.score.tolist(), other.expected.tolist())
    with pytest.raises(InputError, match="learnt with eps 100m"):
        import_routine(tracking("300m"), read_routine(tmp_path / "routine"))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"min_points": 15, "period_us": 30 * MINUTE, "sensitivity": 2}, Kind.ROUTINE),
        ({"tz": "Asia/Tokyo"}, Kind.UNKNOWN),
        ({"eps": tracking("200m").eps}, Kind.UNKNOWN),
    ],
)
def test_new_settings_keep_the_state_that_still_applies(follower, rng, change, kind):
    old, follower.settings = follower.settings, replace(follower.settings, **change)
    follower.locals[0], follower.shared = carry_over(old, follower.settings, follower.locals[0], follower.shared)
    seen = follower.see(THURSDAY + follower.settings.period_us, *ordinary(rng)).sightings
    assert (seen.event.tolist(), seen.kind.tolist()) == (follower.periods[0].sightings.event.tolist(), [kind])


def test_a_nightly_rest_is_history_but_a_night_of_outage_is_not():
    def needed_hours(*spans):
        rng, follower = np.random.default_rng(0), Follower(tracking())
        for start, stop in spans:
            follower.live(MONDAY + start * HOUR, MONDAY + stop * HOUR, lambda _: [town(rng)])
        return follower.periods[-1].history_needed_us // HOUR

    assert needed_hours((8, 18), (32, 42)) == 48 - 34
    assert needed_hours((0, 26), (44, 46)) == 48 - 28


def test_stray_dates_teach_nothing_and_an_outage_is_no_history():
    def run(strays):
        rng, follower = np.random.default_rng(0), Follower(tracking())
        for end_us in strays:
            follower.see(end_us, crowd(np.random.default_rng(1), 12))
        for start_us in (MONDAY, MONDAY + 20 * DAY):
            follower.live(start_us, start_us + 3 * HOUR, lambda _: [town(rng), crowd(rng, 20)])
        return follower

    clean, strayed = run([]), run([HOUR, 3650 * DAY])
    assert clean.periods[-1].history_needed_us == 42 * HOUR
    assert codec.pack([clean.locals, clean.shared]) == codec.pack([strayed.locals, strayed.shared])


@pytest.mark.parametrize(("beyond", "teaches"), [(-1e-15, False), (1e-15, False), (0.01, True)])
def test_rounding_does_not_decide_when_an_outage_becomes_normal(beyond, teaches):
    settings, slots = tracking(), np.ones(fleet.SLOTS)
    period = {"end_us": MONDAY + 12 * HOUR, "online": 100, "places": 0, "partial": False}
    usual = fleet.Fleet(slots, 1000 * slots, slots, 0 * slots, 3 * DAY, period["end_us"] - settings.period_us)
    after, weights = fleet.advance_fleet(usual, settings, (5.0, 3.0), **period)
    assert not weights.learn_hours.any()
    nearly = replace(usual, short_hours=2 + beyond - after.short_hours)
    assert fleet.advance_fleet(nearly, settings, (5.0, 3.0), **period)[1].learn_hours.any() == teaches
