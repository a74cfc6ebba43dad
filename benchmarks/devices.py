"""The sampling loop's accuracy through real nodes, and the speed of the sources.

python -m benchmarks.devices [concert] [mqtt] [kafka] [gtfs]

The brokers are those of the tests. `gtfs` reads the .pb files in $DENSE_DATA/gtfs-realtime.
"""

import asyncio
import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import psutil

from benchmarks.measure import best_seconds, report
from dense.simulate import live
from dense.simulate.live import Evening
from tests.brokers.servers import Mosquitto, fed_by, mock_kafka
from tests.nodes import Cluster, graph, wait_for

PERIODS = 100
MESSAGES = 30_000


def concert(folder: Path) -> None:
    """Two applications on one stream: one asks a tenth of the members, and the other asks them all."""
    city, shares = Evening(), {"tenth": "10%", "everyone": "100%"}
    with Cluster(folder).start(3) as cluster:
        for name, share in shares.items():
            more = (
                f"sample: {{use: k-sampling, input: events, sensor: sound_db, k: {share}}}\n"
                "  noise: {use: weighted-aggregate, input: sample, field: sound_db, statistic: energy_mean}"
            )
            text = graph(name, min_points=30, period="1s", ttl="10s", clock="wall", top="grace: 200ms", more=more)
            cluster.submit(text.replace("use: gps-ingest", f"use: gps-ingest, stream: {live.APP}"))
        token = cluster.call("POST", "/v1/tokens", {"role": "gateway", "stream": live.APP})["token"]
        urls, started = [node.url for node in cluster.nodes], time.monotonic()
        driving = live.drive(city, lambda: city.time_us(time.monotonic() - started), urls, token, every_s=1)
        with suppress(TimeoutError):
            asyncio.run(asyncio.wait_for(driving, PERIODS + 3))
        tenth, everyone = (
            {row["period_end"]: row for row in cluster.call("GET", f"/v1/apps/{name}/estimates") if row["size"] > 550}
            for name in shares
        )
    pairs = [(tenth[end], whole) for end, whole in everyone.items() if end in tenth and whole["answered"] > 550]
    errors = np.array([abs(part["value"] - whole["value"]) for part, whole in pairs])
    held = np.mean([part["low"] <= whole["value"] <= part["high"] for part, whole in pairs])
    asked = [np.mean([row["answered"] for row in rows]) for rows in zip(*pairs, strict=True)]
    report(
        f"The concert, {asked[0]:.0f} readings against {asked[1]:.0f}, over {len(pairs)} periods",
        f"mean error {errors.mean():.2f} dB, worst {errors.max():.2f}, {np.sum(errors > 0.5)} over 0.5; "
        f"the 95% interval held it in {held:.0%}",
        "0.5 dB",
        bool(errors.max() <= 0.5),
    )


def _fix(number: int) -> dict[str, object]:
    return {"id": f"d{number % 5000}", "time": 1000 + number / 1000, "lat": 52.5 + number % 997 / 1e4, "lon": 13.4}


def _drain(work: str, cluster: Cluster, source: str, count: int, fill: Callable[[], object]) -> None:
    """Take the source away while `fill` makes a backlog. Then time the node, from its first fixes to its last."""

    def progress() -> tuple[int, float, float]:
        accepted = cluster.status()["streams"][0]["accepted"]
        return accepted, time.monotonic(), sum(psutil.Process(cluster.nodes[0].pid).cpu_times()[:2])

    cluster.submit(graph("phones"))
    time.sleep(4)
    before = progress()[0]
    fill()
    cluster.submit(source)
    first = wait_for(lambda: (now := progress())[0] > before and now)
    last = wait_for(lambda: (now := progress())[0] >= before + count and now)
    fixes, seconds, cpu_s = np.subtract(last, first)
    report(work, f"{fixes / seconds:,.0f} fixes/s; {fixes / cpu_s:,.0f} per CPU second of the node")


def mqtt(folder: Path) -> None:
    import paho.mqtt.publish

    logging.disable()  # paho warns of its own closed connection
    broker = Mosquitto(folder).start("max_queued_messages 0")

    def publish(numbers: range, retain: bool = False) -> None:
        messages = [(f"dense/phones/{_fix(n)['id']}/fixes", json.dumps(_fix(n)), 1, retain) for n in numbers]
        paho.mqtt.publish.multiple(messages, "127.0.0.1", broker.port)

    try:
        with Cluster(folder / "cluster").start(1) as cluster:
            source = fed_by(f"use: mqtt-source, url: '{broker.url}'")
            publish(range(1), retain=True)
            cluster.submit(source)
            wait_for(lambda: cluster.status()["streams"][0]["accepted"])
            _drain("MQTT, one fix per message at QoS 1", cluster, source, MESSAGES, lambda: publish(range(MESSAGES)))
    finally:
        broker.stop()


def kafka(folder: Path) -> None:
    import confluent_kafka

    def produce(bodies: Iterable[bytes | str]) -> None:
        for number, body in enumerate(bodies):
            producer.produce("fixes", body, key=str(number))
        producer.flush()

    places = np.linspace(52, 53, 1000).tobytes()
    columns = {"id": [f"d{number}" for number in range(1000)], "lat": places, "lon": places}
    batches = (msgpack.packb(columns | {"time": np.full(1000, 1000.0 + n).tobytes()}) for n in range(2000))
    singles = map(json.dumps, map(_fix, range(3 * MESSAGES)))
    with mock_kafka() as broker, Cluster(folder).start(1) as cluster:
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": broker.address, "compression.type": "lz4", "log_level": 0}
        )
        source = fed_by(f"use: kafka-source, brokers: '{broker.address}', topic: fixes")
        _drain("Kafka, one fix per record", cluster, source, 3 * MESSAGES, lambda: produce(singles))
        _drain("Kafka, 1,000 fixes per record, as columns", cluster, source, 2_000_000, lambda: produce(batches))


def gtfs(folder: Path) -> None:
    from dense.core.fixes import Drop
    from dense.core.units import SECOND_US
    from dense_components.gtfs_feed import Fleet

    paths = sorted(Path(os.environ["DENSE_DATA"], "gtfs-realtime").glob("*.pb")) if "DENSE_DATA" in os.environ else []
    if not paths:
        print("GTFS-realtime: skipped, since DENSE_DATA names no folder with gtfs-realtime/*.pb")
    for path in paths:
        poll = partial(Fleet("feed", 600 * SECOND_US).after, path.read_bytes(), time.time_ns() // 1000)
        items, _ = poll()
        dropped = sum(isinstance(item, Drop) for item in items)
        seconds = best_seconds(poll)
        report(path.name, f"{len(items) - dropped:,} fixes and {dropped} drops, read in {seconds * 1000:.1f} ms")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("concert", "mqtt", "kafka", "gtfs"):
        with tempfile.TemporaryDirectory() as scratch:
            {"concert": concert, "mqtt": mqtt, "kafka": kafka, "gtfs": gtfs}[name](Path(scratch))
