"""Stray dates, and the order of day and month in several files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dense import InputError
from dense.core.units import DAY_US
from dense.traces.strays import find_strays, stretches
from tests.traces.traces import NOON, clock, read, table

DAY = 86_400


def season(start, rows=100, name="d"):
    return [(f"{name}{n % 6}", start + n, 41.5, 12.5) for n in range(rows)]


@pytest.mark.parametrize("row", ["{id},{time},{lat},{lon}\n", '"{id}",{unix},{lat},{lon}\n'])
@pytest.mark.parametrize(
    "strays",
    [
        season(0, 6, "x") + season(315_964_800, 6, "y"),
        season(4_070_908_800, 1),
        season(NOON - 7168 * DAY, 17),
        season(NOON + 365 * DAY, 2),
        season(0, 150),
    ],
    ids=["reset", "2099", "week rollover", "wrong year", "mostly reset"],
)
def test_stray_dates_are_set_aside_and_said(save, row, strays):
    path = save(table(row, rows=strays + season(NOON)))
    rows, stats = read(path)
    assert (rows, stats.reasons()) == (season(NOON), {"stray_date": len(strays)})
    assert clock(strays[0][1], "%F") in stats.notes[-1]
    assert len(read(path, keep_strays=True)[0]) == 100 + len(strays)


@pytest.mark.parametrize(
    "rows",
    [
        season(NOON, 4000) + season(NOON + 730 * DAY, 36),
        season(NOON) + season(NOON - 9000 * DAY, 50),
        [row for month in range(12) for row in season(NOON + 40 * DAY * month, 2)],
        season(0),
    ],
    ids=["a small second season", "two decades apart", "sparse", "seconds from a start"],
)
def test_real_seasons_are_kept(save, rows):
    assert len(read(save(table(rows=rows)))[0]) == len(rows)


@given(st.lists(st.integers(-100, 30_000), max_size=9), st.integers(1, 9), st.randoms())
def test_how_a_trace_is_cut_changes_no_verdict(days, pieces, random):
    times = [day * DAY_US for day in [18_000] * 60 + days]
    random.shuffle(times)
    cut = [stretch for piece in np.array_split([1, *times], pieces) for stretch in stretches(piece, piece != 1)]
    assert find_strays(cut) == find_strays(stretches(np.array(times), np.ones(len(times), bool)))


def dated(*dates, header="id,time,lat,lon"):
    return header + "".join(f"\na,{date} 12:00,41.5,12.5" for date in dates)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (dated("05/06/2024"), r"us\.csv may not be day-first"),
        (dated("07/05/2024", header="Vehicle,Time,Lat,Lon"), r"us\.csv may not be day-first"),
        (dated("05/06/2024", "05/13/2024"), r"eu\.csv has the day first, and .*us\.csv the month"),
    ],
)
def test_one_files_order_of_dates_is_not_forced_on_another(save, tmp_path, other, message):
    save(dated(*(f"{day:02}/05/2024" for day in range(6, 31))), "eu.csv"), save(other, "us.csv")
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_date_that_is_far_from_the_proven_ones_either_way_is_not_guessed(save, tmp_path):
    save(dated("20/09/2024"), "eu.csv"), save(dated("05/06/2024"), "us.csv")
    with pytest.raises(InputError, match="--time-format day-first"):
        read(tmp_path)
    assert len(read(tmp_path, time_format="day-first")[1].notes) == 1


def test_a_stated_order_that_parts_two_files_by_a_month_is_questioned(save, tmp_path):
    save(dated("06/05/2024"), "eu.csv"), save(dated("05/06/2024"), "us.csv")
    with pytest.raises(InputError, match=r"ambiguous.*every file"):
        read(tmp_path)
    assert "us.csv may not be day-first" in read(tmp_path, time_format="day-first")[1].notes[-1]


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%y"])
def test_daily_files_bear_each_other_out(save, tmp_path, pattern):
    times = [NOON + day * DAY for day in range(12, 60)]
    for time in times:
        save(dated(clock(time, pattern)), f"{time}.csv")
    assert [row[1] for row in read(tmp_path)[0]] == times
