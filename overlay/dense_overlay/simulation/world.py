"""Simulated hosts that boot, freeze and die."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from random import Random
from typing import Any, TypeVar

from dense_overlay.errors import Unreachable
from dense_overlay.machine import Machine
from dense_overlay.peer import Peer
from dense_overlay.simulation.disk import MemoryDisk
from dense_overlay.simulation.loop import Process, VirtualLoop
from dense_overlay.simulation.network import Endpoint, Network

T = TypeVar("T")

EPOCH = 1_700_000_000.0  # the wall clock at virtual time zero


class World:
    """Simulated hosts and the network between them, on one virtual clock and one seed."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.offload_s = 0.002
        """Offloaded work waits up to this long, and then runs inline."""
        self.loop = VirtualLoop()
        self.network = Network(self.loop, Random(self.random.getrandbits(64)))
        self.hosts: dict[str, SimulatedHost] = {}

    def host(self, name: str) -> "SimulatedHost":
        """The host with this address, made on first use."""
        if name not in self.hosts:
            self.hosts[name] = SimulatedHost(self, name)
        return self.hosts[name]

    def now(self) -> float:
        return EPOCH + self.loop.time()

    def run(self, scenario: Coroutine[Any, Any, T], *, limit_s: float = 86_400.0) -> T:
        """Play a scenario, and end the world. It fails if it takes longer than `limit_s` of virtual time."""
        self.loop.limit_s = limit_s
        try:
            return self.loop.run_until_complete(scenario)
        finally:
            for host in self.hosts.values():
                host.kill()
            self.loop.discard_tasks()  # now, rather than at some later garbage collection
            for host in self.hosts.values():
                host.disk.erase()
            self.loop.close()


class SimulatedHost:
    """A machine with an address, a disk and a clock, which runs one process at a time."""

    def __init__(self, world: World, name: str) -> None:
        self.name = name
        self.disk = MemoryDisk()
        self.skew_s = 0.0
        """How far ahead the wall clock is."""
        self.cpu = 0.0
        """The cores that the node reports to be using."""
        self.peer: Peer | None = None
        self._world = world
        self._process = Process(killed=True)
        self._endpoint: Endpoint | None = None
        self._awaited: dict[asyncio.Future[Any], None] = {}

    @property
    def up(self) -> bool:
        return not self._process.killed

    @property
    def cpu_s(self) -> float:
        """The real processor time of this start, offloaded work included, while the world's loop was `metered`."""
        return self._process.cpu_s

    def boot(self, *, join: Sequence[str] = (), info: Mapping[str, Any] | None = None) -> Peer:
        """Start a new process in place of the last one. Its peer is not started yet."""
        self.kill()
        world, process = self._world, Process()
        random = Random(world.random.getrandbits(64))

        async def offload(work: Callable[[], Any]) -> Any:
            await asyncio.sleep(world.offload_s * random.random())
            return work()

        async def offload_disk(database: str, work: Callable[[], Any]) -> Any:
            await asyncio.sleep(world.offload_s * random.random())
            await self.disk.answers(database)
            result = work()
            if self.disk.tears(database):
                self.kill()
                await asyncio.Future()
            return result

        machine = Machine(
            self.disk,
            random,
            wall_clock=lambda: world.now() + self.skew_s,
            offload=offload,
            offload_disk=offload_disk,
            release=lambda: asyncio.sleep(0),
            usage=lambda: (self.cpu, 0),
            context=process.context,
        )
        self._endpoint = Endpoint(world.network, self.name, process)
        self.peer = Peer(machine, self._endpoint, join=join, info=info or {})
        self._process = process
        return self.peer

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run code as this host's process, so that it freezes and dies with it."""
        return self._world.loop.create_task(work, context=self._process.context.copy())

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Spawn and wait. Raises Unreachable if the host is down, or is killed meanwhile."""
        if not self.up:
            work.close()
            raise Unreachable(f"{self.name} is down")
        task, killed = self.spawn(work), self._world.loop.create_future()
        self._awaited[killed] = None
        try:
            await asyncio.wait([task, killed], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        finally:
            self._awaited.pop(killed, None)
        if not task.done():
            raise Unreachable(f"{self.name} was killed")
        return task.result()

    def kill(self, *, wipe: bool = False) -> None:
        """Kill the process as SIGKILL does: none of its code runs again, and its open transactions are undone."""
        self._process.killed, self.peer = True, None
        if self._endpoint:
            self._endpoint.unplug()
        awaited, self._awaited = self._awaited, {}
        for killed in awaited:
            killed.set_result(None)
        self.disk.crash()
        if wipe:
            self.disk.erase()

    def freeze(self) -> None:
        """Stop the process as SIGSTOP does: links stay open, and timers and messages wait for `thaw`."""
        if self._process.parked is None:
            self._process.parked = []

    def thaw(self) -> None:
        self._world.loop.thaw(self._process)
