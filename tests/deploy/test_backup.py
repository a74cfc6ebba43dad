import asyncio
import gzip
import stat
from contextlib import AsyncExitStack

import msgpack
import numpy as np
import pytest

from dense.client.credentials import connect
from dense.core import codec
from dense.core.errors import DenseError, InputError
from dense.events.published import Kind
from dense.node.backup import archive
from dense.node.backup.restoring import restore
from dense_overlay import keys
from planetlab.load import periods
from tests.web.served import eventually, node_in_process

START_S, PERIOD_S = 1_700_006_400, 4 * 3600
BACKUP_AT, LAST = 19, 23  # in periods


def fixes_of(number):
    """Wanderers who report every third period, a depot every night, and a gathering that spans the backup."""
    random, ids = np.random.default_rng(number), np.arange(300)
    lat, lon = random.normal([[52.5], [13.4]], 0.03, (2, 300))
    for members, there, place in ((ids < 40, number % 6 < 2, 52.45), (ids >= 260, 18 <= number < 21, 52.55)):
        if there:
            lat[members], lon[members] = random.normal([[place], [13.4]], 0.0002, (2, 40))
    speaks = (ids < 40) | (ids >= 260) | (ids % 3 == number % 3)
    columns = {"id": ids.astype(str), "lat": lat, "lon": lon, "time": np.full(300, START_S + number * PERIOD_S + 60)}
    return {name: column[speaks].tolist() for name, column in columns.items()}


async def send(nodes, numbers):
    for number in numbers:
        await nodes[number % len(nodes)].call("POST", "/v1/fixes/phones", fixes_of(number))


async def start_cluster(stack, folders, key_file):
    nodes = []
    for folder in folders:
        join = tuple(node.services.peer.address for node in nodes[:1])
        nodes.append(await stack.enter_async_context(node_in_process(folder, key_file, join=join)))
    return nodes


async def finish(nodes, key_file):
    await send(nodes, range(BACKUP_AT + 2, LAST))
    await nodes[0].publish(START_S + LAST * PERIOD_S)

    async with connect(nodes[0].url, key_file) as client:
        return await periods(client, "phones"), await nodes[0].stream()


async def test_a_restored_cluster_goes_on_exactly_as_the_original_does(tmp_path):
    key_file, backup = tmp_path / "key", tmp_path / "backups" / "monday"
    async with AsyncExitStack() as stack:
        nodes = await start_cluster(stack, [tmp_path / name for name in "abc"], key_file)
        await nodes[0].submit(period="4h", ttl="12h", min_points=10)
        await eventually(lambda: asyncio.sleep(0, all(node.services.node.catalog.streams for node in nodes)))
        revoked = nodes[0].token("viewer")
        await nodes[0].call("POST", "/v1/revocations", {"token": revoked})
        await send(nodes, range(BACKUP_AT + 2))  # the last two periods stay open
        await nodes[0].publish(START_S + BACKUP_AT * PERIOD_S)
        async with connect(nodes[2].url, key_file) as client:
            contents = await archive.save(client.stream("/v1/backup"), backup)
        original, original_stream = await finish(nodes, key_file)
    assert contents.apps == ["phones"] and stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert [path.name for path in backup.parent.iterdir()] == ["monday"]

    restore(backup, tmp_path / "x", keys.load(key_file))
    async with AsyncExitStack() as stack:
        nodes = await start_cluster(stack, [tmp_path / name for name in "xy"], key_file)
        await nodes[1].call("GET", "/v1/status", token=revoked, status=401)
        restored, restored_stream = await finish(nodes, key_file)

    assert len(restored) == LAST and not any(period.partial for period in restored)
    assert codec.pack(restored) == codec.pack(original)
    assert restored_stream["accepted"] == original_stream["accepted"]
    before, after = restored[BACKUP_AT - 1].sightings, restored[BACKUP_AT].sightings
    assert set(after.kind) == {Kind.ROUTINE, Kind.UNUSUAL} and set(after.event) == set(before.event)


def write(path, *records):
    path.write_bytes(gzip.compress(b"".join(map(msgpack.packb, records))))
    return path


def test_a_backup_that_is_not_whole_or_not_this_clusters_restores_nothing(tmp_path):
    ours, file, folder = keys.generate(), tmp_path / "backup", tmp_path / "data"
    begin = ["begin", archive.FORMAT, 0.0, ours.fingerprint(archive.KEY_PURPOSE), []]
    whole = write(file, begin, ["rows", [["c/key", bytes(range(256)) * 9]]], ["end"]).read_bytes()
    flipped = bytearray(whole)
    flipped[-60] ^= 1
    for content, complaint in (
        (whole[:-20], "damaged"),
        (flipped, "damaged"),
        (b"id,time\n", "not a backup"),
        (b"", "not a backup"),
        (write(file, begin, ["rows", []]).read_bytes(), "cut short"),
        (write(file, ["begin", 99], ["end"]).read_bytes(), "format 99"),
        (write(file, [*begin[:3], "other", []], ["end"]).read_bytes(), "another key file"),
    ):
        file.write_bytes(content)
        with pytest.raises(InputError, match=complaint):
            restore(file, folder, ours)
        assert not list(folder.glob("*"))
    file.write_bytes(whole)
    restore(file, folder, ours)
    with pytest.raises(InputError, match="not an empty folder"):
        restore(file, folder, ours)


async def test_a_failed_backup_leaves_the_last_one_and_no_other_file_is_replaced(tmp_path):
    begin = ["begin", archive.FORMAT, 0.0, "cluster", []]
    old = write(tmp_path / "backup", begin, ["end"]).read_bytes()

    async def chunks(*records):
        for record in records:
            yield msgpack.packb(record)

    for records, complaint in (([begin], "broke off"), ([begin, ["failure", "node 1 is down"]], "node 1 is down")):
        with pytest.raises(DenseError, match=complaint):
            await archive.save(chunks(*records), tmp_path / "backup")
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]
    (tmp_path / "cluster.key").write_text("precious")
    with pytest.raises(InputError, match="exists and is not a backup"):
        await archive.save(chunks(begin, ["end"]), tmp_path / "cluster.key")
