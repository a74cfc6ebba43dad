"""The flows that the replicated table holds, decoded once."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

from pydantic import ValidationError

from dense.core import codec
from dense.core.errors import NewerFormat
from dense.graph.registry import is_built_in
from dense.node.assignments import Assignments
from dense.node.erasures import Erasures
from dense.node.flow import FLOWS, Flow
from dense.period import StepChain
from dense.presence.forgotten import Forgotten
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
        """Build the steps. They were checked when submitted, so what is unknown here came from a newer version."""
        if unknown := [spec.use for spec in self.flow.steps if not (spec.hosted or is_built_in(spec.use))]:
            raise NewerFormat(f"the step {unknown[0]}")
        try:
            chain = StepChain.build(self.flow.period_us, self.flow.ttl_us, self.flow.steps)
        except ValidationError as error:
            raise NewerFormat(f"this use of the setting {'.'.join(map(str, error.errors()[0]['loc']))}") from None
        return replace(chain, listed=frozenset(filter(None, (self.flow.keeping or {}).values())))


class Catalog:
    """Holds every flow that this version can read. While there is another, the node stands aside."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.erasures, self.assignments = Erasures(peer), Assignments(peer)
        self.programs: dict[str, Program] = {}  # by flow
        self.streams: dict[str, list[Flow]] = {}
        for key, packed in peer.table.scan(FLOWS):
            self._update(key, packed)
        peer.table.watch(FLOWS, self._update)

    def forgotten(self, flow: str) -> Forgotten | None:
        return self.erasures.forgotten(self.programs[flow].flow.stream) if flow in self.programs else None

    def _update(self, key: str, packed: bytes | None) -> None:
        flow = key.removeprefix(FLOWS)
        try:
            if packed is None:
                self.programs.pop(flow, None)
            else:
                program = Program(packed)
                self.programs[program.flow.id] = program
            self._peer.step_back(f"the flow {flow}")
        except NewerFormat as error:
            self.programs.pop(flow, None)
            self._peer.step_aside(f"the flow {flow}", str(error))
        self.streams = {}
        for program in self.programs.values():
            self.streams.setdefault(program.flow.stream, []).append(program.flow)
