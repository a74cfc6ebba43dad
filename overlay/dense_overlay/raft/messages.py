"""What Raft nodes say to each other. Every message starts with a term."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from dense_overlay.raft.log import Entry


class AskVote(NamedTuple):
    """A `trial` (pre-vote) names the term that the sender would start, and changes nothing at the receiver."""

    term: int
    recency: tuple[int, int]
    trial: bool
    invited: bool
    """The leader asked for this election, so its lease does not stand in the way."""


class Vote(NamedTuple):
    term: int
    trial: bool


class Append(NamedTuple):
    term: int
    previous: int
    previous_term: int
    commit: int
    entries: Sequence[Entry]


class Appended(NamedTuple):
    term: int
    through: int


class Mismatch(NamedTuple):
    term: int
    previous: int
    try_after: int


class Heartbeat(NamedTuple):
    """Apart from Append, so that it waits neither for large entries nor for the disk."""

    term: int
    commit: int
    seated: bool


class Alive(NamedTuple):
    term: int


class FetchSnapshot(NamedTuple):
    term: int


class TakeOver(NamedTuple):
    term: int


Message = AskVote | Vote | Append | Appended | Mismatch | Heartbeat | Alive | FetchSnapshot | TakeOver
_KINDS = get_args(Message)


def encode(message: Message) -> tuple[Any, ...]:
    return _KINDS.index(type(message)), *message


def decode(fields: Sequence[Any]) -> Message:
    message: Message = _KINDS[fields[0]](*fields[1:])
    if isinstance(message, Append):
        return message._replace(entries=[Entry.decode(entry) for entry in message.entries])
    return message
