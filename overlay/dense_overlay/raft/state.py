"""What a Raft node keeps on disk, and the writes that it asks for."""

from dataclasses import dataclass
from typing import NamedTuple

from dense_overlay.raft.log import Entry, Position
from dense_overlay.raft.messages import Message


class Stored(NamedTuple):
    term: int = 0
    vote: str | None = None
    base: Position = Position()
    applied: Position = Position()
    whole: bool = False
    """False on a node that holds neither log nor snapshot, and only knows that `base` is committed."""


@dataclass(frozen=True)
class Write:
    """Do all of it in one transaction, then call `Raft.written`. If it fails, start again from the disk."""

    state: Stored
    keep_through: int
    """Stored entries beyond this index are replaced by `entries`."""
    entries: list[Entry]
    committed: list[Entry]
    """To apply; the last one is at `state.applied`."""
    sync: bool
    recency: tuple[int, int]
    replies: list[tuple[str, Message]]
    """Promises about the disk, which `written` releases."""
