"""The last release, taken from this checkout's history, to run with today's dependencies."""

import fcntl
import io
import os
import subprocess
import tarfile
import tempfile
import tomllib
from pathlib import Path

import pytest

COMMIT = "a900748518db415e949f679e6bb45781d8ee3fb2"
ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".release_cache"  # it keeps the release's compiled kernels between runs


def last_release_env():
    """The environment in which `python -m dense` is the last release. Skips the test if the history lacks it."""
    folder = CACHE / COMMIT
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _unpack(Path(scratch, "release")).rename(folder)
    paths = os.pathsep.join(str(folder / part) for part in (".", "overlay", "components"))
    return {"PYTHONPATH": paths, "NUMBA_OPT": "0"}  # its inputs are tiny, so compiling would take most of its time


def _unpack(folder):
    command = ["git", "archive", COMMIT, "dense", "overlay", "components", "pyproject.toml"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs the last release, {COMMIT[:7]}, in this checkout's history: git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder)

    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    about = folder / f"dense_events-{project['version']}.dist-info"  # found before the installed one
    about.mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    points = (f"{name} = {target}\n" for name, target in project["entry-points"]["dense.components"].items())
    (about / "entry_points.txt").write_text("[dense.components]\n" + "".join(points))
    return folder
