"""What Raft nodes say to each other. Every message starts with a term."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from dense_overlay.raft.log import Entry


class RequestVote(NamedTuple):
    """Asks for a vote. A pre-vote names the term that the sender would start, and changes no term or vote."""

    term: int
    last_id: tuple[int, int]
    pre_vote: bool
    transfer: bool
    """The leader asked for this election, so its lease does not stand in the way."""


class Vote(NamedTuple):
    """Grants a vote. A refusal is not sent."""

    term: int
    pre_vote: bool


class AppendEntries(NamedTuple):
    """Carries the entries that follow the index `previous`."""

    term: int
    previous: int
    previous_term: int
    commit: int
    entries: Sequence[Entry]


class AppendAccepted(NamedTuple):
    """Says that the follower has stored the leader's log up to `through`."""

    term: int
    through: int


class AppendRejected(NamedTuple):
    """Says that the logs differ at `previous`, and where the leader should try next."""

    term: int
    previous: int
    try_after: int


class Heartbeat(NamedTuple):
    """Says that the leader is alive. Unlike an append, it waits neither for large entries nor for the disk."""

    term: int
    commit: int
    in_configuration: bool


class HeartbeatReply(NamedTuple):
    """Answers a heartbeat, or tells a node that its term is over."""

    term: int


class FetchSnapshot(NamedTuple):
    """Tells a follower that the entries it needs are compacted away."""

    term: int


class TimeoutNow(NamedTuple):
    """Tells a voter to start an election at once, to take over the leadership."""

    term: int


Message = (
    RequestVote
    | Vote
    | AppendEntries
    | AppendAccepted
    | AppendRejected
    | Heartbeat
    | HeartbeatReply
    | FetchSnapshot
    | TimeoutNow
)
_KINDS = get_args(Message)


def encode(message: Message) -> tuple[Any, ...]:
    return _KINDS.index(type(message)), *message


def decode(fields: Sequence[Any]) -> Message:
    message: Message = _KINDS[fields[0]](*fields[1:])
    if isinstance(message, AppendEntries):
        return message._replace(entries=[Entry.decode(entry) for entry in message.entries])
    return message
