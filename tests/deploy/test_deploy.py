"""`dense deploy` against real SSH servers. The tests share one cluster, which the last takes down.

The hosts get their libraries and compiled kernels from this process. With DENSE_SLOW=1 they download and compile,
and a package is built from its folder.
"""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import stat
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from dense.cli import app
from dense.client.credentials import connect
from dense.client.failover import Refused
from dense.core.errors import DenseError
from dense.deploy.inventory import read_inventory
from dense.deploy.local_cluster import free_ports
from dense.deploy.release import build_release
from dense_overlay import keys
from planetlab.testbed import open_testbed
from planetlab.upgrade import under_load, write_package
from tests.nodes import graph, wait_for

SLOW = bool(os.environ.get("DENSE_SLOW"))
pytestmark = [
    pytest.mark.skipif(
        not Path("/usr/sbin/sshd").exists(), reason="needs sshd. On Debian: apt-get install openssh-server"
    ),
    pytest.mark.timeout(3000 if SLOW else 600),
]

SECRET = "whsec_c2VjcmV0IHRoYXQgbXVzdCBub3Qgc2hvdw=="


class Hosts:
    def __init__(self, bed):
        self.bed, self.path, self.key_file = bed, bed.folder / "hosts.yaml", bed.folder / "cluster.key"
        self.root = bed.home / ".local/share/dense/deploy"
        ports = iter(free_ports(12))
        self.entries = [
            {"host": "127.0.0.1", "port": next(ports), "http": next(ports), "listen": next(ports)} for _ in range(4)
        ]
        self.closed = self.entries.pop()
        for entry in self.entries:
            bed.start_sshd("127.0.0.1", entry["port"])
        self.names = [f"127.0.0.1:{entry['port']}" for entry in self.entries]
        self.folders = [self.root / "nodes" / name.replace(":", "-") for name in self.names]
        self.urls = [f"http://127.0.0.1:{entry['http']}" for entry in self.entries]
        self.settings = {"hosts": self.entries, "key": "cluster.key", "ssh_config": "ssh_config"}
        self.settings |= {"secrets": ["HOOK_SECRET"], "packages": [write_package(bed.folder, "1.0").name]}
        if SLOW:
            self.settings["packages"].append(str(Path(__file__).parents[2] / "examples/package"))
        self.path.write_text(json.dumps(self.settings))
        if not SLOW:
            self.settings |= bed.shortcut(build_release(read_inventory(self.path)))

    def deploy(self, *words, fails=None, **settings):
        """What it printed. `fails` is part of the error that it must end with."""
        self.path.write_text(json.dumps(self.settings | settings))
        result = CliRunner().invoke(app, ["deploy", str(self.path), *map(str, words)], env={"HOOK_SECRET": SECRET})
        print(result.output)
        if result.exception and not (fails and isinstance(result.exception, DenseError)):
            raise result.exception
        assert not fails or fails in str(result.exception)
        return result.output

    def call(self, method, path, body=None, *, node=0, token=None):
        async def calling():
            async with connect(self.urls[node], self.key_file, token) as client:
                return await client.call(method, path, body)

        return asyncio.run(calling())

    def members(self, node=0):
        return {member["id"]: member["alive"] for member in self.call("GET", "/v1/status", node=node)["nodes"]}

    def keepers(self):
        return [json.loads((folder / "keeper.json").read_text())[0] for folder in self.folders]

    def files(self):
        """When each file last changed, but for those that running nodes write."""
        ours = [*self.root.glob("software/*"), *self.root.glob("nodes/*/*"), *self.bed.folder.glob("hosts.cluster.*")]
        paths = [path for path in (*ours, self.bed.home / "crontab") if path.name not in ("data", "node.log", "lock")]
        return {path: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(scope="module")
def hosts():
    with open_testbed() as bed:
        try:
            bed.python()
        except FileNotFoundError as error:
            pytest.skip(str(error))
        (bed.home / ".bashrc").write_text("printf 'Welcome to this host'\n")
        (bed.home / "crontab").write_text("0 3 * * * something else\n")
        hosts = Hosts(bed)
        assert hosts.deploy("--dry-run").count("Would install") == 3
        assert not hosts.root.exists() and not hosts.key_file.exists()
        closed = f"127.0.0.1:{hosts.closed['port']}"
        said = hosts.deploy(hosts=[hosts.closed, *hosts.entries], fails=f"1 of 4 hosts failed: {closed}")
        assert f"{closed}: Unreachable" in said
        yield hosts


def test_the_hosts_that_answer_become_one_cluster_with_the_users_component(hosts):
    assert list(hosts.members().values()) == [True] * 3
    (double,) = [one for one in hosts.call("GET", "/v1/components") if one["use"] == "double"]
    assert len(double["nodes"]) == 3
    assert hosts.deploy("--status").count("healthy") == 3
    assert all(f"{name}: " in hosts.deploy("--logs", "--lines", 1) for name in hosts.names)
    assert ",".join(hosts.urls) in (hosts.bed.folder / "hosts.cluster.env").read_text()
    assert (hosts.bed.home / "crontab").read_text().count("@reboot") == 3
    assert {process.username() for process in hosts.bed.processes()} == {hosts.bed.user}


def test_a_second_run_changes_nothing(hosts):
    before = hosts.files(), hosts.keepers()
    assert hosts.deploy().count("Nothing to change.") == 3
    assert (hosts.files(), hosts.keepers()) == before


def test_secrets_reach_the_nodes_but_no_command_line_or_log(hosts):
    processes, stored = hosts.bed.processes(), json.loads(hosts.key_file.read_text())
    assert sum(process.environ().get("HOOK_SECRET") == SECRET for process in processes) == 3
    shown = [hosts.deploy("--logs"), hosts.deploy("--status"), (hosts.bed.home / "crontab").read_text()]
    shown += [" ".join(process.cmdline()) for process in processes]
    assert not any(secret in "".join(shown) for secret in (SECRET, stored["salt"], *stored["link"], *stored["token"]))
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in hosts.root.glob("nodes/*/*"))


def test_a_host_whose_key_is_unknown_or_that_has_no_python_is_named(hosts):
    config = hosts.bed.folder / "forgetful_config"
    (hosts.bed.folder / "nobody_known").touch()
    config.write_text(hosts.bed.ssh_config.read_text().replace("known_hosts", "nobody_known"))
    assert hosts.deploy(ssh_config=config.name, fails="3 of 3").count("not among your known hosts") == 3
    said = hosts.deploy("--status", python="python2.9", fails="3 of 3")
    assert "python2.9: not found" in said.replace("command ", "")  # the user's shell words it


def test_an_alias_in_the_ssh_config_gives_the_address(hosts):
    config, entry = hosts.bed.folder / "alias_config", hosts.entries[0]
    config.write_text(f"{hosts.bed.ssh_config.read_text()}Host athens\n HostName 127.0.0.1\n Port {entry['port']}\n")
    said = hosts.deploy("--dry-run", ssh_config=config.name, hosts=[{"host": "athens", "http": entry["http"]}])
    assert f"athens: Would copy the key file; start the node at {hosts.urls[0]}." in said


@pytest.mark.thorough
def test_a_rolling_upgrade_under_load_loses_no_fix_and_no_period(hosts):
    hosts.settings["packages"][0] = write_package(hosts.bed.folder, "1.1").name
    before = hosts.keepers()
    done = asyncio.run(under_load(hosts.urls, hosts.key_file, hosts.deploy, per_second=300))
    assert done.acknowledged > 100 and done.periods > 3
    assert (done.lost, done.missing, done.partial) == (0, 0, 0)
    assert not set(before) & set(hosts.keepers())
    assert "doubling 1.1" in json.dumps(hosts.call("GET", "/v1/components"))
    assert not list(hosts.root.glob("software/doubling-1.0-*"))


def test_an_upgrade_stops_at_the_first_unhealthy_node_and_puts_it_back(hosts):
    before = hosts.keepers()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        broken = [hosts.entries[0] | {"listen": taken.getsockname()[1]}, *hosts.entries[1:]]
        said = hosts.deploy(hosts=broken, cpu=1, fails=f"1 of 3 hosts failed: {hosts.names[0]}")
    assert "Address already in use" in said and f"Left as they were: {', '.join(hosts.names[1:])}" in said
    assert hosts.keepers()[1:] == before[1:]
    assert hosts.deploy().count("Nothing to change.") == 3


def test_a_node_returns_after_a_crash(hosts):
    (node,) = psutil.Process(hosts.keepers()[2]).children()
    node.send_signal(signal.SIGKILL)
    wait_for(lambda: (hosts.folders[2] / "node.log").read_text().partition("status -9")[2].count("is ready"))
    assert len(hosts.members(node=2)) == 3


def test_keys_rotate_without_a_restart_and_an_old_key_file_is_refused(hosts):
    old_file, before = shutil.copy(hosts.key_file, hosts.bed.folder / "old.key"), hosts.keepers()
    token = hosts.call("POST", "/v1/tokens", {"role": "viewer"})["token"]
    keys.rotate(hosts.key_file)
    assert hosts.deploy().count("Will copy the key file.") == 3
    hosts.call("GET", "/v1/status", node=1, token=token)
    keys.finish_rotation(hosts.key_file)
    hosts.deploy()
    with pytest.raises(Refused):
        hosts.call("GET", "/v1/status", node=1, token=token)
    assert hosts.keepers() == before
    hosts.deploy(key=str(old_file), fails="have been rotated since")
    keys.load_or_create(hosts.bed.folder / "other.key")
    hosts.deploy(key="other.key", fails="another key file")
    hosts.deploy(key="absent.key", fails="there is no key file")


def test_no_second_cluster_is_founded_while_the_first_is_out_of_reach(hosts):
    hosts.deploy(hosts=[hosts.closed, hosts.entries[0] | {"folder": "empty"}], fails="the others may")
    assert not (hosts.bed.home / "empty").exists()


def test_a_downgrade_is_refused_before_anything_changes(hosts):
    service = hosts.folders[1] / "service.json"
    kept = service.read_text()
    service.write_text(re.sub(r'"dense_events-[^-]+-', '"dense_events-99.0-', kept))
    try:
        before = hosts.files(), hosts.keepers()
        hosts.deploy(fails=f"would downgrade {hosts.names[1]} from DENSE 99.0")
        assert (hosts.files(), hosts.keepers()) == before
    finally:
        service.write_text(kept)


@pytest.mark.thorough
def test_a_dead_host_whose_line_is_gone_is_removed_as_advised(hosts):
    rest, address = hosts.entries[:2], f"127.0.0.1:{hosts.entries[2]['listen']}"
    keeper = psutil.Process(hosts.keepers()[2])
    for process in (keeper, *keeper.children()):
        process.kill()
    wait_for(lambda: not all(hosts.members().values()))
    assert f"To retire it, use --remove {address}" in hosts.deploy(hosts=rest)
    assert "Would retire" in hosts.deploy("--remove", f"127.0.0.1:{hosts.closed['port']}", "--dry-run", hosts=rest)
    hosts.deploy("--remove", f"127.0.0.2:{hosts.closed['port']}", hosts=rest, fails=f"for the one at {address}")
    assert "Retired node" in hosts.deploy("--remove", address, hosts=rest)
    assert list(hosts.members().values()) == [True] * 2
    shutil.rmtree(hosts.folders[2] / "data")
    hosts.deploy()
    assert list(hosts.members().values()) == [True] * 3


@pytest.mark.thorough
def test_remove_add_teardown_and_restore(hosts):
    hosts.call("POST", "/v1/apps", {"graph": graph("kept")})
    assert "Would retire" in hosts.deploy("--remove", hosts.names[2], "--dry-run")
    assert len(hosts.members()) == 3
    assert "is not in the inventory" in hosts.deploy(hosts=hosts.entries[:2])
    hosts.deploy("--remove", hosts.names[2], hosts=hosts.entries[:2])
    assert list(hosts.members().values()) == [True] * 2
    assert len(list(hosts.folders[2].glob("data-until-*/flows.sqlite"))) == 1
    assert hosts.deploy().count("Nothing to change.") == 2
    assert list(hosts.members().values()) == [True] * 3

    backup = hosts.bed.folder / "cluster.backup"
    taken = CliRunner().invoke(app, ["backup", str(backup), "--node", hosts.urls[1], "--key", str(hosts.key_file)])
    assert taken.exit_code == 0, taken.exception
    processes = hosts.bed.processes()
    hosts.deploy("--teardown", hosts=hosts.entries[1:])
    assert (hosts.folders[1] / "data/flows.sqlite").exists() and not (hosts.folders[1] / "cluster.key").exists()
    hosts.deploy("--restore", backup, fails="holds a cluster's data")
    hosts.deploy("--teardown", "--purge")
    assert not psutil.wait_procs(processes, timeout=10)[1]
    assert {path.name for path in hosts.root.glob("*/*")} == {"lock"}
    assert (hosts.bed.home / "crontab").read_text() == "0 3 * * * something else\n"

    hosts.deploy("--restore", backup, hosts=hosts.entries[:1])
    assert "kept" in json.dumps(hosts.call("GET", "/v1/apps"))
    assert len(hosts.members()) == 1
