"""What each release stored opens whole, and goes on as if nothing had happened."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import dense
from dense.client.failover import Refused
from tests.apps.chats import stand_in
from tests.nodes import Cluster, wait_for
from tests.stored.keep import LAST, SENT, SETTINGS, send, trace

# The events that 0.1.0 began keep the ids that it gave them. These are by the day and hour of their start.
GIVEN_IDS = {
    "15 06": "ev9aea1b6349a54",
    "16 06": "ev7c04e5f8b4a04",
    "17 06": "ev26c4263e637b6",
    "18 06": "evb3d5bdd98c712",
    "18 12": "ev139536cf9387e",
}
SAMPLES = Path(__file__).parent
RELEASES = sorted(path.name.removesuffix(".tar.gz") for path in SAMPLES.glob("*.tar.gz"))


@pytest.fixture
def stored(release, tmp_path):
    shutil.unpack_archive(SAMPLES / f"{release}.tar.gz", tmp_path)
    return tmp_path


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("source", ["data folder", "backup"])
def test_a_node_goes_on_from(source, release, stored):
    cluster = Cluster(stored)
    if source == "backup":
        shutil.rmtree(stored / "node-1")
        cluster.dense("restore", stored / "cluster.backup", "--data", stored / "node-1")
    with cluster.start(1):
        send(cluster, range(SENT, LAST), publish=LAST)
        cluster.dense("export", "kept", "--out", stored / "out")
        events = cluster.call("GET", "/v1/apps/kept/events", token=(stored / "viewer.token").read_text())
    expected = dense.detect(trace(LAST), as_live=True, **SETTINGS)
    assert pl.read_csv(stored / "out/clusters.csv")["size"].to_list() == expected.clusters["size"].to_list()
    found = [(event["properties"]["id"], event["properties"]["kind"]) for event in events["features"]]
    given = GIVEN_IDS if release == "0.1.0" else {}
    assert sorted(found) == sorted(  # equal scores rank by id
        (given.get(start.strftime("%d %H"), new), kind)
        for new, kind, start in expected.events.select("id", "kind", "start").rows()
    )
    assert found[0][1] == "unusual"


@pytest.mark.parametrize("release", RELEASES[1:])  # the first stored none of this
def test_members_mutes_tokens_and_undelivered_notices_are_kept(stored, monkeypatch):
    fleet, fix = stored / "fleet", {"lat": 52.5, "lon": 13.4}
    with stand_in("ntfy", stored, monkeypatch) as chat, Cluster(fleet).start(1) as cluster:
        crowd = cluster.call("GET", "/v1/apps/kept/events")["features"][0]["properties"]["id"]
        members = cluster.call("GET", f"/v1/apps/kept/events/{crowd}/members")
        assert {member["id"] for member in members["members"]} == set(map(str, range(45, 59)))  # 59 was erased
        assert [mute["name"] for mute in cluster.call("GET", "/v1/apps/kept/mutes")] == ["Depot"]
        assert cluster.call("POST", "/v1/fixes/phones", fix, token=(fleet / "joined.token").read_text())["accepted"]
        with pytest.raises(Refused, match="revoked"):
            cluster.call("POST", "/v1/fixes/phones", fix, token=(fleet / "revoked.token").read_text())
        assert "3 began and 3 ended.\nEnd of the unusual crowd" in wait_for(lambda: chat.shown)[0]


@pytest.mark.parametrize("release", RELEASES)
def test_a_routine_and_a_model_open(stored):
    night = dense.detect(trace(LAST).tail(120), **SETTINGS, load_routine=stored / "city.routine")
    assert set(night.events["kind"]) == {"routine"}
    model = dense.RTDBStream.from_bytes((stored / "stream.model").read_bytes())
    assert sorted(model.predict([[0, 0], [9, 9], [5, 5]])) == [-1, 0, 1]
