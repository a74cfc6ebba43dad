"""Installing a release on the host."""

import base64
import fcntl
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_READY = ".ready"  # in an environment, it names the interpreter
_WARM_UP = "from dense.deploy.trial import try_release; try_release()"


class Failure(Exception):
    """A request failed on the host. The message is shown to the user."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write_atomically(path: Path, text: str) -> None:
    with (draft := path.with_name(f"{path.name}.new")).open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def run(doing: str, command: Sequence[str | Path], env: Mapping[str, str]) -> str:
    """Run a command and return its output. It has low priority, since a node may be at work on this host."""
    done = subprocess.run(
        command,
        env={**os.environ, **env},
        cwd="/",
        input="",
        capture_output=True,
        text=True,
        errors="replace",
        preexec_fn=lambda: os.nice(5),
    )
    if done.returncode:
        output = "\n".join((done.stderr or done.stdout).strip().splitlines()[-12:])
        raise Failure(f"{doing} failed with status {done.returncode}:\n{output}")
    return done.stdout


class Software:
    """A release's place on this host. `release` has the names of its `packages`, and their `requirements`."""

    def __init__(self, folder: Path, release: Mapping[str, Any]) -> None:
        self.folder, self.requirements = folder / "software", release["requirements"]
        self.packages = [self.folder / name for name in release["packages"]]
        self.environment = self.folder / f"environment-{_digest(sys.executable, sys.version, self.requirements)}"
        self._tried = self.packages[0] / f".tried-{_digest(platform.node(), self.names)}"

    @property
    def names(self) -> list[str]:
        return [part.name for part in (self.environment, *self.packages)]

    @property
    def missing(self) -> list[str]:
        return [name for name in self.names if not (self.folder / name / _READY).exists()]

    @property
    def ready(self) -> bool:
        return not self.missing and self._tried.exists()

    @property
    def python(self) -> str:
        return (self.environment / _READY).read_text()

    @property
    def env(self) -> dict[str, str]:
        return {"PYTHONPATH": os.pathsep.join(map(str, self.packages)), "PYTHONNOUSERSITE": "1"}

    def install(self, wheels: Mapping[str, Sequence[str]], env: Mapping[str, str]) -> None:
        """Install what is missing, and compile. `wheels` has a file name and base64 for pip and each package."""
        env = {**env, "PYTHONNOUSERSITE": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
        with locked(self.folder), tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            env["TMPDIR"] = scratch  # /tmp may be too small
            paths = {name: Path(scratch, file) for name, (file, _) in wheels.items()}
            for name, (_, contents) in wheels.items():
                paths[name].write_bytes(base64.b64decode(contents))
            for name in self.missing:
                part, pip = self.folder / name, [str(paths["pip"] / "pip"), "install", "--quiet", "--no-compile"]
                shutil.rmtree(part, ignore_errors=True)
                if part == self.environment:
                    python = self._make_environment(pip, env)
                else:
                    python = self.python
                    run(f"Installing {name}", [python, *pip, "--no-deps", "--target", part, paths[name]], env)
                os.sync()
                write_atomically(part / _READY, python)
            if not self._tried.exists():
                run("Compiling", [self.python, "-P", "-c", _WARM_UP], {**env, **self.env})
                self._tried.touch()

    def _make_environment(self, pip: list[str], env: Mapping[str, str]) -> str:
        """Install the dependencies and return the Python to use: this one, if it has them all already."""
        dry_run = [sys.executable, *pip, "--dry-run", "--no-index", "--report", "-", *self.requirements]
        try:
            complete = not json.loads(run("Looking for the dependencies", dry_run, env))["install"]
        except Failure:
            complete = False
        if complete:
            self.environment.mkdir()
            return sys.executable
        venv.create(self.environment, symlinks=True)
        python = str(self.environment / "bin" / "python")
        run("Installing the dependencies", [python, *pip, "--prefer-binary", *self.requirements], env)
        return python


def keep_only(folder: Path, names: Collection[str]) -> None:
    if (folder / "software").exists():
        with locked(folder / "software"):
            for part in (folder / "software").iterdir():
                if part.is_dir() and part.name not in names:
                    (part / _READY).unlink(missing_ok=True)
                    shutil.rmtree(part)


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
