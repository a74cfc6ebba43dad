"""The output folder. Results appear whole or not at all, and replace nothing but earlier results."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dense.core.atomic import draft_in
from dense.core.errors import InputError
from dense.core.result_files import RESULT_FILES

FORMAT = "dense-results/1"


def check_folder(out: Path) -> list[str]:
    """List the files of an earlier result in `out`. Raises if writing there would fail or harm other files."""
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
    earlier, fresh = check_folder(out), not out.exists()
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_in(out.parent if fresh else out)
    draft.mkdir()
    try:
        yield draft
        if fresh:
            draft.rename(out)
            return
        for name in earlier:
            if not (draft / name).exists():
                (out / name).unlink(missing_ok=True)
        try:
            _move_files(draft, out)
        except KeyboardInterrupt:  # stopping now would mix two results
            _move_files(draft, out)
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_files(draft: Path, out: Path) -> None:
    for name in RESULT_FILES:
        if (draft / name).exists():
            (draft / name).replace(out / name)
