"""A real keeper around a small stand-in for the node, with stand-ins for systemd's and cron's commands."""

import json
import os
import signal
import sys

import pytest

from dense.deploy.remote.service import Service
from dense.deploy.ssh import remote_source
from tests.nodes import wait_for

NODE = "import signal, time; signal.signal(15, lambda *_: exit(print('stopped'))); print('ready'); time.sleep(60)"
SYSTEMCTL = """\
echo "$2" >> ~/asked
exec > /dev/null 2>&1
if [ "$2" = restart ]; then eval "$(sed -n 's/%%/%/g; s/^ExecStart=//p' ~/.config/systemd/user/"$3")" & fi
"""
LOGINCTL = 'if [ "$2" = enable-linger ]; then echo Linger={allowed} > ~/linger; else cat ~/linger; fi'
CRONTAB = 'if [ "$1" = - ]; then cat > ~/table; elif ! cat ~/table; then echo "{complaint}" >&2; exit 1; fi'


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    for name in ("systemctl", "loginctl", "crontab"):
        stand_in(tmp_path, name, "exit 1")
    (folder := tmp_path / "100% odd" / "node").mkdir(parents=True)
    (folder / "keeper.py").write_text(remote_source("keeper"))
    settings = {"command": [sys.executable, "-u", "-c", NODE], "join": [], "env": {}, "digest": "first"}
    (folder / "service.json").write_text(json.dumps(settings))
    service = Service(folder)
    service.log = lambda: (folder / "node.log").read_text()
    yield service
    service.stop()


def stand_in(home, name, script):
    (home / name).write_text(f"#!/bin/sh\n{script}\n")
    (home / name).chmod(0o755)


@pytest.mark.parametrize(("allowed", "starter"), [("yes", "systemd"), ("no", "cron")])
def test_systemd_is_used_only_if_the_account_may_linger(service, tmp_path, allowed, starter):
    stand_in(tmp_path, "systemctl", SYSTEMCTL)
    stand_in(tmp_path, "loginctl", LOGINCTL.format(allowed=allowed))
    stand_in(tmp_path, "crontab", CRONTAB.format(complaint="no crontab for you"))
    service.start()
    wait_for(lambda: "ready" in service.log())
    assert (service.at_boot(), service.state()["digest"]) == (starter, "first")
    assert ("enable" in (tmp_path / "asked").read_text()) == (starter == "systemd")
    service.disable()
    assert service.log() == "ready\nstopped\n" and not service.running() and service.at_boot() is None


def test_a_crontab_that_cannot_be_read_is_not_replaced(service, tmp_path):
    stand_in(tmp_path, "crontab", CRONTAB.format(complaint="Input/output error"))
    service.start()
    assert service.running() and service.at_boot() is None and not (tmp_path / "table").exists()


def test_a_node_whose_keeper_was_killed_is_still_found_and_stopped(service):
    service.start()
    wait_for(lambda: "ready" in service.log())
    os.kill(keeper := service.state()["pid"], signal.SIGKILL)
    os.waitpid(keeper, 0)
    assert service.running()
    service.stop()
    assert not service.running()
