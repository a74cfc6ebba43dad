"""The files that `dense stream` writes: labels and a saved model. Each appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dense.errors import InputError
from dense.online.denstream import DenStream
from dense.online.dstream import DStream
from dense.online.model import StreamModel
from dense.online.rtdbstream import RTDBStream

ALGORITHMS: dict[str, type[StreamModel]] = {"rtdbstream": RTDBStream, "denstream": DenStream, "dstream": DStream}


def read_model(path: Path) -> StreamModel:
    try:
        return StreamModel.from_bytes(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path} cannot be resumed. {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block succeeds. A device or pipe is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent} is not a folder that you can write to.")
    draft = path.with_name(f".dense-draft-{os.urandom(4).hex()}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
