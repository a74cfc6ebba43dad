"""A data folder on real files: damage is refused with its remedy, and a torn write is not damage."""

import asyncio
import resource
import shutil
import socket
import sqlite3
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing

import aiohttp
import pytest
import uvloop

from dense.cli.serving import listening, serving
from dense.core.errors import DenseError
from dense.core.tokens import Bearer, TokenRole, mint
from dense.node.backup.recovering import recover
from dense.node.process.settings import NodeSettings
from dense_overlay import keys
from dense_overlay.database import Folder, open_database, shrink
from dense_overlay.links.addresses import Address
from dense_overlay.real import build_peer
from tests.nodes import graph


@asynccontextmanager
async def node(folder):
    keys.load_or_create(folder.parent / "key")
    settings = NodeSettings(folder, "127.0.0.1:0", "127.0.0.1:0", folder.parent / "key")
    async with listening(settings) as services, serving(services, settings):
        yield services


async def streams_of(folder, submit=None):
    async with node(folder) as services:
        if submit:
            await services.apps.submit(graph(submit))
        return list(services.node.catalog.streams)


@pytest.fixture
def used(tmp_path):
    asyncio.run(streams_of(tmp_path / "data", submit="cabs"))
    return tmp_path / "data"


def zero_a_page(file):
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page_bytes,) = database.execute("PRAGMA page_size").fetchone()
    with file.open("r+b") as opened:
        opened.seek(3 * page_bytes)
        opened.write(bytes(page_bytes))


@pytest.mark.parametrize("database", ["flows", "overlay"])
@pytest.mark.parametrize(
    ("harm", "word"),
    [(lambda file: file.write_bytes(b""), "empty"), (lambda file: file.unlink(), "missing"), (zero_a_page, "damaged")],
)
def test_a_harmed_database_is_refused_with_a_remedy(used, database, harm, word):
    harm(used / f"{database}.sqlite")
    for _ in range(2):  # the first refusal must not make the folder look new
        with pytest.raises(DenseError, match=rf"The {database} database in \S+ is {word}.*--join.*dense recover"):
            asyncio.run(streams_of(used))
    if database == "overlay":
        with pytest.raises(DenseError, match="another node's folder"):
            recover(used)
    else:
        assert "set aside" in recover(used)[0]
        assert asyncio.run(streams_of(used)) == ["cabs"]


def test_a_write_that_is_torn_in_mid_page_is_dropped_whole(tmp_path):
    with closing(open_database(Folder(tmp_path / "live"), "own", version=1, schema="CREATE TABLE t (x)")) as database:
        database.execute("INSERT INTO t VALUES (1)")
        database.execute("INSERT INTO t VALUES (randomblob(20000))")
        shutil.copytree(tmp_path / "live", tmp_path / "torn", ignore=shutil.ignore_patterns("*-shm"))
    with (tmp_path / "torn" / "own.sqlite-wal").open("r+b") as log:
        log.seek(-6000, 2)
        log.write(b"\xff" * 512)
    with closing(open_database(Folder(tmp_path / "torn"), "own", version=1, schema="")) as database:
        assert database.execute("SELECT x FROM t").fetchall() == [(1,)]


def test_what_is_deleted_can_be_given_back_to_the_disk(tmp_path):
    with closing(open_database(Folder(tmp_path), "own", version=1, schema="CREATE TABLE t (x)")) as database:
        database.execute("INSERT INTO t VALUES (zeroblob(5000000))")
        database.execute("DELETE FROM t")
        shrink(database)
        assert (tmp_path / "own.sqlite").stat().st_size < 100_000


def test_idle_connections_starve_neither_clients_nor_links_nor_databases(tmp_path):
    async def scenario():
        async with node(tmp_path / "data") as services, AsyncExitStack() as stack:
            token = mint(Bearer(TokenRole.OPERATOR), services.key_file.keys.token[0], now_us=0)
            client = await stack.enter_async_context(aiohttp.ClientSession(services.url))
            other = build_peer(
                tmp_path / "other", listen="127.0.0.1:0", join=[services.peer.address], key_file=tmp_path / "key"
            )
            stack.push_async_callback(other.stop)
            with ExitStack() as idle:
                # The callers' ends get numbers above the limit that is then set, as if in another process.
                with ExitStack() as low:
                    while low.enter_context(socket.socket()).fileno() < 400:
                        pass
                    callers = [idle.enter_context(socket.socket()) for _ in range(1000)]
                resource.setrlimit(resource.RLIMIT_NOFILE, (400, limits[1]))
                for number, caller in enumerate(callers):
                    address = services.url.removeprefix("http://") if number % 2 else services.peer.address
                    caller.setblocking(False)
                    caller.connect_ex(tuple(Address.parse(address)))
                    await asyncio.sleep(0)
                async with asyncio.timeout(30):
                    async with client.get("/v1/status", headers={"Authorization": f"Bearer {token}"}) as response:
                        assert response.status == 200
                    await other.start()
                    await other.joined()
                sqlite3.connect(tmp_path / "another").close()
                assert services.peer.aside is None

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, limits[1]))
    try:
        uvloop.run(scenario())
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
