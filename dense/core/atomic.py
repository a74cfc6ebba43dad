"""Files that appear whole or not at all."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dense.core.errors import InputError


def draft_in(folder: Path) -> Path:
    """A new name, hidden so that no reading of the folder takes it for a trace."""
    return folder / f".dense-draft-{os.urandom(4).hex()}"


class _Terminated(KeyboardInterrupt):
    """A signal that would have ended the process at once."""


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind the block, as Ctrl-C does, before they end the process. Other handlers are kept."""

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise _Terminated

    received: list[int] = []
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    on_main = threading.current_thread() is threading.main_thread()
    caught = [number for number in numbers if on_main and signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in caught:
            signal.signal(number, unwind)
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])  # a container's first process outlives a signal with no handler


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
    with cleaning_up_on_signals():
        try:
            draft.touch(0o600 if private else 0o666, exist_ok=False)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
