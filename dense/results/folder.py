"""The output folder. Results appear whole or not at all, and replace nothing but earlier results."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dense.core.atomic import cleaning_up_on_signals, draft_in
from dense.core.errors import InputError
from dense.core.result_files import RESULT_FILES
from dense.results.base_map import chosen_base_map

FORMAT = "dense-results/1"

_STALE_LOCK_S = 5


def check_folder(out: Path) -> list[str]:
    """List the files of an earlier result in `out`. Raises if writing there would fail or harm other files."""
    chosen_base_map()  # the report needs it, so a mistake in it must not wait for the end of a run
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest} is not a folder that you can write to. Choose another --out.")
    try:
        summary = json.loads((out / "summary.json").read_bytes())
        ours = [name for name in RESULT_FILES if summary["format"] == FORMAT and name in summary["files"]]
    except (OSError, ValueError, LookupError, TypeError):
        ours = []
    for name in RESULT_FILES:
        if name not in ours and os.path.lexists(out / name):
            raise InputError(f"{out / name} exists and is not a result of DENSE. Move it, or choose another --out.")
    return ours


@contextmanager
def replacing_results(out: Path) -> Iterator[Path]:
    """Yield a hidden folder to write in. If the block succeeds, its files replace any earlier result."""
    check_folder(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    fresh = not out.exists()
    draft = draft_in(out.parent if fresh else out)
    with cleaning_up_on_signals():
        try:
            draft.mkdir()
            yield draft
            if not (fresh and _renamed(draft, out)):
                with _locked(out):
                    _replace_files(draft, out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _renamed(draft: Path, out: Path) -> bool:
    """Make the draft the output folder, unless another run has made that folder meanwhile."""
    try:
        draft.rename(out)
    except OSError:
        if not out.is_dir():
            raise
        return False
    return True


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """Keep two runs from moving their files in at once. That takes milliseconds, so an old lock is a killed run's."""
    lock, deadline = out / ".dense-lock", time.monotonic() + _STALE_LOCK_S
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        time.sleep(0.02)
    try:
        yield
    finally:
        shutil.rmtree(lock, ignore_errors=True)


def _replace_files(draft: Path, out: Path) -> None:
    outdated = [name for name in check_folder(out) if not (draft / name).exists()]

    def move() -> None:
        for name in outdated:
            (out / name).unlink(missing_ok=True)
        for name in RESULT_FILES:
            if (draft / name).exists():
                (draft / name).replace(out / name)

    try:
        move()
    except KeyboardInterrupt:  # stopping now would mix two results
        move()
        raise
