"""The flows that the replicated table holds, decoded once."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b

from dense.core import codec
from dense.node.flow import FLOWS, Flow
from dense.period import StepChain
from dense_overlay.peer import Peer


@dataclass(frozen=True)
class Program:
    """One version of a flow, ready to run."""

    packed: bytes

    @cached_property
    def flow(self) -> Flow:
        flow: Flow = codec.unpack(self.packed)
        return flow

    @cached_property
    def digest(self) -> bytes:
        return blake2b(self.packed, digest_size=16).digest()

    @cached_property
    def chain(self) -> StepChain:
        return StepChain.build(self.flow.period_us, self.flow.ttl_us, self.flow.steps)


class Catalog:
    def __init__(self, peer: Peer) -> None:
        self.programs: dict[str, Program] = {}  # by flow
        self.streams: dict[str, list[Flow]] = {}
        for key, packed in peer.table.scan(FLOWS):
            self._update(key, packed)
        peer.table.watch(FLOWS, self._update)

    def _update(self, key: str, packed: bytes | None) -> None:
        if packed is None:
            self.programs.pop(key.removeprefix(FLOWS), None)
        else:
            self.programs[key.removeprefix(FLOWS)] = Program(packed)
        self.streams = {}
        for program in self.programs.values():
            self.streams.setdefault(program.flow.stream, []).append(program.flow)
