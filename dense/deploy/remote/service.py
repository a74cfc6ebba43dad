"""Starting and stopping a node's keeper, and having it started at boot. None of it needs root."""

import fcntl
import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dense.deploy.remote.software import Failure, locked

STOP_WAIT_S = 60

_UNIT = """\
[Unit]
Description=DENSE node {name}
# Other machines may share this home folder.
ConditionHost={machine}

[Service]
ExecStart={command}
Restart=on-failure
KillMode=mixed
TimeoutStopSec={stop_wait_s}

[Install]
WantedBy=default.target
"""


class Service:
    """Controls one node's keeper, through systemd if it can, or else directly and with cron."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._command = [sys.executable, "-I", str(folder / "keeper.py")]
        self._name = f"dense-{folder.name}-{hashlib.sha256(bytes(folder)).hexdigest()[:6]}"
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self._unit = config / "systemd" / "user" / f"{self._name}.service"

    def state(self) -> dict[str, Any]:
        """Report if the keeper runs, its `pid`, the node's crashes (`exits`) and the `digest` of its settings."""
        pid, exits, digest = None, 0, None
        if running := self.running():
            with suppress(FileNotFoundError):
                pid, exits, digest = json.loads((self._folder / "keeper.json").read_text())
        return {"running": running, "pid": pid, "exits": exits, "digest": digest}

    def running(self) -> bool:
        try:
            with (self._folder / "keeper.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def at_boot(self) -> str | None:
        if self._unit.exists():
            return "systemd"
        return "cron" if any(line.endswith(self._name) for line in _crontab() or ()) else None

    def start(self) -> None:
        (self._folder / "keeper.json").unlink(missing_ok=True)
        if self._start_with_systemd():
            self._set_cron(None)
        else:
            self._remove_unit()
            self._set_cron(shlex.join(self._command).replace("%", r"\%"))
            nothing = subprocess.DEVNULL
            subprocess.Popen(self._command, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)
        if not _wait_for(lambda: self.state()["pid"], 30):
            raise Failure(f"The node's keeper did not start. To see why, run there: {shlex.join(self._command)}")

    def stop(self) -> None:
        """Stop the keeper and its node. If handing over takes too long, kill the keeper's process group."""
        _wait_for(lambda: self.state()["pid"] or not self.running(), 5)
        if pid := self.state()["pid"]:
            with suppress(ProcessLookupError):
                try:
                    os.kill(pid, signal.SIGTERM)
                except ProcessLookupError:
                    os.killpg(pid, signal.SIGTERM)
                if not _wait_for(lambda: not self.running(), STOP_WAIT_S):
                    os.killpg(pid, signal.SIGKILL)
        if not _wait_for(lambda: not self.running(), 10):
            raise Failure(f"The node did not stop: some process still holds {self._folder / 'keeper.lock'}.")

    def disable(self) -> None:
        self.stop()
        self._remove_unit()
        self._set_cron(None)

    def _start_with_systemd(self) -> bool:
        """Start a user unit if the account may linger, since otherwise it would end with the last login."""
        if _output("systemctl", "--user", "show-environment") is None:
            return False
        lingering = ("loginctl", "show-user", str(os.getuid()), "--property=Linger")
        if _output(*lingering) != "Linger=yes\n":
            _output("loginctl", "--no-ask-password", "enable-linger")
            if _output(*lingering) != "Linger=yes\n":
                return False
        words = [json.dumps(word, ensure_ascii=False).replace("%", "%%").replace("$", "$$") for word in self._command]
        machine = _output("cat", "/etc/machine-id") or os.uname().nodename
        self._unit.parent.mkdir(parents=True, exist_ok=True)
        self._unit.write_text(
            _UNIT.format(
                name=self._folder.name, machine=machine.strip(), command=" ".join(words), stop_wait_s=STOP_WAIT_S
            )
        )
        steps = (["daemon-reload"], ["enable", self._unit.name], ["restart", self._unit.name])
        return all(_output("systemctl", "--user", *step) is not None for step in steps)

    def _remove_unit(self) -> None:
        if self._unit.exists():
            _output("systemctl", "--user", "disable", "--now", self._unit.name)
            self._unit.unlink()
            _output("systemctl", "--user", "daemon-reload")

    def _set_cron(self, command: str | None) -> None:
        """Set or remove this node's line in the crontab, and leave every other line as it is."""
        with locked(self._folder.parent):
            if (lines := _crontab()) is None:
                return
            wanted = [line for line in lines if not line.endswith(self._name)]
            wanted += [f"@reboot {command} # {self._name}"] if command else []
            if sorted(wanted) != sorted(lines):
                _output("crontab", "-", given="".join(f"{line}\n" for line in wanted))


def _crontab() -> list[str] | None:
    """Read the crontab's lines. Returns None if it cannot be read, and so must not be written."""
    try:
        done = subprocess.run(
            ["crontab", "-l"], capture_output=True, errors="surrogateescape", env={**os.environ, "LC_ALL": "C"}
        )
    except OSError:
        return None
    return done.stdout.splitlines() if done.returncode == 0 or "no crontab" in done.stderr else None


def _output(*command: str, given: str = "") -> str | None:
    """Run a command and return its output, or None if it is absent or fails."""
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(command, input=given, capture_output=True, errors="surrogateescape", env=env, timeout=90)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def _wait_for(condition: Callable[[], object], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(met)
