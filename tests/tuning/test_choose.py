import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import dense
from dense.cli.commands.tune import app
from dense.core.fixes import Fixes
from dense.core.sphere import distance_m, unproject
from dense.core.units import SECOND_US, Radius, format_duration
from dense.ingest.device_keys import as_points
from dense.tuning.choose import choose
from dense.tuning.sweep import sweep

START_US = 1_700_000_400 * SECOND_US
MINUTE_US = 60 * SECOND_US


def trace(places, gap_s=60):
    """`places` is (reports, devices, 2) metres. Each device reports at its own offset."""
    reports, devices, _ = places.shape
    lat, lon = unproject(east_m=places[..., 0].ravel(), north_m=places[..., 1].ravel(), origin_lat=51, origin_lon=4)
    seconds = (np.arange(reports)[:, None] + np.arange(devices) / devices) * gap_s
    time_us = START_US + (seconds.ravel() * SECOND_US).astype(np.int64)
    return Fixes.of(device=np.tile(np.arange(devices), reports), time_us=time_us, lat=lat, lon=lon)


def town(scale=1.0, gap_s=60, reports=60):
    """500 devices roam, and 40 of them gather."""
    rng = np.random.default_rng(0)
    places = rng.uniform(-5000, 5000, (reports, 500, 2))
    places[:, :40] = rng.normal(0, 50, (reports, 40, 2))
    return trace(places * scale, gap_s)


def frame(fixes):
    time = pl.Series(fixes.time_us).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame({"id": fixes.device, "time": time, "lat": fixes.lat, "lon": fixes.lon})


def last_labels(fixes, choice, devices):
    return dense.cluster(
        lat=fixes.lat[-devices:], lon=fixes.lon[-devices:], eps=choice.eps, min_points=choice.min_points
    )


@pytest.mark.parametrize(("scale", "gap_s"), [(0.05, 5), (1, 60), (40, 1800)])
def test_the_choice_follows_the_scale_of_the_trace(scale, gap_s):
    fixes = town(scale, gap_s)
    choice = choose(fixes)
    labels = last_labels(fixes, choice, 500)
    assert len(set(labels[:40])) == 1 and labels[0] >= 0
    assert np.mean(labels[40:] >= 0) < 0.15
    assert (choice.period_us, choice.ttl_us) == (gap_s * SECOND_US, 2 * gap_s * SECOND_US)
    assert choice.reasons["eps"].startswith(f"Chose --eps {choice.eps}: ")


def test_a_trace_long_enough_for_a_routine_gets_a_wider_eps():
    short, long = (choose(town(gap_s=3600, reports=hours)).eps.value for hours in (60, 100))
    assert 1.2 * short < long < 1.7 * short


def test_wild_dates_do_not_decide_where_few_devices_report_twice():
    fixes = Fixes.concat([town(reports=1), trace(np.zeros((50, 1, 2)))])
    wild = Fixes.of(device=[1, 2], time_us=[0, 4 * 10**15], lat=[51, 51], lon=[4, 4])
    assert choose(Fixes.concat([fixes, wild])).period_us == MINUTE_US


def test_order_keys_repeats_and_wild_dates_change_nothing():
    fixes, rng = town(), np.random.default_rng(1)
    wild = Fixes.of(device=[1, 2], time_us=[0, 4 * 10**15], lat=[51, 51], lon=[4, 4])
    other = Fixes.concat([fixes, fixes, wild])
    other.device[:] = rng.choice(2**62, 500)[other.device]
    assert choose(other.take(rng.permutation(len(other)))) == choose(fixes)


def test_a_longer_trace_gets_a_longer_period():
    fixes = town(gap_s=5)
    assert (choose(fixes).period_us, choose(fixes, total=1000 * len(fixes)).period_us) == (
        5 * SECOND_US,
        10 * MINUTE_US,
    )


def test_given_settings_are_kept_and_shape_the_rest():
    choice = choose(town(), eps=Radius(1000), period_us=10 * MINUTE_US)
    assert (choice.eps, choice.period_us, set(choice.reasons)) == (Radius(1000), 10 * MINUTE_US, {"ttl", "min_points"})
    assert choice.min_points > 16  # what chance puts within 1 km
    assert choice.ttl_us == 10 * MINUTE_US


def test_a_few_chatty_devices_do_not_set_the_ttl():
    chatty = trace(np.zeros((20_000, 5, 2)), gap_s=1)
    chatty.device[:] += 1000
    assert choose(Fixes.concat([town(gap_s=600, reports=30), chatty])).ttl_us == 20 * MINUTE_US


def test_crowds_with_nothing_between_them_stay_whole():
    rng = np.random.default_rng(0)
    fixes = trace(rng.normal(0, 40, (30, 180, 2)) + np.repeat([[0, 0], [3000, 0], [0, 3000]], 60, axis=0))
    labels = last_labels(fixes, choose(fixes), 180)
    assert labels.max() == 2 and np.mean(labels >= 0) > 0.95


@pytest.mark.parametrize(("reports", "devices"), [(1, 1), (1, 30), (50, 1), (2, 2)])
@pytest.mark.parametrize("given", [{}, {"eps": Radius(0.01, flat=True)}, {"min_points": 1000}, {"ttl_us": 1000}])
def test_tiny_traces_get_usable_settings(reports, devices, given):
    fixes = trace(np.zeros((reports, devices, 2)))
    choice = choose(fixes, **given)
    assert choice.min_points >= 2 and choice.eps.reach_m >= 10 and 0 < choice.period_us <= choice.ttl_us
    assert all(sum(point.chosen for point in points) == 1 for points in sweep(fixes, choice).values())


@pytest.mark.parametrize("crush_minutes", [3, 20])
def test_a_crush_at_a_festival_is_the_top_event_with_no_settings(crush_minutes):
    rng = np.random.default_rng(0)
    places = rng.uniform((-500, -300), (500, 300), (5000, 2)) + rng.normal(0, 3, (40, 5000, 2))
    places[-crush_minutes:, :400] = rng.uniform(85, 115, (crush_minutes, 400, 2))
    top = dense.detect(frame(trace(places)), budget=0).events.sort("score").row(-1, named=True)
    lat, lon = unproject(east_m=100, north_m=100, origin_lat=51, origin_lon=4)
    assert 380 <= top["peak_size"] <= 500
    assert distance_m(lat=top["lat"], lon=top["lon"], to_lat=lat, to_lon=lon) < 15


def test_sweeps_move_the_right_way():
    sweeps = sweep(town(), choose(town()))
    for option, measure, sign in [("eps", "clustered", 1), ("min-points", "clustered", -1), ("ttl", "present", 1)]:
        values = sign * np.array([getattr(point, measure) for point in sweeps[option]])
        assert (np.diff(values) >= 0).all() and values[0] < values[-1]


def test_the_command_recommends_and_plots(tmp_path):
    frame(town()).write_csv(tmp_path / "town.csv")
    options = ["--min-points", "12", "--where", "lat < 90", "--out", str(tmp_path / "out")]
    result, eps = CliRunner().invoke(app, [str(tmp_path / "town.csv"), *options]), choose(town(), min_points=12).eps
    assert f"detect: --where 'lat < 90' --eps {eps} --min-points 12 --period 1m --ttl 2m" in result.output
    assert (tmp_path / "out" / "tune.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("days", "count", "period", "ttl"),
    [(0.1, 5000, "30s", "3m"), (16, 300_000, "10m", "1h"), (16, 4_000_000, "30m", "1h"), (365, 30_000, "3h", "3h")],
)
def test_the_timing_for_points_follows_their_span_and_number(days, count, period, ttl):
    sample = min(count, 20_000)  # from the middle of the trace
    time_us = np.linspace(0, days * 86_400e6 * sample / count, sample).astype(np.int64)
    points = as_points(Fixes.of(device=time_us, time_us=time_us, lat=np.ones(sample), lon=np.ones(sample)))
    made = choose(points, eps=Radius(100), min_points=5, total=count)
    assert (format_duration(made.period_us), format_duration(made.ttl_us)) == (period, ttl)
