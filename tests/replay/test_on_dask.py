import os
import signal

import polars as pl
import pytest
from distributed import Client, LocalCluster

import dense
from dense.replay import on_dask
from dense.simulate.cabs import Cabs
from dense.traces import runs, sources
from tests.replay.crowds import SETTINGS, crowd, frame, wanderers


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Files by device. Windows are cut so small that presence reaches back over several."""
    (tmp_path / "trace").mkdir()
    for (device,), fixes in wanderers().group_by("id"):
        fixes.write_csv(tmp_path / "trace" / f"{device}.csv")
    monkeypatch.setattr(on_dask, "WINDOW_ROWS", runs.INDEX_ROWS)
    return tmp_path / "trace"


def files(result, out):
    return {path.name: path.read_bytes() for path in result.write(out).parent.iterdir()}


@pytest.mark.parametrize("settings", [SETTINGS, {}, SETTINGS | {"min_points": 50}], ids=["given", "chosen", "nothing"])
def test_dask_writes_the_files_of_a_local_run(client, folder, tmp_path, settings):
    there = dense.detect(f"file://{folder}", **settings, members=True, client=client)
    assert files(there, tmp_path / "a") == files(dense.detect(folder, **settings, members=True), tmp_path / "b")


def test_dask_finds_arrivals_with_hindsight_as_a_local_run_does(client, tmp_path, monkeypatch):
    monkeypatch.setattr(on_dask, "WINDOW_ROWS", 100_000)
    fixes, path = Cabs(devices=100, days=3).fixes(60), tmp_path / "cabs.parquet"
    pl.DataFrame(
        {"id": fixes.device, "time": fixes.time_us // 10**6, "lat": fixes.lat, "lon": fixes.lon}
    ).write_parquet(path)
    settings = {"eps": "300m", "min_points": 10, "period": "1h", "ttl": "20m", "members": True}
    there = dense.detect(path, **settings, client=client)
    assert "arrivals" in there.events["pattern"]
    assert "unknown" not in there.events["kind"]
    assert files(there, tmp_path / "a") == files(dense.detect(path, **settings), tmp_path / "b")


def test_dask_sets_strays_and_row_numbers_aside_as_a_local_run_does(client, tmp_path):
    fixes = pl.concat([wanderers(), frame(crowd(6, 0))]).rename({"id": "user"}).with_row_index("id")
    fixes.filter(pl.col("user").is_in(["d1", "d2"])).with_columns(lat=48, lon=11).write_csv(path := tmp_path / "a.csv")
    there = dense.detect(path, **SETTINGS, client=client)
    assert (there.summary["devices"], there.summary["dropped"]) == (2, {"stray_date": 2})
    assert files(there, tmp_path / "a") == files(dense.detect(path, **SETTINGS), tmp_path / "b")


def test_dask_notices_a_routine_and_places_of_another_area(client, folder, tmp_path):
    dense.detect(frame(crowd(8, lat=52.5)), **SETTINGS).save_routine(routine := tmp_path / "routine")
    with pytest.raises(dense.InputError, match="km from this trace"):
        dense.detect(folder, **SETTINGS, load_routine=routine, client=client)
    (places := tmp_path / "places.geojson").write_text(
        '{"type": "Feature", "properties": {"name": "Hall"}, "geometry": {"type": "Point", "coordinates": [48, 11]}}'
    )
    assert "never to reach your places" in " ".join(
        dense.detect(folder, **SETTINGS, places=places, client=client).notes
    )


def test_a_worker_killed_midway_changes_nothing(client, folder, tmp_path, monkeypatch):
    killed = []

    def kill_the_busiest(step, share):
        if step == "Finding events" and share > 0.3 and not killed:
            held = client.has_what()
            killed.append(client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))])
            os.kill(killed[0], signal.SIGKILL)

    client.run(lambda: setattr(sources, "TASK_BYTES", 2000))
    monkeypatch.setattr(sources, "TASK_BYTES", 2000)
    monkeypatch.setattr(on_dask, "TASKS_PER_RUN", 20)
    there = dense.detect(folder, **SETTINGS, client=client, progress=kill_the_busiest)
    assert killed
    assert files(there, tmp_path / "a") == files(dense.detect(folder, **SETTINGS), tmp_path / "b")


def test_a_workers_refusal_reaches_the_user(client, tmp_path):
    with pytest.raises(dense.InputError, match="Nothing to read"):
        dense.detect(tmp_path, client=client)


def test_a_url_is_read_without_a_cluster(folder):
    import fsspec

    fsspec.filesystem("memory").put(str(folder), "/fleet", recursive=True)
    for source in ("memory://fleet", "memory://fleet/*.csv"):
        assert dense.detect(source, **SETTINGS).clusters.equals(dense.detect(folder, **SETTINGS).clusters)


def test_dask_leaves_out_the_same_inaccurate_fixes(client, tmp_path):
    trace = wanderers().with_columns(accuracy=pl.when(pl.int_range(pl.len()) % 4 == 0).then(30_000).otherwise(10))
    trace.write_csv(path := tmp_path / "trace.csv")
    here, there = (dense.detect(path, **SETTINGS, members=True, client=each) for each in (None, client))
    assert there.summary["inaccurate"] and there.summary["clusters"]
    assert files(there, tmp_path / "a") == files(here, tmp_path / "b")


@pytest.mark.thorough
def test_dask_takes_the_same_points(client, folder, tmp_path):
    (folder / "again.csv").write_text(next(folder.iterdir()).read_text())
    here, there = (dense.detect(folder, points=True, members=True, client=each) for each in (None, client))
    assert here.summary["clusters"] and files(there, tmp_path / "there") == files(here, tmp_path / "here")
