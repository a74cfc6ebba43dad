"""Brokers of the tests' own, on free loopback ports, and what tests of sources share."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from dense.deploy.local_cluster import free_ports
from tests.nodes import graph, wait_for
from tests.web.served import eventually

_MOCK_KAFKA = """
import sys, confluent_kafka
owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
for topic in ("fixes", "notices"):
    (broker,) = owner.list_topics(topic, timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
"""


class Mosquitto:
    """It keeps its port and sessions through restarts. `acl` is the content of its access file."""

    def __init__(self, folder):
        self.folder, (self.port,), self.process = folder, free_ports(1), None
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if self.program is None:
            pytest.skip("needs Mosquitto. On Debian: apt-get install mosquitto")

    def start(self, *lines, acl=None):
        lines = [f"listener {self.port} 127.0.0.1", f"user {pwd.getpwuid(os.getuid()).pw_name}", *lines]
        lines += ["persistence true", f"persistence_location {self.folder}/"]
        if not any(line.startswith("password_file") for line in lines):
            lines.append("allow_anonymous true")
        if acl is not None:
            (self.folder / "acl").write_text(acl)
            lines.append(f"acl_file {self.folder}/acl")
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self.process = subprocess.Popen([self.program, "-c", self.folder / "mosquitto.conf"], stderr=subprocess.DEVNULL)
        wait_for(self._listens)
        return self

    def stop(self):
        if self.process is not None:
            self.process.terminate()
            self.process.wait()

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def mosquitto(tmp_path):
    """Not yet started."""
    broker = Mosquitto(tmp_path)
    yield broker
    broker.stop()


@contextmanager
def mock_kafka():
    """librdkafka's mock broker, in a process that a test may freeze. Its `address` is HOST:PORT."""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", _MOCK_KAFKA], stdin=pipe, stdout=pipe, text=True) as process:
        try:
            process.address = process.stdout.readline().strip()
            assert process.address.startswith("127.0.0.1:")
            yield process
        finally:
            process.kill()


@pytest.fixture
def kafka():
    with mock_kafka() as broker:
        yield broker


def fed_by(source, **options):
    """The application `phones`, with a source in place of gps-ingest."""
    return graph("phones", **options).replace("use: gps-ingest", source)


async def submit(served, source, **options):
    await served.call("POST", "/v1/apps", {"graph": fed_by(source, **options)})


async def received(served, count):
    """The stream's status, once it has received so many rows."""

    async def enough():
        return (stream := await served.stream())["received"] >= count and stream

    return await eventually(enough, 60)


async def failure(served, component="gps"):
    """The error that the status shows for a component, once it shows one."""

    async def shown():
        return (await served.call("GET", "/v1/status"))["apps"][0]["components"][component]["error"]

    return await eventually(shown, 60)
