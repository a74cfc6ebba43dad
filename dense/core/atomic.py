"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dense.core.errors import InputError


def draft_in(folder: Path) -> Path:
    """A new name, hidden so that no reading of the folder takes it for a trace."""
    return folder / f".dense-draft-{os.urandom(4).hex()}"


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block succeeds. A device or pipe is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent} is not a folder that you can write to.")
    draft = draft_in(path.parent)
    try:
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
