"""Emulated hosts: network namespaces around one bridge, each with an SSH server and a link that delays.

It needs root, and Debian's iproute2, openssh-server, python3, vde-switch and vde-wirefilter. This process moves into
the bridge's namespace, which has no way out, so the hosts get their libraries from it rather than from an index.
"""

import ctypes
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dense.core.defaults import HTTP_PORT
from dense.deploy.inventory import read_inventory
from dense.deploy.release import build_release
from planetlab.testbed import Testbed, open_testbed

_SUBNET = "10.77.0"
_SSH_PORT = 2222


@dataclass
class Network:
    bed: Testbed
    spaces: dict[str, str]  # each host's namespace, by address
    _shortcut: dict[str, object] = field(default_factory=dict)

    @property
    def key_file(self) -> Path:
        return self.bed.folder / "cluster.key"

    @property
    def urls(self) -> list[str]:
        return [f"https://{address}:{HTTP_PORT}" for address in self.spaces]

    def inventory(self, areas: Sequence[Sequence[float]] = (), **settings: Any) -> Path:
        hosts: list[dict[str, object]] = [{"host": address, "port": _SSH_PORT} for address in self.spaces]
        for host, area in zip(hosts, areas, strict=False):
            host["serves"] = list(area)
        path = self.bed.folder / "hosts.yaml"
        settings |= {"hosts": hosts, "key": str(self.key_file), "ssh_config": str(self.bed.ssh_config)}
        path.write_text(json.dumps(settings))
        self._shortcut = self._shortcut or self.bed.shortcut(build_release(read_inventory(path)))
        path.write_text(json.dumps(settings | self._shortcut))
        return path

    def deploy(self, **settings: Any) -> None:
        deploy(self.inventory(**settings))

    def inside(self, address: str) -> list[str]:
        """The start of a command that runs on a host."""
        return ["ip", "netns", "exec", self.spaces[address]]


def deploy(inventory: Path) -> None:
    """Also points this process at the cluster."""
    subprocess.run([sys.executable, "-m", "dense", "deploy", inventory], check=True)
    words = shlex.split(read_inventory(inventory).beside(".env").read_text())
    os.environ.update(word.split("=", 1) for word in words if word != "export")


@contextmanager
def emulated(delays_ms: Sequence[float]) -> Iterator[Network]:
    """A host's delay is one way, to the bridge: the round trip between two hosts is twice the sum of theirs."""
    if os.geteuid():
        sys.exit("Making network namespaces needs root.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        _enter(_make_space(stack, "hub"))
        _ip("link add hub type bridge", f"address add {_SUBNET}.254/24 dev hub", "link set hub up")
        network = Network(stack.enter_context(open_testbed()), {})
        for number, delay_ms in enumerate(delays_ms, 1):
            address, space = f"{_SUBNET}.{number}", _make_space(stack, f"host{number}")
            network.spaces[address] = space
            _ip(f"link add wire{number} type veth peer eth0 netns {space}", f"link set wire{number} up")
            _ip(f"address add {address}/24 dev eth0", "link set eth0 up", space=space)
            if delay_ms:
                _delay(stack, network.bed.folder, number, delay_ms)
            else:
                _ip(f"link set wire{number} master hub")
            network.bed.start_sshd(address, _SSH_PORT, inside=network.inside(address))
        yield network


def _make_space(stack: ExitStack, role: str) -> str:
    name = f"dense-{os.getpid()}-{role}"
    _ip(f"netns add {name}")
    stack.callback(_ip, f"netns delete {name}")
    _ip("link set lo up", space=name)
    return name


def _enter(space: str) -> None:
    """Threads and processes that are started from here on are in the namespace too."""
    with Path("/run/netns", space).open() as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"Cannot enter {space}")


def _delay(stack: ExitStack, folder: Path, number: int, delay_ms: float) -> None:
    """The link goes through two taps, with wirefilter between them, which needs no netem in the kernel."""
    near, far, side, plug = f"near{number}", f"far{number}", f"side{number}", folder / f"plug{number}"
    _ip(f"link add {side} type bridge", f"link set {side} up", f"link set wire{number} master {side}")
    for tap, bridge in ((near, side), (far, "hub")):
        _ip(f"tuntap add {tap} mode tap", f"link set {tap} master {bridge} up")
    _start(stack, "vde_switch", "--hub", "--tap", near, "--sock", str(plug))
    deadline = time.monotonic() + 10
    while not (plug / "ctl").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    _start(stack, "wirefilter", "-v", f"{plug}:tap://{far}", "-d", f"{delay_ms:g}")


def _start(stack: ExitStack, *command: str) -> None:
    """Both programs end when their input does."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.terminate)


def _ip(*commands: str, space: str | None = None) -> None:
    for command in commands:
        subprocess.run(["ip", *(["-n", space] if space else []), *command.split()], check=True)
