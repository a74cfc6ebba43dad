import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import dense
from dense.events.published import event_name
from dense.replay import local
from dense.simulate.city import City
from dense.traces import runs
from tests.replay.crowds import SETTINGS, START, crowd, frame, wanderers


def naive_members(fixes, period_s, ttl_s):
    """Each cluster as (period's end, its devices), straight from the definitions."""
    found = set()
    for end in range((fixes["time"].min() // period_s + 1) * period_s, fixes["time"].max() + period_s + 1, period_s):
        live = fixes.filter(pl.col("time").is_between(end - ttl_s, end, "left"))
        present = live.sort("time", "lat", "lon").unique("id", keep="last")
        labels = dense.cluster(lat=present["lat"], lon=present["lon"], eps="150m", min_points=4)
        found |= {(end, frozenset(present["id"].filter(labels == label))) for label in set(labels) - {-1}}
    return found


@pytest.mark.parametrize(("period_s", "ttl_s"), [(600, 1500), (600, 600), (1800, 420)])
def test_clusters_follow_the_definitions_across_blocks_and_spills(monkeypatch, period_s, ttl_s):
    monkeypatch.setattr(local, "BLOCK_ROWS", 256)
    monkeypatch.setattr(runs, "MEMORY_ROWS", 100)
    fixes = wanderers()
    result = dense.detect(fixes, **SETTINGS | {"period": f"{period_s}s", "ttl": f"{ttl_s}s"}, members=True)
    groups = result.members.drop_nulls("cluster").group_by(pl.col("period_end").dt.epoch("s"), "cluster").agg("device")
    assert {(end, frozenset(ids)) for end, _, ids in groups.rows()} == naive_members(fixes, period_s, ttl_s)
    assert result.clusters["size"].sum() == len(result.members.drop_nulls("cluster")) > 100


def test_order_and_repeats_do_not_matter():
    fixes = wanderers()
    once, twice = (dense.detect(rows, **SETTINGS) for rows in (fixes, pl.concat([fixes.reverse(), fixes])))
    for table in ("clusters", "events", "samples"):
        assert_frame_equal(getattr(once, table), getattr(twice, table))


def test_the_budget_holds_and_weights_add_up_to_sizes():
    result = dense.detect(wanderers(), **SETTINGS, budget=6, routine=False)
    assert result.samples.group_by("period_end").len()["len"].max() == 6
    weights = result.samples.group_by("period_end", "event").agg(pl.sum("weight"))
    sizes = result.clusters.group_by("period_end", "event").agg(pl.sum("size")).join(weights, ["period_end", "event"])
    assert sizes["weight"].to_list() == pytest.approx(sizes["size"].to_list())
    assert dense.detect(wanderers(), **SETTINGS, budget=0).samples.is_empty()


def test_null_island_and_unknown_positions_are_dropped_but_greenwich_is_kept():
    rows = [(f"z{n}", START, 0.0, 0.0) for n in range(20)] + [("g", START, 51.48, 0.0), ("ship", START, 91.0, 181.0)]
    result = dense.detect(frame(rows), **SETTINGS)
    assert result.clusters.is_empty()
    assert (result.summary["accepted"], result.summary["dropped"]) == (1, {"zero_position": 20, "out_of_range": 1})


def test_devices_are_counted_not_fixes():
    assert dense.detect(frame([("a", START + n, 48.0, 11.0) for n in range(1000)]), **SETTINGS).clusters.is_empty()


def test_silent_phones_stay_one_event_until_ttl():
    others = [("far", START + 60 * minute, 50.0, 8.0) for minute in range(40)]
    result = dense.detect(frame(crowd(30) + others), **SETTINGS | {"period": "1m", "ttl": "20m"})
    assert (len(result.events), result.clusters["size"].to_list()) == (1, [30] * 20)


def test_a_cluster_on_the_antimeridian():
    rows = [("a", START, 0.0, 179.9999), ("b", START, 0.0, -179.9999)]
    result = dense.detect(frame(rows), **SETTINGS | {"min_points": 2})
    assert result.clusters["lon"].abs().to_list() == [180]
    assert "MultiPolygon" in result.events["geometry"][0]


@pytest.mark.parametrize("settings", [SETTINGS, {}])
def test_rows_of_1970_and_2099_change_nothing_else(settings):
    fixes = wanderers()
    clean = dense.detect(fixes, **settings)
    strays = dense.detect(pl.concat([fixes, frame(crowd(6, 0) + crowd(1, 4_070_908_800, name="x"))]), **settings)
    assert_frame_equal(strays.clusters, clean.clusters)
    assert_frame_equal(strays.events, clean.events)
    assert strays.summary == clean.summary | {"received": len(fixes) + 7, "dropped": {"stray_date": 7}}


def test_an_empty_result_says_why_and_its_advice_works():
    rows = [(f"d{n}", START + 300 * step, 48 + n * 0.001, 11.0) for n in range(8) for step in range(9)]
    words = " ".join(dense.detect(frame(rows), **SETTINGS).notes)
    assert re.search("usual gap.* 5m.*densest spot seen had 3 within 150m.*--min-points 3", words)
    for advice in ({"min_points": 3}, {"eps": re.search(r"--eps (\w+)", words)[1]}):
        assert len(dense.detect(frame(rows), **SETTINGS | advice).events) == 1


def test_settings_left_out_are_chosen_and_reported():
    result = dense.detect(wanderers(), min_points=4)
    assert sorted(result.summary["chosen"]) == ["eps", "period", "ttl"]
    assert result.summary["settings"]["eps"] in repr(result)
    again = dense.detect(wanderers(), **{name: result.summary["settings"][name] for name in SETTINGS})
    assert_frame_equal(again.clusters, result.clusters)
    assert len(result.events)


@pytest.mark.parametrize(
    "bad", [{"eps": 300}, {"min_points": 0}, {"period": "10"}, {"budget": "-1"}, {"method": "x"}, {"sensitivity": 0}]
)
def test_a_bad_setting_is_refused_before_any_reading(bad):
    with pytest.raises(dense.InputError) as refusal:
        dense.detect("no such file", **bad)
    assert "no such file" not in str(refusal.value)


def test_too_many_periods_are_refused_at_once():
    with pytest.raises(dense.InputError, match="longer period"):
        dense.detect(wanderers(), **SETTINGS | {"period": "1ms"})


def test_every_sighting_has_its_members_even_a_surge_inside_a_cluster():
    fixes = City(devices=600, days=4).fixes()
    trace = pl.DataFrame({"id": fixes.device, "time": fixes.time_us // 10**6, "lat": fixes.lat, "lon": fixes.lon})
    result = dense.detect(trace, eps="600m", min_points=10, period="30m", ttl="30m", tz="Europe/Athens", members=True)
    counted = result.members.group_by(pl.col("period_end").dt.epoch("us"), "event").agg(pl.col("device").n_unique())
    assert set(counted.rows()) == {
        (end_us, event_name(event), size)
        for end_us, seen in result.results.sightings().items()
        for event, size in zip(seen.event.tolist(), seen.size.tolist(), strict=True)
    }
    assert result.members.select("period_end", "device").is_duplicated().any()
    assert result.members["cluster"].count() == result.clusters["size"].sum()


@pytest.mark.parametrize(
    ("header", "values", "inaccurate"), [("acc", "900", 12), ("accuracy", "900 m", 12), ("acc,acc_x", "900,1", 0)]
)
def test_the_column_that_kept_fixes_out_is_named(tmp_path, header, values, inaccurate):
    rows = [f"d{device},2024-05-20T18:01:00Z,41.9,12.48,{values}" for device in range(12)]
    (path := tmp_path / "a.csv").write_text("\n".join([f"device,time,lat,lon,{header}", *rows]))
    settings = {"eps": "100m", "min_points": 10, "period": "10m", "ttl": "10m"}
    result = dense.detect(path, **settings)
    assert result.summary["inaccurate"] == inaccurate
    assert (f"column {header!r} is no error in metres" in " ".join(result.notes)) == bool(inaccurate)
    assert len(dense.detect(path, columns="accuracy=-", **settings).events) == 1


def test_the_densest_spot_is_timed_in_the_users_zone():
    fixes = pl.DataFrame({"id": [1, 2], "time": "2024-05-20T18:01:00Z", "lat": 41.9, "lon": 12.48})
    result = dense.detect(fixes, eps="100m", min_points=10, period="10m", ttl="10m", tz="Europe/Rome")
    assert "2024-05-20 20:10 Europe/Rome" in " ".join(result.notes)
