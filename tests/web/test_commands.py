"""The commands, against real node processes."""

import json
import signal
import stat
import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from dense.cli import app
from dense.core.errors import DenseError
from dense.deploy.local_cluster import NodeProcess, free_ports
from dense_overlay.errors import SetupError
from tests.nodes import Cluster, graph, wait_for

SETTINGS = {"eps": "150m", "min_points": 8, "period": "5m", "ttl": "10m"}


@pytest.fixture(autouse=True)
def no_cluster_of_the_shell(monkeypatch):
    for name in ("DENSE_NODE", "DENSE_KEY", "DENSE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


def run(*words, env):
    """In this process, which saves each command's imports."""
    return CliRunner().invoke(app, [*map(str, words)], env=env, catch_exceptions=False)


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """Two crowds among wanderers, a long silence, and some rows to drop."""
    random, rows = np.random.default_rng(0), []
    for minute in (*range(0, 60, 2), *range(600, 620, 2)):
        for device in range(150):
            gathered = (device < 40 and 10 < minute < 50) or (device > 120 and minute > 30)
            lat, lon = random.normal([52.5 + (device > 120) / 50, 13.4], 0.0004 if gathered else 0.02)
            rows.append((f"cab {device}", 1_700_000_000 + minute * 60 + device % 60, lat, lon))
    rows += [("lost", 1_700_000_000, 0.0, 0.0), ("", 1_700_000_000, 1.0, 1.0)]
    path = tmp_path_factory.mktemp("trace") / "cabs.csv"
    pl.DataFrame(rows, schema=["id", "time", "lat", "lon"], orient="row").write_csv(path)
    return path


@pytest.fixture(scope="module")
def detected(trace):
    options = [word for name, value in SETTINGS.items() for word in (f"--{name.replace('_', '-')}", value)]
    run("detect", trace, "--as-live", *options, "--out", trace.parent / "detected", env={})
    return trace.parent / "detected"


def assert_same_results(exported, detected):
    for name in ("clusters.csv", "events.geojson"):
        assert (exported / name).read_text() == (detected / name).read_text()
    assert len(json.loads((exported / "events.geojson").read_text())["features"]) >= 3


def test_a_lone_node_from_first_start_to_export(tmp_path, trace, detected):
    home = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    node = NodeProcess(tmp_path / "node", *free_ports(2), [], home)
    env = home | {"DENSE_NODE": node.url}
    (tmp_path / "app.yaml").write_text(graph("cabs", **SETTINGS, more="sample: {use: k-sampling, input: events}"))
    try:
        node.start().wait_ready()
        assert stat.S_IMODE((tmp_path / "config/dense/cluster.key").stat().st_mode) == 0o600
        assert "Started cabs" in run("submit", tmp_path / "app.yaml", env=env).stdout
        gateway = run("token", "gateway", "cabs", env=env).stdout.strip()
        assert "published 6,000 fixes" in run("send", "cabs", trace, "--token", gateway, env=env).stdout

        assert "6,002 fixes received" in run("status", env=env).stdout
        assert "min_points" in run("components", "dynamic-clustering", env=env).stdout
        assert "unknown" in run("events", env=env).stdout
        phone = run("token", "device", "cabs", "a b", env=env)
        assert f"{node.url}/v1/traccar/cabs/{phone.stdout.strip()}" in phone.stderr
        run("token", "--revoke", gateway, env=env)
        run("stop", "cabs", env=env)
        assert node.stop() == 0

        node.start().wait_ready()
        assert "stopped" in run("apps", env=env).stdout
        with pytest.raises(DenseError, match="revoked"):
            run("send", "cabs", trace, "--token", gateway, env=env)
        run("export", "cabs", "--out", tmp_path / "out", env=env)
    finally:
        node.kill()
    assert "Traceback" not in node.log.read_text()
    assert_same_results(tmp_path / "out", detected)
    ours, theirs = (json.loads((out / "summary.json").read_text()) for out in (tmp_path / "out", detected))
    assert all(ours[name] == theirs[name] for name in ("received", "accepted", "dropped"))
    ours, theirs = (pl.read_csv(out / "samples.csv").drop("device") for out in (tmp_path / "out", detected))
    assert ours.equals(theirs)


@pytest.mark.thorough
def test_send_outlives_the_node_that_it_was_using(tmp_path, trace, detected, monkeypatch):
    monkeypatch.setattr("dense.client.sending.BATCH_FIXES", 100)
    with Cluster(tmp_path).start_in_stripes([13.4, 13.41]) as cluster:
        first, second, _ = cluster.nodes
        cluster.submit(graph("cabs", **SETTINGS))
        lost = cluster.status(first)["node"]

        def kill_midway():
            wait_for(lambda: cluster.status(second)["streams"][0]["accepted"] > 500)
            first.kill()

        killer = threading.Thread(target=kill_midway)
        killer.start()
        run("send", "cabs", trace, "--speed", 10_000, env=cluster.env)
        killer.join()
        run("export", "cabs", "--out", tmp_path / "out", env=cluster.env)
        assert_same_results(tmp_path / "out", detected)

        unwell = run("status", "--json", env=cluster.env)
        nodes = json.loads(unwell.stdout)["nodes"]
        assert unwell.exit_code == 3 and f"node {lost} is dead" in run("status", env=cluster.env).stdout
        assert [node["id"] for node in nodes if not node["alive"]] == [lost]
        (stream,) = json.loads(unwell.stdout)["streams"]
        assert len(stream["devices"]) == 2 and stream["coordinator"] in stream["devices"]
        assert f"coordinated by node {stream['coordinator']}" in run("status", env=cluster.env).stdout
        run("retire", lost, env=cluster.env)
        assert len(cluster.status()["nodes"]) == 2 and run("status", env=cluster.env).exit_code == 0


def test_up_runs_until_interrupted(tmp_path):
    port = free_ports(1)[0]
    options = ["--nodes", "1", "--data", tmp_path, "--key", tmp_path / "key", "--port", str(port)]
    with subprocess.Popen([sys.executable, "-m", "dense", "up", *options], stdout=subprocess.PIPE, text=True) as up:
        try:
            assert any("Ready" in line for line in up.stdout)
        finally:
            up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
    assert "Stopped" in (tmp_path / "node-1.log").read_text()


def test_keygen_never_overwrites(tmp_path):
    run("keygen", key := tmp_path / "key", env={})
    before = key.read_bytes()
    with pytest.raises(DenseError, match="exists"):
        run("keygen", key, env={})
    assert key.read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("status", "There is no key file"),
        ("status --token t --node ftp://127.0.0.1", "not a node's address"),
        ("node --join 127.0.0.1:1", "Copy the cluster's"),
        ("node --key missing", "dense keygen missing"),
        ("node --serves 39,115,41,117", "not an area"),
        ("node --cpu 0", "not a number of cores"),
        ("node --tls-cert cert.pem", "Give both"),
        ("token device phones", "Say whom it is for"),
        ("send app trace.csv --speed 0", "not a pace"),
    ],
)
def test_mistakes_are_explained(tmp_path, words, cause):
    with pytest.raises((DenseError, SetupError), match=cause):
        run(*words.split(), env={"XDG_CONFIG_HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)})
