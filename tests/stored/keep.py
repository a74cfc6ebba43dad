"""Keep a sample of all that this release stores, for later releases to open: python -m tests.stored.keep

The node is killed in the middle of a gathering, so its folder has a checkpoint, journal records and waiting fixes. A
second node, in `fleet/`, holds what concerns people. The key files were made for this sample and guard nothing.
"""

import socket
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl

import dense
from tests.nodes import Cluster, graph

START_S, PERIOD_S = 1_700_006_400, 6 * 3600
STORED, SENT, LAST = 14, 15, 18  # in periods: published, sent, and where the tests go on to
SETTINGS = {"eps": "100m", "min_points": 8, "period": "6h", "ttl": "12h"}


def fixes_of(number):
    """Wanderers, a depot every night, and a gathering from period 13 to 15. No library's random numbers are used."""
    ids = np.arange(60)
    spot = np.where((ids < 12) & (number % 4 == 0), 1, np.where((ids >= 45) & (13 <= number <= 15), 2, 0))
    north, east = ((ids * prime + number * 17) % 101 / np.where(spot, 4e5, 2e3) for prime in (37, 59))
    columns = {"id": ids.astype(str), "lat": 52.5 - 0.01 * spot + north, "lon": 13.4 + east}
    return {name: column.tolist() for name, column in columns.items()} | {"time": [START_S + number * PERIOD_S] * 60}


def trace(periods):
    return pl.concat(pl.DataFrame(fixes_of(number)) for number in range(periods))


def send(cluster, numbers, publish):
    for number in numbers:
        cluster.call("POST", "/v1/fixes/kept", fixes_of(number))
    until = {"until_us": (START_S + publish * PERIOD_S) * 10**6}
    cluster.call("POST", "/v1/complete/kept", until)
    assert cluster.call("POST", "/v1/published/kept", until)["published"]


def tidy(node):
    node.log.unlink()
    (node.folder / "reserve").unlink()  # only room on the disk, which a node takes again
    for database in node.folder.glob("*.sqlite"):
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def keep_fleet(folder):
    """Members' ids, a mute, an erased device, a revoked one, a phone that has joined, and undelivered notices."""
    with Cluster(folder) as cluster, socket.create_server(("127.0.0.1", 0)) as deaf:
        chat = f"ntfy://127.0.0.1:{deaf.getsockname()[1]}/topic?mode=private"
        node = cluster.add(env={"DENSE_SECRET_CHAT": chat}).start().wait_ready()
        sink = "chat: {use: notify, input: events, url_env: DENSE_SECRET_CHAT}"
        cluster.submit(graph("kept", **SETTINGS, more=sink).replace("gps-ingest", "gps-ingest, ids: keep"))
        send(cluster, range(LAST), publish=LAST)
        depot = cluster.call("GET", "/v1/apps/kept/events", kind="routine")["features"][0]["properties"]["id"]
        cluster.dense("mute", depot, "--as", "Depot")
        cluster.dense("forget", "kept", "59")
        cluster.submit(graph("phones", clock="wall"))
        link = cluster.call("POST", "/v1/links/phones", {"expires": "7d", "limit": 9, "per_minute": 9})["token"]
        for name in ("joined", "revoked"):
            token = cluster.call("POST", "/v1/join/phones", {}, token=link)["token"]
            (folder / f"{name}.token").write_text(token)
        cluster.dense("token", "--revoke", token)
    tidy(node)


def keep(folder):
    with Cluster(folder).start(1) as cluster:
        (node,) = cluster.nodes
        cluster.submit(graph("kept", **SETTINGS, more="sample: {use: k-sampling, input: events}"))
        send(cluster, range(STORED - 2), publish=STORED - 2)
        node.stop()
        node.start().wait_ready()
        send(cluster, range(STORED - 2, SENT), publish=STORED)
        cluster.dense("backup", folder / "cluster.backup")
        (folder / "viewer.token").write_text(cluster.dense("token", "viewer").strip())
    tidy(node)
    dense.detect(trace(12), **SETTINGS).save_routine(folder / "city.routine")
    model = dense.RTDBStream(eps=1, mu=3, stream_speed=100).partial_fit(np.repeat([[0.0, 0], [9, 9]], 50, axis=0))
    (folder / "stream.model").write_bytes(model.to_bytes())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep(Path(scratch))
        keep_fleet(Path(scratch, "fleet"))
        with tarfile.open(Path(__file__).with_name(f"{version('dense-events')}.tar.gz"), "x:gz") as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name)
