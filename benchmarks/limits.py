"""Every limit that the manual states for a node, tried just under and just over, under a cap of 2.5 GB.

python -m benchmarks.limits [api graphs readings sockets devices backlog scaled commits waits]

The figures here are the manual's, not the code's, so that a difference shows. The cap is on watched resident memory.
"""

import asyncio
import base64
import gzip
import json
import logging
import os
import resource
import struct
import sys
import tempfile
import time
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np

from benchmarks.fleet import Fleet
from benchmarks.limit_bench import Bench, bench, capped, describe, failures, try_limit
from dense.core.fixes import Fixes
from dense.ingest import wire
from dense_overlay import keys
from dense_overlay.errors import OverlayError
from dense_overlay.real import build_peer
from tests.nodes import graph

MB = 1 << 20
T = 1_700_000_040  # the start of a minute
FIXES, FIX = "/v1/fixes/s", {"lat": 1, "lon": 2, "time": T}
SAMPLER = "sample: {use: k-sampling, input: events, sensor: db, k: 40}"
UPGRADE = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: "
    + "A" * 22
    + "==\r\n"
)


def padded(message: object, size: int) -> bytes:
    return json.dumps(message).encode().ljust(size)


def frame(payload: bytes) -> bytes:
    """A long text message of a WebSocket, with a mask of zeros."""
    return struct.pack(">BBQI", 0x81, 0xFF, len(payload), 0) + payload


async def first_line(reader: asyncio.StreamReader, wait_s: float = 20) -> str:
    with suppress(TimeoutError):
        return (await asyncio.wait_for(reader.readline(), wait_s)).decode().partition(" ")[2].strip() or "cut off"
    return "waits"


async def stall(node: Bench, token: str, size: int, wait_s: float = 0.05) -> str:
    """Send all of a body but its last byte."""
    return await first_line(
        await node.begin(f"POST {FIXES}", token, f"Content-Length: {size}\r\n", bytes(size - 1)), wait_s
    )


async def crowding(
    node: Bench, name: str, hold: Callable[[], Awaitable[str]], count: int, refusal: str = "429"
) -> None:
    """Hold so many of something, and try one more. Another token and the operator must still get through."""

    async def fill() -> str:
        answers = {await hold() for _ in range(count)}
        for token in (await node.token("gateway", stream="s"), node.operator):
            assert await node.post(FIXES, padded(FIX | {"id": "a"}, 8 * MB), token) == "200"
        return ", ".join(sorted(answers))

    await node.limit(name, fill, hold, refusal)
    node.hang_up()


async def post_packed(node: Bench, stream: str, fixes: Fixes, ids: list[str] | None, token: str = "") -> str:
    return await node.post(f"/v1/fixes/{stream}", wire.pack_batch(fixes, ids), token, Content_Type=wire.MSGPACK)


async def burst(node: Bench, token: str, count: int, fixes: object = FIX) -> str:
    """Send messages in one write on a socket, and return the worst answer."""
    reader, answers = await open_socket(node, token), []
    await reader.readuntil(b"\r\n\r\n")
    await node.add(frame(json.dumps({"fixes": fixes}).encode()) * count)
    for _ in range(count):
        _, size = await reader.readexactly(2)
        size = size if size < 126 else int.from_bytes(await reader.readexactly(2))
        answers.append(json.loads(await reader.readexactly(size)))
    node.hang_up()
    return max(describe(answer["status"], answer) for answer in answers)


async def api() -> None:
    async with bench() as node:
        await node.submit("s")
        gateway, device = await node.token("gateway", stream="s"), await node.token("device", stream="s", id="a")
        send, named = partial(node.post, FIXES, token=gateway), FIX | {"id": "a"}
        point = {"geometry": {"coordinates": [2, 1]}, "properties": {"timestamp": "2023-11-14T22:14:00Z"}}

        def overland(body: object) -> Awaitable[str]:
            return node.post("/v1/overland/s?id=a", body, gateway)

        async def points(count: int) -> str:
            answer = await overland({"locations": [point] * count})
            return f"{answer} {(await node.call('GET', '/v1/status'))[1]['streams'][0]['dropped'] or ''}"

        def zipped(size: int) -> Awaitable[str]:
            return send(gzip.compress(padded(named, size), 1), Content_Encoding="gzip")

        def values(count: int) -> Awaitable[str]:
            return send(b"[" + b"0.5," * count + b"0.5]")

        await node.sides("A body, 16 MB", lambda n: send(padded(named, n)), 16 * MB, "413")
        await node.sides("The same, compressed", zipped, 16 * MB, "413")
        await node.sides("A device's body, 2 MB", lambda n: send(padded(FIX, n), token=device), 2 * MB, "413")
        await node.sides("An app's body, 2 MB", lambda n: overland(padded({"locations": [point]}, n)), 2 * MB, "413")
        await node.sides("300,000 lists", lambda n: send([[]] * (n - 1)), 300_000, "A body may hold")
        await node.sides("3 million values", values, 3_000_000, "A body may hold")
        await node.sides("1,000 fields", lambda n: send(dict.fromkeys(map(str, range(n)), 1)), 1000, "1,000 fields")
        await node.sides("A batch, 250,000", lambda n: send([named] * n), 250_000, "400")
        await node.sides("An app's batch, 2,000", points, 2000, "malformed")
        await node.sides("An id, 256", lambda n: send(FIX | {"id": "x" * n}), 256, "400")
        ahead = lambda seconds: send(named | {"time": time.time() + seconds})  # noqa: E731
        await node.limit("A clock, 5 minutes ahead", lambda: ahead(299), lambda: ahead(301), "future")

        async def in_one_second(count: int) -> str:
            await asyncio.sleep(1 - time.monotonic() % 1)  # the node's second begins
            request = f"GET /v1/token?token={device} HTTP/1.1\r\nHost: node\r\n\r\n".encode()
            reader, writer = await asyncio.open_connection("127.0.0.1", node.node.http_port)
            writer.write(request * count)
            answers = {(await reader.readuntil(b"}")).split()[1].decode() for _ in range(count)}
            writer.close()
            return max(answers)

        await node.sides("A device's 1,000 requests a second", in_one_second, 1000, "429")
        await asyncio.sleep(1)
        await crowding(node, "A gateway's stalled bodies, 48 MB", partial(stall, node, gateway, 16 * MB, 0.3), 3)
        await crowding(node, "A device's stalled bodies, 4 MB", partial(stall, node, device, 2 * MB), 2)
        await crowding(node, "A device's 128 unanswered requests", partial(stall, node, device, 2, 0.02), 128)

        async def all_at_once(count: int) -> str:
            body = json.dumps([named] * 250_000).encode()
            tokens = [gateway, node.operator, await node.token("gateway", stream="s")]
            return max(await asyncio.gather(*(send(body, token=token) for token in tokens for _ in range(count))))

        await node.limit("Largest batches from three tokens", partial(all_at_once, 1), partial(all_at_once, 8), "429")


async def graphs() -> None:
    async with bench() as node:

        def submit(text: str, **files: bytes) -> Awaitable[str]:
            encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
            return node.post("/v1/apps", {"graph": text, "files": encoded})

        def components(count: int) -> Awaitable[str]:
            return submit(
                graph("s", more="\n  ".join(f"f{n}: {{use: filter, input: events}}" for n in range(count - 3)))
            )

        def attached(size: int) -> Awaitable[str]:
            zone = {"type": "Polygon", "coordinates": [[[0, 0], [0, 1], [1, 1], [0, 0]]]}
            zones = {
                "type": "FeatureCollection",
                "features": [{"type": "Feature", "geometry": zone, "properties": {"name": "z"}}],
            }
            return submit(graph("s").replace("input: clusters", "input: clusters, zones: z"), z=padded(zones, size))

        async def summary(size: int) -> str:
            name = f"h{size}"
            await submit(graph(name).replace("dynamic-clustering", f"hoarder, size: {size}"))
            await node.post(f"/v1/fixes/{name}", [FIX | {"id": n} for n in range(9)])
            await node.post(f"/v1/complete/{name}", until := {"until_us": (T + 60) * 10**6})
            for _ in range(6):
                status, answer = await node.call("POST", f"/v1/published/{name}", until)
                if answer["published"] or answer["error"]:
                    break
            await node.call("DELETE", f"/v1/apps/{name}")
            return describe(status, answer)

        async def applications() -> str:
            running = sum(app["running"] for app in (await node.call("GET", "/v1/apps"))[1])
            return max([await submit(graph(f"a{number}")) for number in range(256 - running)])

        await node.sides("64 components", components, 64, "400")
        await node.sides("A graph, 256 KB", lambda n: submit(graph("s").ljust(n, "#")), 256 << 10, "400")
        await node.sides(
            "16 levels", lambda n: submit(graph("s", top=f"x: {'[' * (n - 1)}1{']' * (n - 1)}")), 16, "levels"
        )
        await node.sides("A graph's files, 16 MB", attached, 16 * MB, "400")
        await node.sides("A name, 64", lambda n: submit(graph("x" * n)), 64, "400")
        await node.sides("keep_size, 10 GB", lambda n: submit(graph("s", top=f"keep_size: {n}")), 10**10, "400")
        await node.sides("A clusterer's summary, 16 MB", summary, 16 * MB, "at most 16 MB")
        await node.limit("256 applications", applications, lambda: submit(graph("one-more")), "400")


async def requests_of(node: Bench) -> list[dict[str, Any]]:
    """Start a live crowd, and return the requests that it is sent."""
    await node.submit("s", clock="wall", period="4s", top="grace: 0s", more=SAMPLER)
    async with node.session.ws_connect(f"{node.node.url}/v1/socket/s?token={node.operator}") as socket:
        await socket.send_json({"fixes": [{"id": n, "lat": 1 + n * 1e-6, "lon": 2} for n in range(40)]})
        while not (requests := (await socket.receive_json(timeout=20)).get("requests")):
            pass
    return [{"request": request["request"], "id": request["id"]} for request in requests]


def binary(size: int) -> dict[str, str]:
    return {"base64": base64.b64encode(bytes(size)).decode()}


async def readings() -> None:
    async with bench() as node:
        asked, send = await requests_of(node), partial(node.post, "/v1/readings/s")

        def answer(value: object) -> Awaitable[str]:
            return send(asked.pop() | {"value": value})

        await node.sides("64 fields", lambda n: answer(dict.fromkeys(map(str, range(n)), 1)), 64, "400")
        await node.limit("A reading, 1 MB", lambda: answer(binary(MB)), lambda: answer(binary(MB + 128)), "400")
        await node.sides("10,000 readings", lambda n: send([asked[0] | {"value": 1}] * n), 10_000, "400")


async def open_socket(node: Bench, token: str) -> asyncio.StreamReader:
    return await node.begin("GET /v1/socket/s", token, UPGRADE)


async def sockets() -> None:
    async with bench() as node:
        await node.submit("s")
        gateway, device = await node.token("gateway", stream="s"), await node.token("device", stream="s", id="a")
        viewer, named = await node.token("viewer"), {"fixes": FIX | {"id": "a"}}

        async def message(token: str, size: int) -> str:
            with suppress(ConnectionError):
                async with node.session.ws_connect(f"{node.node.url}/v1/socket/s?token={token}") as socket:
                    await socket.send_str(padded(named, size).decode())
                    if (answer := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
                        return describe(answer.json()["status"], answer.json())
            return "cut off"

        async def handshake(token: str) -> str:
            return await first_line(await open_socket(node, token))

        async def unfinished() -> str:
            await handshake(gateway)
            return "waits" if await node.add(frame(bytes(16 * MB - 64))[:-1]) else "cut off"

        async def idle_after_a_message(count: int) -> str:
            for _ in range(count):
                reader = await open_socket(node, gateway)
                await reader.readuntil(b"\r\n\r\n")
                await node.add(frame(padded(named, 14 * MB)))
                await reader.readuntil(b"}")
            return f"200 on {count} sockets"

        async def never_reading(count: int) -> str:
            """Each answer is of 4 MB."""
            unasked = frame(padded({"readings": [{"request": "r" * 200, "id": "a", "value": 1}] * 10_000}, 14 * MB))
            await handshake(gateway)
            still_open = all([await node.add(unasked) for _ in range(count)])
            await asyncio.sleep(0.5)
            still_open = still_open and await node.add(b"")
            node.hang_up()
            return "open" if still_open else "cut off"

        async def pushed_to(count: int) -> str:
            answer = await burst(node, gateway, 1, {"id": list(range(count)), "lat": [1] * count, "lon": [2] * count})
            return f"{answer} for {count:,}"

        await node.sides("A message, 16 MB", partial(message, gateway), 16 * MB, "cut off")
        await node.sides("A device's message, 2 MB", partial(message, device), 2 * MB, "cut off")
        await crowding(node, "Unfinished messages, 48 MB", unfinished, 3, "cut off")
        await node.limit("Unread answers, 32 MB", partial(never_reading, 7), partial(never_reading, 16), "cut off")
        await node.sides("Idle after 14 MB each (no refusal)", idle_after_a_message, 20, "")
        node.hang_up()
        await node.sides("Pushes for 200,000 (no refusal)", pushed_to, 200_000, "")
        await node.sides("16 unanswered messages (no refusal)", partial(burst, node, device), 16, "")
        await crowding(node, "A device's 16 sockets", partial(handshake, device), 16)
        await crowding(node, "A gateway's 10,000 sockets", partial(handshake, gateway), 10_000)

        async def feed() -> str:
            return await first_line(await node.begin("GET /v1/apps/s/feed", viewer))

        await crowding(node, "A token's 400 feeds", feed, 400)


async def devices() -> None:
    async with bench() as node:
        await node.submit("s", eps="50m", min_points=30, period="10s", ttl="30m", clock="wall", more=SAMPLER)
        first, second = await node.token("gateway", stream="s"), await node.token("gateway", stream="s")
        city = Fleet(2_700_000, 0).report(0)

        async def report(token: str, start: int, stop: int) -> str:
            answers = []
            for at in range(start, stop, 250_000):
                some = city.take(slice(at, min(at + 250_000, stop)))
                now_us = np.full(len(some), time.time_ns() // 1000)
                fixes = Fixes.of(device=np.arange(len(some)), time_us=now_us, lat=some.lat, lon=some.lon)
                answers.append(await post_packed(node, "s", fixes, list(map(str, some.device.tolist())), token))
            return max(answers)

        async def present(token: str, start: int, stop: int, online: int) -> str:
            """Report devices, and wait for a period that has them all and began after that."""
            answer, sent_at = await report(token, start, stop), time.time()
            for _ in range(240):
                for stream in (await node.call("GET", "/v1/status"))[1]["streams"]:
                    end = np.datetime64((stream["last_period_end"] or "1970").rstrip("Z"), "s").astype(int)
                    if stream["online"] == online and end > sent_at:
                        return f"{answer}, {online:,} online"
                await asyncio.sleep(0.5)
            raise TimeoutError(f"{online:,} devices never came online")

        refusal, one_more = "too_many_devices", partial(report, first, 2_699_999, 2_700_000)
        await node.limit(
            "A token's 2 million devices", partial(present, first, 0, 2_000_000, 2_000_000), one_more, refusal
        )
        filling = partial(present, second, 2_000_000, 2_666_666, 2_666_666)
        await node.limit("A second token's 666,666", filling, partial(report, second, 2_666_666, 2_666_667), refusal)
        await node.submit("r")
        body = json.dumps([FIX | {"id": "a"}] * 250_000).encode()

        async def flooded(count: int) -> str:
            tokens = [node.operator, await node.token("gateway", stream="r"), await node.token("gateway", stream="r")]
            return max(await asyncio.gather(*(node.post("/v1/fixes/r", body, token) for token in tokens * count)))

        await node.limit("The same, with the largest batches", partial(flooded, 1), partial(flooded, 8), "429")
        await node.call("DELETE", "/v1/apps/r")
        node.node.kill()
        await asyncio.to_thread(node.node.start().wait_ready)
        await node.limit(
            "Known ones, after SIGKILL", partial(present, first, 0, 2_000_000, 2_666_666), one_more, refusal
        )


async def backlog() -> None:
    async with bench() as node:
        ids, rows = list(map(str, range(2500))), np.arange(250_000)

        async def send(stream: str, batches: range, step_us: int) -> str:
            """Each batch has 100 fixes of each device, `step_us` apart."""
            answers = []
            for batch in batches:
                time_us = T * 10**6 + (100 * batch + rows // 2500) * step_us
                fixes = Fixes.of(device=rows % 2500, time_us=time_us, lat=1 + rows % 2500 * 1e-4, lon=rows * 0 + 2)
                answers.append(await post_packed(node, stream, fixes, ids))
            return max(answers)

        async def filtered() -> str:
            """All in one period, which then closes, and again."""
            await send("f", range(16), 1000)
            await node.publish("f", T + 60)
            await asyncio.sleep(2)  # for the period's batches to be deleted
            return await send("f", range(600, 616), 1000)

        async def in_one_long_period(batches: range) -> str:
            answer = await send("long", batches, 1000)
            size = (node.node.folder / "flows.sqlite").stat().st_size
            return f"{answer}, in a file of {size / 1e6:,.0f} MB"

        await node.submit("long", period="1d")
        halves = [partial(in_one_long_period, batches) for batches in (range(120), range(120, 130))]
        await node.limit("30 million in one period (no refusal)", halves[0], halves[1], "")
        text = graph("f", more="keep: {use: keep-all, input: gps}").replace("input: gps, eps", "input: keep, eps")
        assert await node.post("/v1/apps", {"graph": text}) == "200"
        await node.limit("4 million before a filter", filtered, partial(send, "f", range(616, 617), 1000), "429")
        await node.submit("r")
        await node.submit("s")
        waiting = partial(send, "r", step_us=60 * 10**6)
        await node.limit(
            "30 million waiting fixes", partial(waiting, range(120)), partial(waiting, range(120, 121)), "429"
        )

        async def backup() -> str:
            return await first_line(await node.begin("GET /v1/backup", node.operator))

        await crowding(node, "A token's 2 backups", backup, 2)


SCALING = """
from dense.ingest import limits
from dense.node.intake import singles, writer
from dense.node.readings import devices
limits.CALLS["gateway"] = limits.Bound(300, 200)
limits.SOCKETS["device"] = limits.Bound(200, 16)
writer.MAX_STORING, singles.MAX_SINGLES, devices._MAX_HELD_BYTES = 3000, 5, 4 << 20
"""


async def scaled() -> None:
    """Limits that need more open files than a process gets, or a disk or a transform that is slower than the sender."""
    async with bench(SCALING) as node:
        asked = await requests_of(node)

        def large(count: int) -> Awaitable[str]:
            return node.post("/v1/readings/s", [asked.pop() | {"value": binary(MB - 2)} for _ in range(count)])

        await node.sides("Readings on their way, 1/16", large, 5, "faster")
        await node.call("DELETE", "/v1/apps/s")
        await node.post("/v1/apps", {"graph": graph("r").replace("gps-ingest,", "gps-ingest, stream: s,")})
        gateway, tokens = await node.token("gateway", stream="s"), []
        for number in range(200):
            tokens.append((await node.call("POST", "/v1/tokens", {"role": "device", "stream": "s", "id": number}))[1])

        async def device_socket() -> str:
            return await first_line(await open_socket(node, tokens.pop()["token"]))

        batch = {"id": ["a"] * 500, "lat": [1] * 500, "lon": [2] * 500}
        await node.sides("Fixes on their way to disk, 1/1,000", lambda n: burst(node, gateway, n, batch), 4, "429")
        await node.sides("Single ones, 1/10,000", lambda n: burst(node, gateway, n, FIX | {"id": "a"}), 5, "429")
        await crowding(node, "A gateway's unanswered requests, 1/100", partial(stall, node, gateway, 2, 0.02), 200)
        await crowding(node, "All devices' sockets, 1/100", device_socket, 199)


async def commits() -> None:
    """No route makes a commit or a call this large, so two peers in this process are asked directly."""
    with tempfile.TemporaryDirectory() as name, capped(os.getpid):
        keys.load_or_create(key_file := Path(name) / "key")
        first = build_peer(Path(name) / "first", listen="127.0.0.1:0", key_file=key_file)
        second = build_peer(Path(name) / "second", listen="127.0.0.1:0", join=[first.address], key_file=key_file)

        async def ignore(sender: str, body: bytes) -> bytes:
            return b""

        async def outcome(attempt: Callable[[int], Awaitable[object]], size: int) -> str:
            try:
                await attempt(size)
            except (OverlayError, ValueError) as error:
                return f"refused: {error}"
            return "done"

        first.handle("ignore", ignore)
        for peer in (first, second):
            await peer.start()
            await peer.joined()
        attempts: list[tuple[str, Callable[[int], Awaitable[object]], int, int]] = [
            ("A key, 4,096", lambda n: second.commit({"k" * n: b""}), 4096, 4097),
            ("A commit, 64 MB", lambda n: second.commit({"k": bytes(n)}), 64 * MB - 1024, 64 * MB + 1),
            ("A call, 1 GB", lambda n: second.call(first.id, "ignore", bytes(n), timeout=120), 1 << 30, (1 << 30) + 1),
        ]
        for limit, attempt, under, over in attempts:
            await try_limit(
                os.getpid(), limit, partial(outcome, attempt, under), partial(outcome, attempt, over), "refused"
            )
        for peer in (second, first):
            await peer.stop()


async def waits() -> None:
    """Limits of time, which are waited out in full."""
    async with bench() as node:
        await node.submit("s")
        body, readers = padded(FIX | {"id": "a"}, 100), []
        for _ in range(2):
            readers.append(await node.begin(f"POST {FIXES}", node.operator, "Content-Length: 100\r\n", body[:-1]))
        began = time.monotonic()

        async def unread_for(seconds: float) -> str:
            url = f"{node.node.url}/v1/socket/s?token={node.operator}"
            unasked = {"readings": [{"request": "r" * 200, "id": "a", "value": 1}] * 10_000}
            async with node.session.ws_connect(url, max_msg_size=0) as socket:
                for _ in range(6):
                    await socket.send_json(unasked)
                await asyncio.sleep(seconds)
                kinds = [(await socket.receive(10)).type for _ in range(6)]
            return "read" if set(kinds) == {aiohttp.WSMsgType.TEXT} else "cut off"

        async def finish_at(seconds: float) -> str:
            await asyncio.sleep(began + seconds - time.monotonic())
            await node.add(body[-1:])
            return await first_line(readers[1])

        await node.limit("An unread answer, 30 to 60 s", partial(unread_for, 28), partial(unread_for, 64), "cut off")
        await node.limit("A body's 120 s", partial(finish_at, 118), partial(first_line, readers[0]), "408")


PARTS = {part.__name__: part for part in (api, graphs, readings, sockets, devices, backlog, scaled, commits, waits)}


async def main(names: list[str]) -> None:
    print("Limit | Just under | Just over | Time to refuse | Peak memory")
    waiting = asyncio.create_task(waits()) if "waits" in names else None  # it idles, so the others run meanwhile
    for name in names:
        if name != "waits":
            await PARTS[name]()
    if waiting:
        await waiting


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no part named {min(unknown)}. The parts are: {' '.join(PARTS)}")
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of each write to a socket that was cut off
    warnings.simplefilter("ignore", ResourceWarning)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(main(sys.argv[1:] or list(PARTS)))
    sys.exit(f"These did not hold: {'; '.join(failures)}" if failures else 0)
