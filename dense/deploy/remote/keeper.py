"""Keeps one node running, and its log small. systemd, cron or a deploy starts the copy in the node's folder.

The keeper and its node both hold `keeper.lock`, so the lock is free only when both have ended.
"""

import fcntl
import json
import logging
import os
import signal
import subprocess
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import IO

LOG_BYTES = 10 << 20
_LONGEST_PAUSE_S = 30
_STEADY_S = 60  # after so long, a crash is followed by the shortest pause again


class Keeper:
    """Runs the node, logs its output, and restarts it with a growing pause whenever it ends."""

    def __init__(self, folder: Path, lock: IO[str]) -> None:
        self._folder, self._lock = folder, lock
        self._log = RotatingFileHandler(folder / "node.log", maxBytes=LOG_BYTES, backupCount=2, encoding="utf-8")
        self._node: subprocess.Popen[str] | None = None
        self._stopping = False

    def stop(self, *_: object) -> None:
        """Tell the node to stop, but only once, since a second signal would end it without handing over."""
        if not self._stopping and self._node:
            self._node.terminate()
        self._stopping = True

    def run(self) -> None:
        exits, pause_s = 0, 1
        while not self._stopping:
            started = time.monotonic()
            status = self._run_node(exits)
            if self._stopping:
                return
            exits, pause_s = exits + 1, 1 if time.monotonic() - started > _STEADY_S else pause_s
            self._write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} The node ended with status {status}. Restarting it.")
            self._save_state(exits, None)
            for _ in range(pause_s * 10):
                time.sleep(0 if self._stopping else 0.1)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _run_node(self, exits: int) -> int:
        service = json.loads((self._folder / "service.json").read_text())
        self._save_state(exits, service["digest"])
        with subprocess.Popen(
            [*service["command"], *(f"--join={address}" for address in service["join"])],
            env={**os.environ, **service["env"]},
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[self._lock.fileno()],
            errors="replace",
        ) as self._node:
            if self._stopping:
                self._node.terminate()
            for line in self._node.stdout or ():
                self._write(line.rstrip("\n"))
        return self._node.returncode

    def _save_state(self, exits: int, digest: str | None) -> None:
        with suppress(OSError):  # a full disk must not end the keeper
            (draft := self._folder / "keeper.new").write_text(json.dumps([os.getpid(), exits, digest]))
            draft.replace(self._folder / "keeper.json")

    def _write(self, line: str) -> None:
        self._log.emit(logging.makeLogRecord({"msg": line}))


def main() -> None:
    os.umask(0o077)
    with suppress(PermissionError):
        os.setsid()
    folder = Path(__file__).parent
    with (folder / "keeper.lock").open("a") as lock:
        signal.alarm(5)  # ends this keeper if another is running
        fcntl.flock(lock, fcntl.LOCK_EX)
        signal.alarm(0)
        keeper = Keeper(folder, lock)
        signal.signal(signal.SIGTERM, keeper.stop)
        keeper.run()


if __name__ == "__main__":
    main()
