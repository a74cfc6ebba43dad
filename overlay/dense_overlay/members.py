"""The cluster's members, as the table records them."""

from dataclasses import dataclass
from typing import Any

import msgpack

RESERVED = "c/overlay/"
MEMBERS = RESERVED + "member/"
RETIRED = RESERVED + "retired/"


@dataclass(frozen=True)
class Member:
    id: str
    address: str
    incarnation: int
    alive: bool
    leaving: bool
    info: dict[str, Any]

    @property
    def key(self) -> str:
        return MEMBERS + self.id

    def encode(self) -> bytes:
        return bytes(msgpack.packb((self.id, self.address, self.incarnation, self.alive, self.leaving, self.info)))

    @classmethod
    def decode(cls, value: bytes) -> "Member":
        return cls(*msgpack.unpackb(value, strict_map_key=False))
