"""What each release stored opens whole, and goes on as if nothing had happened."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import dense
from tests.nodes import Cluster
from tests.stored.keep import LAST, SENT, SETTINGS, send, trace


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.mark.parametrize("source", ["data folder", "backup"])
def test_a_node_goes_on_from(source, stored):
    cluster = Cluster(stored)
    if source == "backup":
        shutil.rmtree(stored / "node-1")
        cluster.dense("restore", stored / "cluster.backup", "--data", stored / "node-1")
    with cluster.start(1):
        send(cluster, range(SENT, LAST), publish=LAST)
        cluster.dense("export", "kept", "--out", stored / "out")
        events = cluster.call("GET", "/v1/apps/kept/events", token=(stored / "viewer.token").read_text())
    expected = dense.detect(trace(LAST), **SETTINGS)
    assert pl.read_csv(stored / "out/clusters.csv")["size"].to_list() == expected.clusters["size"].to_list()
    found = [(event["properties"]["id"], event["properties"]["kind"]) for event in events["features"]]
    assert found == expected.events.select("id", "kind").rows()
    assert found[0][1] == "unusual"


def test_a_routine_and_a_model_open(stored):
    night = dense.detect(trace(LAST).tail(120), **SETTINGS, load_routine=stored / "city.routine")
    assert set(night.events["kind"]) == {"routine"}
    model = dense.RTDBStream.from_bytes((stored / "stream.model").read_bytes())
    assert sorted(model.predict([[0, 0], [9, 9], [5, 5]])) == [-1, 0, 1]
