"""A fix whose stated accuracy is too poor for eps changes nothing but its count."""

import json

import numpy as np
import polars as pl
import pytest

import dense
from dense.graph.component import Clusterer

SETTINGS = {"eps": "100m", "min_points": 10, "period": "10m", "ttl": "10m"}
START = 1_716_228_000


def tower(accuracy, times=(START,), count=12):
    rows = [(f"t{device}", time + device, 41.9, 12.48, accuracy) for time in times for device in range(count)]
    return pl.DataFrame(rows, {"id": str, "time": int, "lat": float, "lon": float, "accuracy": float}, orient="row")


def town(hours):
    """Sixty phones that wander, of which fifteen stand together."""
    rng, times = np.random.default_rng(0), np.repeat(np.arange(START, START + hours * 3600, 1800), 60)
    device = np.arange(len(times)) % 60
    lat, lon = rng.normal(0, np.where(device < 15, 2e-4, 1e-2), (2, len(times)))
    columns = {"id": device.astype(str), "time": times, "lat": 41.91 + lat, "lon": 12.48 + lon}
    return pl.DataFrame(columns).with_columns(accuracy=15.0)


@pytest.mark.parametrize(
    ("accuracy", "eps", "clusters"),
    [(30, "30m", 1), (None, "30m", 1), (0, "30m", 1), (200, "100m", 1), (201, "100m", 0), (3000, "0.02deg", 1)],
)
def test_a_fix_counts_up_to_twice_eps(accuracy, eps, clusters):
    found = dense.detect(tower(accuracy), **SETTINGS | {"eps": eps})
    assert (found.summary["clusters"], found.summary["inaccurate"]) == (clusters, 0 if clusters else 12)


@pytest.mark.parametrize("settings", [SETTINGS, {}])
@pytest.mark.parametrize("header", ["accuracy", "horizontalAccuracy", "Accuracy (m)", "h_acc"])
def test_phones_at_one_tower_are_no_crowd_and_the_results_say_why(tmp_path, header, settings):
    tower(3000).rename({"accuracy": header}).write_csv(tmp_path / "trace.csv")
    dense.detect(tmp_path / "trace.csv", **settings).write(tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["accepted"], summary["inaccurate"], summary["clusters"]) == (12, 12, 0)
    assert "12 fixes joined no cluster" in " ".join(summary["notes"])
    assert "accuracy is usually 3" in " ".join(summary["notes"])


def test_hdop_is_no_distance():
    assert dense.detect(tower(3000).rename({"accuracy": "hdop"}), **SETTINGS).summary["clusters"] == 1


def test_they_raise_no_surge_teach_no_routine_and_sway_no_setting(tmp_path):
    phones, often = town(80), range(START + 70 * 3600, START + 78 * 3600, 300)
    alone, mixed = (dense.detect(trace, members=True) for trace in (phones, phones.vstack(tower(3000, often, 100))))
    assert mixed.summary["settings"] == alone.summary["settings"] and mixed.summary["inaccurate"] > 0
    assert alone.summary["events"]["routine"] and mixed.events.equals(alone.events)
    assert mixed.members.equals(alone.members)
    for name, found in (("alone", alone), ("mixed", mixed)):
        found.save_routine(tmp_path / name)
    assert (tmp_path / "alone").stat().st_size == (tmp_path / "mixed").stat().st_size


def test_a_chosen_eps_is_never_too_fine_for_the_usual_fix():
    found = dense.detect(tower(65))
    assert (found.summary["settings"]["eps"], found.summary["clusters"]) == ("40m", 1)


def test_a_packages_clusterer_never_sees_them(tmp_path):
    class Everyone(Clusterer):
        def labels(self, *, lat, lon):
            return np.zeros(len(lat), int)

    (tmp_path / "app.yaml").write_text(
        "name: a\nperiod: 10m\ncomponents:\n  gps: {use: gps-ingest, ttl: 10m}\n"
        "  all: {use: everyone, input: gps, eps: 100m, min_points: 5}\n  events: {use: event-tracking, input: all}\n"
    )
    found = dense.run(tmp_path / "app.yaml", town(1).head(60).vstack(tower(3000)), components={"everyone": Everyone})
    assert (found.clusters["size"].to_list(), found.summary["inaccurate"]) == ([60], 12)
