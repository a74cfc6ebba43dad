"""The cache of compiled kernels, as a user meets it who upgrades in place or cannot write to it."""

import os
import subprocess
import sys

import pytest

CALLEE = """
from typing import NamedTuple
from dense.core.compiled import {decorator}

class Pair(NamedTuple):
    first: int
    second: int

@{decorator}
def combine(pair):
    return pair.first + pair.second
"""
CALLER = """
from callee import Pair, combine
from constants import SCALE
from dense.core.compiled import kernel

@kernel
def scaled(pair):
    return SCALE * combine(pair)

print(scaled(Pair(2, 3)), "cached" if scaled.stats.cache_hits else "compiled")
"""


def write(folder, decorator="kernel"):
    (folder / "callee.py").write_text(CALLEE.format(decorator=decorator))
    (folder / "caller.py").write_text(CALLER)
    (folder / "constants.py").write_text("SCALE = 10\n")


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def run(folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", "-c", "import caller"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


@pytest.mark.parametrize("decorator", ["kernel", "inlined_part"])
def test_a_kernel_is_recompiled_when_its_callee_in_another_file_changes(tmp_path, decorator):
    write(tmp_path, decorator)
    assert run(tmp_path) == "50 compiled"
    edit(tmp_path / "callee.py", "first + pair", "first * pair")
    assert run(tmp_path) == "60 compiled"


def test_an_imported_constant_recompiles_it_and_other_edits_do_not(tmp_path):
    write(tmp_path)
    assert run(tmp_path) == "50 compiled"
    edit(tmp_path / "constants.py", "\n", "\nUNUSED = 1\n")
    assert run(tmp_path) == "50 cached"
    edit(tmp_path / "constants.py", "10", "20")
    assert run(tmp_path) == "100 compiled"


@pytest.mark.parametrize("earlier", ["from numba import njit; kernel = njit(cache=True)", None], ids=["0.1.0", "today"])
def test_an_index_that_names_a_renamed_class_is_never_opened(tmp_path, earlier):
    write(tmp_path)
    if earlier:
        edit(tmp_path / "caller.py", "from dense.core.compiled import kernel", earlier)
    assert run(tmp_path) == "50 compiled"
    assert list(tmp_path.glob("__pycache__/caller.*.nbi"))
    write(tmp_path)
    for name in "callee.py", "caller.py":
        edit(tmp_path / name, "Pair", "Couple")
    assert run(tmp_path) == "50 compiled"


def test_kernels_run_with_no_writable_cache_folder(tmp_path):
    write(tmp_path)
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # not even root can make a folder inside a file
    assert run(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "50 compiled"
    assert not list(tmp_path.rglob("*.nbi"))
