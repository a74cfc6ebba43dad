"""Real peers on loopback, on the event loop that nodes use."""

import asyncio
import functools
import os
import resource
import shutil
import signal
import socket
import ssl
import threading

import pytest
import uvloop

from dense_overlay import keys
from dense_overlay.errors import Refused, SetupError, Unreachable
from dense_overlay.links import handshake, network
from dense_overlay.links.addresses import Address
from dense_overlay.real import THREADS, build_peer, restore


class Nodes:
    def __init__(self, folder):
        self.folder, self.key_file, self.peers = folder, folder / "key", []
        keys.load_or_create(self.key_file)

    async def start(self, name, *join, **options):
        options = {"listen": "127.0.0.1:0", "key_file": self.key_file, "info": {"name": name}} | options
        peer = build_peer(self.folder / name, join=join, **options)
        self.peers.append(peer)
        peer.handle("echo", echo)
        await peer.start()
        return peer

    async def joined(self, name, *join, **options):
        peer = await self.start(name, *join, **options)
        await peer.joined()
        return peer

    async def three(self):
        a = await self.joined("a")
        b = await self.joined("b", a.address)
        c = await self.joined("c", b.address)
        await eventually(lambda: all(len(peer.voters) == 3 for peer in (a, b, c)))
        return a, b, c


async def echo(sender, body):
    return body


async def eventually(condition):
    while not condition():
        await asyncio.sleep(0.02)


def on_loopback(test):
    async def run(folder):
        nodes = Nodes(folder)
        try:
            async with asyncio.timeout(90):
                await test(nodes)
        finally:
            await asyncio.gather(*(peer.stop() for peer in nodes.peers))

    def wrapper(tmp_path):
        uvloop.run(run(tmp_path))

    functools.update_wrapper(wrapper, test)
    del wrapper.__wrapped__
    return wrapper


def unused_port():
    """A socket that keeps its port from others, and refuses connections."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder, f"127.0.0.1:{holder.getsockname()[1]}"


@on_loopback
async def test_three_nodes_call_commit_discover_and_outlive_their_leader(nodes):
    a, b, c = await nodes.three()
    await c.commit({"k": b"v"})
    await a.advertise(["component/filter"])
    await c.advertise(["component/filter", "stream/taxis"])
    assert await b.find("component/filter") == sorted([a.id, c.id])
    assert a.members[c.id].info == {"name": "c"}
    await eventually(lambda: any(len(peer.loads) == 3 for peer in (a, b, c)))
    assert a.loads[a.id].memory_bytes > 0

    await a.stop()
    await b.commit({"l": b"w"}, expect={"k": b"v"})
    await eventually(lambda: not b.members[a.id].alive)
    assert await b.find("component/filter") == [c.id]
    with pytest.raises(Unreachable):
        await b.call(a.id, "echo", b"")


@on_loopback
async def test_small_calls_overtake_a_large_one(nodes):
    a = await nodes.joined("a")
    b = await nodes.joined("b", a.address)
    body = os.urandom(1 << 20) * 48
    large = asyncio.ensure_future(b.call(a.id, "echo", body, timeout=60))
    await asyncio.sleep(0)
    assert await b.call(a.id, "echo", b"small", timeout=60) == b"small"
    assert not large.done()
    assert await large == body
    assert b.link(a.id).bytes_per_s > 0
    assert 0 <= b.link(a.id).delay_s < 60  # uvloop's clock counts whole milliseconds, so loopback may measure 0
    assert min(b.traffic.sent, b.traffic.received) > len(body)


@on_loopback
async def test_nodes_that_cannot_dial_each_other_use_a_relay(nodes):
    holder, nowhere = unused_port()
    with holder:
        a = await nodes.joined("a")
        b = await nodes.joined("b", a.address, advertise=nowhere)
        c = await nodes.joined("c", a.address, advertise=nowhere)
        await eventually(lambda: c.id in b.members)
        body = os.urandom(1 << 20)
        assert await b.call(c.id, "echo", body) == body
        assert b.link(c.id).relay == a.id


@on_loopback
async def test_a_wrong_key_version_or_cluster_is_refused_with_the_reason(nodes):
    a = await nodes.joined("a")
    keys.load_or_create(nodes.folder / "other")
    with pytest.raises(Refused, match="keys differ"):
        await nodes.joined("b", a.address, key_file=nodes.folder / "other")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "PROTOCOL_VERSION", 2)
        with pytest.raises(Refused, match="version 1 and this node 2"):
            await nodes.joined("c", a.address)
    await (await nodes.joined("d")).stop()
    with pytest.raises(Refused, match="different clusters"):
        await nodes.joined("d", a.address)
    assert list(a.members) == [a.id]


@on_loopback
async def test_repeating_the_greeting_without_the_key_gives_no_link(nodes):
    a = await nodes.joined("a")
    reader, writer = await asyncio.open_connection(*Address.parse(a.address))
    writer.write(await reader.readexactly(handshake.GREETING.size))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        await writer.start_tls(context)
        received = await reader.read()
    except OSError:
        received = b""
    writer.close()
    assert received == b""
    assert a.traffic.sent == 0
    await nodes.joined("b", a.address)


@on_loopback
async def test_a_join_target_may_start_late_and_be_named(nodes):
    holder, address = unused_port()
    b = await nodes.start("b", address.replace("127.0.0.1", "localhost"), listen="localhost:0")
    await asyncio.sleep(0.2)
    assert not b.ready.is_set()
    holder.close()
    a = await nodes.joined("a", listen=address)
    await b.joined()
    assert a.members[b.id].address.startswith("localhost:")


@on_loopback
async def test_ipv6(nodes):
    try:
        a = await nodes.joined("a", listen="[::1]:0")
    except SetupError:
        pytest.skip("this machine has no IPv6 loopback")
    b = await nodes.joined("b", a.address, listen="[::1]:0")
    assert await b.call(a.id, "echo", b"6") == b"6"


@on_loopback
async def test_a_whole_cluster_restarts_on_new_ports(nodes):
    before = await nodes.three()
    await before[0].commit({"k": b"v"})
    await asyncio.gather(*(peer.stop() for peer in before))
    a = await nodes.start("a")
    after = [a, await nodes.start("b", a.address), await nodes.start("c", a.address)]
    for old, new in zip(before, after, strict=True):
        await new.joined()
        assert (new.id, new.table.get("k")) == (old.id, b"v") and new.incarnation > old.incarnation
    await eventually(lambda: after[1].members[after[2].id].address == after[2].address)


@on_loopback
async def test_keys_rotate_under_running_nodes(nodes):
    old, own = nodes.folder / "old", nodes.folder / "own"
    shutil.copy(nodes.key_file, old)
    shutil.copy(nodes.key_file, own)
    a = await nodes.joined("a")
    keys.rotate(nodes.key_file)
    await asyncio.sleep(keys.KeyFile.RECHECK_S)
    b = await nodes.joined("b", a.address, key_file=own)
    shutil.copy(nodes.key_file, own)
    keys.finish_rotation(nodes.key_file)
    await asyncio.sleep(keys.KeyFile.RECHECK_S + 1.1)
    await b.commit({"k": b"v"})
    with pytest.raises(Refused, match="keys differ"):
        await nodes.joined("c", a.address, key_file=old)


@on_loopback
async def test_a_backup_founds_a_new_cluster_and_streams_to_a_newcomer(nodes):
    a = await nodes.joined("a")
    rows = {f"history/{number}": os.urandom(1 << 20) for number in range(7)} | {"c/app": b"graph"}
    await a.commit(rows)
    restore(nodes.folder / "b", a.table.scan(""))
    with pytest.raises(SetupError, match="already belongs"):
        restore(nodes.folder / "b", [])
    b = await nodes.joined("b")
    assert list(b.members) == [b.id]
    c = await nodes.joined("c", b.address)
    await eventually(lambda: c.holds_all)
    assert {key: c.table.get(key) for key in rows} == rows


@on_loopback
async def test_a_disk_that_takes_no_more_fails_commits_and_recovers(nodes):
    a = await nodes.joined("a")
    await a.commit({"before": b"1"})
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, limits[1]))
    try:
        with pytest.raises(Unreachable, match="cannot write"):
            await a.commit({"large": bytes(8 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    await a.commit({"after": bytes(8 << 20)}, expect={"before": b"1", "large": None})


@on_loopback
async def test_a_folder_or_port_in_use_is_named(nodes):
    a = await nodes.joined("a")
    with pytest.raises(SetupError, match="Another node is running"):
        await nodes.start("a")
    with pytest.raises(SetupError, match="Cannot listen"):
        await nodes.start("b", listen=a.address)
    await nodes.joined("b", a.address)


@pytest.mark.parametrize("text", ["", "host", "host:port", "host:70000", "::1:80", "http://host:80", "a@b:1", "a..b:1"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(SetupError, match="host:port"):
        Address.parse(text)


@on_loopback
async def test_a_node_whose_threads_are_all_busy_still_writes_to_its_disk(nodes):
    peer, done = await nodes.joined("a"), threading.Event()
    busy = asyncio.gather(*(peer.offload(done.wait) for _ in range(THREADS)))
    try:
        await peer.commit({"key": b"value"})
    finally:
        done.set()
    await busy
    assert peer.table.get("key") == b"value"
