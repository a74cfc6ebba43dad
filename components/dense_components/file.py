"""The component `file`, which appends notices to a file on a node."""

import asyncio
import json
import os
from pathlib import Path, PurePosixPath

from pydantic import ByteSize, Field, field_validator

from dense.graph.component import Context, Notice, Sink


class File(Sink):
    """Appends notices, one JSON object per line, to a file under `out/APPLICATION` in a node's data folder."""

    batch = 1000

    path: str | None = Field(None, max_length=200, description="The component's name and .jsonl, if absent")
    max_size: ByteSize = Field(
        ByteSize(100 * 10**6), ge=1000, description="At this size the file is renamed to PATH.1, replacing the last"
    )

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str | None) -> str | None:
        parts = PurePosixPath(path or "x")
        if parts.is_absolute() or ".." in parts.parts or not parts.name or not str(parts).isprintable():
            raise ValueError("Files are written inside the node's data folder. Give a name such as events.jsonl")
        return path

    async def deliver(self, notices: list[Notice], context: Context) -> None:
        path = context.folder / "out" / context.app / (self.path or f"{context.component}.jsonl")
        await asyncio.to_thread(self._append, path, "".join(json.dumps(notice) + "\n" for notice in notices).encode())

    def _append(self, path: Path, lines: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        _drop_torn_line(path)
        if path.stat().st_size >= self.max_size:
            path.replace(f"{path}.1")
        with path.open("ab") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())


def _drop_torn_line(path: Path) -> None:
    """Cut off a last line that a crash or a full disk left unfinished. Its notices are about to come again."""
    with path.open("a+b") as file:
        end = size = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(0, end - 4096))
            end = start + file.read(end - start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            file.truncate(end)
