"""What the overlay needs of a network. TLS links and the simulation both provide it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

MAX_BODY_BYTES = 1 << 30


class Lane(IntEnum):
    """A queue on a link, which keeps its messages in order. URGENT goes first, and the others take turns by frame."""

    URGENT = 0
    LOG = 1
    SMALL = 2
    MEDIUM = 3
    LARGE = 4

    @classmethod
    def for_body(cls, body: bytes) -> "Lane":
        return cls.SMALL if len(body) <= 64 << 10 else cls.MEDIUM if len(body) <= 8 << 20 else cls.LARGE


@dataclass
class Traffic:
    """The bytes sent and received since the node started."""

    sent: int = 0
    received: int = 0


class MessageSink(Protocol):
    """Takes what a transport delivers."""

    def receive(self, sender: str, lane: Lane, head: bytes, body: bytes) -> None: ...

    def link_lost(self, node_id: str) -> None:
        """Note that a link broke or could not be made, so messages may be missing."""


class Transport(Protocol):
    """Carries messages between nodes, with no promise that they arrive."""

    address: str
    """Where others reach this node. Final once `start` has returned."""
    traffic: Traffic

    async def start(self, node_id: str, receiver: MessageSink) -> None: ...

    async def stop(self) -> None: ...

    async def identify(self, address: str) -> str:
        """The id of the node at an address. Raises Unreachable, or Refused with the reason."""

    def send(self, node_id: str, address: str | None, lane: Lane, head: bytes, body: bytes, ttl_s: float) -> None:
        """Queue a message, connecting if need be. It may be lost, and is dropped if it waits longer than `ttl_s`."""

    def bandwidth(self, node_id: str) -> float | None:
        """Bytes per second toward a node, or None until enough has been sent to tell."""
