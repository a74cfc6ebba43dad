from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import dense
from dense.cli import app
from dense.core.fixes import Fixes
from dense.core.units import MINUTE_US
from dense.paper.measures import centre_gaps_m
from dense.paper.taxis import MIDNIGHT_US, Taxis


def day_of(rows):
    device, minute, lat = np.array(rows).T
    time_us = MIDNIGHT_US + minute.astype(np.int64) * MINUTE_US
    return Taxis.of_the_day([Fixes.of(device=device, time_us=time_us, lat=lat, lon=np.full(len(lat), 116))])


def test_taxis_stand_at_their_last_fix_with_speeds_from_either_side():
    day = day_of([(1, -900, 39), (1, -500, 39.5), (2, 0, 40), (2, 10, 40.01), (2, 10, 40.01), (2, 20, 40.03)])
    assert day.at(20).lat.tolist() == [39.5, 40.01]
    moving = day.at(20, ttl_minutes=20)
    assert (*moving.speed, *moving.next_speed) == pytest.approx((1112 / 600, 2224 / 600), rel=1e-3)


def test_another_trace_is_refused():
    with pytest.raises(dense.InputError, match="7 February 2008"):
        day_of([(1, 99_999, 40)])


def test_a_swallowed_or_missed_cluster_has_no_gap():
    taxis = day_of([(device, 0, 40 + device / 100) for device in range(6)])
    gaps = centre_gaps_m(taxis, np.array([0, 0, 1, 2, 3, 3]), np.array([1, 1, 1, -1, 0, 0]))
    assert gaps == pytest.approx([556, np.nan, np.nan, 0], nan_ok=True, abs=1)


def test_the_command_draws_every_figure_from_files_shaped_like_t_drive(tmp_path):
    random, folder = np.random.default_rng(0), tmp_path / "taxis"
    folder.mkdir()
    for taxi, rank in enumerate([0] * 70 + [1] * 50 + [2] * 40):
        lat, lon = np.array([[39.91], [116.31 + rank / 10]]) + random.normal(0, 0.001, (2, 24))
        times = [datetime(2008, 2, 7) + timedelta(hours=hour) for hour in range(24)]
        lines = [f"{taxi},{time},{east:.5f},{north:.5f}\n" for time, east, north in zip(times, lon, lat, strict=True)]
        (folder / f"{taxi}.txt").write_text("".join(lines))
    CliRunner().invoke(app, ["paper", str(folder), "--out", str(tmp_path / "out")], catch_exceptions=False)

    assert sorted(path.name for path in tmp_path.glob("out/*.png")) == [f"figure-{n:02}.png" for n in range(4, 15)]
    numbers = {(figure, name): value for figure, name, value in pl.read_csv(tmp_path / "out/figures.csv").iter_rows()}
    assert (numbers[4, "clusters"], numbers[5, "clusters"], numbers[9, "clusters"]) == (3, 1, 3)
    assert numbers[10, "DENSE, greatest distance, m"] == 0
    assert numbers[13, "readings, 10% sample"] == 9
    assert numbers[11, "balanced, 10% sample, m"] < numbers[11, "uniform, 10% sample, m"] / 5
