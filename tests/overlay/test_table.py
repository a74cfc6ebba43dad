import asyncio

import pytest

from dense_overlay.errors import Conflict, Refused, Unreachable
from tests.overlay.cluster import boot, cluster, simulated, until


@simulated
async def test_the_table_agrees_with_a_dictionary(world):
    (peer,) = await cluster(world, 1)
    random, model, mirror = world.random, {}, {}
    peer.table.watch("k", lambda key, value: mirror.pop(key) if value is None else mirror.update({key: value}))

    def key():
        return "k" + "".join(random.choices("a/é%", k=random.randrange(4)))

    for _ in range(300):
        puts = {key(): random.randbytes(random.randrange(3)) for _ in range(3)}
        gone, start, end, checked = key(), key(), key(), key()
        expected = random.choice([model.get(checked), None, b""])
        commit = peer.commit(puts, deletes=[gone], delete_ranges=[(start, end)], expect={checked: expected})
        if expected == model.get(checked):
            await commit
            model = {k: v for k, v in model.items() if k != gone and not start <= k < end} | puts
        else:
            with pytest.raises(Conflict):
                await commit
        prefix, after, rows = key(), key(), sorted(model.items())
        under = [row for row in rows if row[0].startswith(prefix)]
        assert mirror == model
        assert peer.table.scan(prefix) == under
        assert peer.table.scan(prefix, after=after, limit=2) == [row for row in under if row[0] > after][:2]
        assert peer.table.scan(prefix, after=after, reverse=True) == [row for row in under if row[0] < after][::-1]


@simulated
async def test_a_bad_commit_never_enters_the_log(world):
    (peer,) = await cluster(world, 1)
    version = peer.replica.position.at
    for puts in ({"": b""}, {1: b""}, {"k": "text"}, {"k": None}, {"\ud800": b""}):
        with pytest.raises((TypeError, ValueError)):
            await peer.commit(puts)
    with pytest.raises(Refused, match="may hold"):
        await peer.commit({"k": bytes(65 << 20)})
    assert peer.replica.position.at == version


@simulated
async def test_a_node_without_the_log_is_pushed_configuration_and_reads_the_rest(world):
    peers = await cluster(world, 4)
    (spare,) = [peer for peer in peers if not peer.holds_all]
    woken = asyncio.ensure_future(spare.changed())
    await peers[0].commit({"history/1": b"a", "history/2": b"b"})
    await asyncio.sleep(1)
    assert not woken.done()
    await peers[0].commit({"c/plan": b"p", "history/3": b"c"})
    await asyncio.wait_for(woken, 0.02)
    assert (spare.table.get("c/plan"), spare.table.scan("history/")) == (b"p", [])
    assert await spare.read("history/", after="history/3", limit=1, reverse=True) == [("history/2", b"b")]


@simulated
async def test_a_change_between_two_waits_is_not_missed(world):
    (peer,) = await cluster(world, 1)
    peer.spawn(peer.commit({"c/a": b""}))
    await peer.changed()
    await peer.commit({"c/b": b""})
    async with asyncio.timeout(0.001):
        await peer.changed()


@simulated
async def test_a_snapshot_crosses_a_slow_link_while_the_table_keeps_changing(world):
    (a,) = await cluster(world, 1)
    a.replica.kept_entries = 4
    for number in range(8):
        await a.commit({f"history/{number}": bytes(1 << 20)})
    world.network.throttle("h0", "h1", 1e6)
    b = await boot(world, "h1", "h0")
    seen = {}
    b.table.watch("history/", seen.__setitem__)
    start = world.loop.time()
    while not b.holds_all:
        await a.commit({"c/clock": str(world.now()).encode()})
        await asyncio.sleep(0.05)
    assert 8 < world.loop.time() - start < 10
    await until(lambda: b.replica.position.at == a.replica.position.at)
    assert b.table.scan("") == a.table.scan("")
    assert seen == dict(a.table.scan("history/"))
    assert a.members[b.id].alive


@simulated
async def test_a_watcher_of_puts_hears_of_neither_a_snapshot_nor_a_deleted_range(world):
    (a,) = await cluster(world, 1)
    await a.commit({f"history/{number}": b"" for number in range(100)})
    b, heard = await boot(world, "h1", "h0"), []
    assert not b.holds_all
    b.table.watch_puts("history/", lambda *change: heard.append(change))
    await until(lambda: b.holds_all)
    await b.commit({"history/new": b"1"}, delete_ranges=[("history/0", "history/:")])
    await until(lambda: b.table.scan("history/") == [("history/new", b"1")])
    assert heard == [("history/new", b"1")]


@simulated
async def test_a_leader_with_a_full_disk_is_replaced_and_recovers(world):
    a, b, _ = await cluster(world, 3)
    world.host("h0").disk.set_full(True)
    with pytest.raises(Unreachable, match="cannot write"):
        await a.commit({"k": b"1"})
    await b.commit({"l": b"2"})
    await until(lambda: not b.members[a.id].alive)
    await asyncio.sleep(5)
    assert not b.members[a.id].alive
    world.host("h0").disk.set_full(False)
    await a.commit({"m": b"3"}, expect={"l": b"2"})
