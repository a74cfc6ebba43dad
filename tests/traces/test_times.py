import pytest

from dense import InputError
from dense.traces import sources
from tests.traces.traces import NOON, read


@pytest.fixture
def times(save):
    def times(*values, **options):
        content = "id;time;lat;lon\n" + "".join(f"a;{value};1.5;2.5\n" for value in values)
        return [row[1] - NOON for row in read(save(content), **options)[0]]

    return times


@pytest.mark.parametrize(
    "spelling",
    [
        *("2021-03-20T12:00Z", "2021-03-20 12:00:00 UTC", "2021-03-20T13:00:00+01", "2021-03-20 06:30:00.000-0530"),
        *("2021/3/20 12:00", "20.03.2021 12:00", "20/03/21 12:00:00", "20-03-2021 12:00:00", "3/20/2021 12:00:00 PM"),
        *("20-Mar-2021 12:00", "March 20, 2021 12:00 pm", "Sat, 20 Mar 2021 12:00:00 GMT", "20210320T120000Z"),
        *("20210320120000", "1616241600", "1616241600.0", "1616241600000", "1616241600000000", "1616241600000000000"),
    ],
)
def test_spellings_of_noon(times, spelling):
    assert times(spelling) == [0]


def test_microseconds_survive(times):
    assert times("2021-03-20 12:00:00.000001", "1616241600.25") == pytest.approx([1e-6, 0.25], abs=2e-7)


def test_a_zone_applies_only_to_times_that_carry_none(times):
    assert times("2021-03-20 20:00:00", "2021-03-20T12:00:00Z", "20/03/2021 20:00", NOON, tz="Asia/Shanghai") == [0] * 4


@pytest.mark.parametrize("zones", [("+01:00", "+02:00"), ("", "")])
def test_a_minute_across_the_clock_change(times, zones):
    before, after = times(f"2018-03-25T01:59{zones[0]}", f"2018-03-25T03:00{zones[1]}", tz="Europe/Paris")
    assert after - before == 60


def test_an_ambiguous_date_needs_an_option(times):
    with pytest.raises(InputError, match=r"03/04/2021 12:00.*ambiguous.*--time-format day-first"):
        times("03/04/2021 12:00")
    assert times("03/04/2021 12:00", time_format="day-first") == [14 * 86_400]
    assert times("03/04/2021 12:00", time_format="month-first") == [-16 * 86_400]
    assert times("0304/21 12h00", time_format="%d%m/%y %Hh%M") == [14 * 86_400]


def test_a_date_far_down_the_file_settles_the_order_of_all(times, monkeypatch):
    monkeypatch.setattr(sources, "TASK_BYTES", 500)
    assert times(*["03/04/2021 12:00"] * 50, "03/20/2021 12:00") == [-16 * 86_400] * 50 + [0]


def test_dates_in_both_orders_are_refused(times):
    with pytest.raises(InputError, match="two orders"):
        times("20/03/2021 12:00", "03/20/2021 12:00")


def test_spreadsheet_days_are_not_taken_for_seconds(times):
    with pytest.raises(InputError, match="--time-format spreadsheet"):
        times("44275.5", "44275.51")
    assert times("44275.5", "44275.51", time_format="spreadsheet") == [0, 864]
