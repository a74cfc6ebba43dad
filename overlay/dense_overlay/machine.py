"""What a node runs on, and a signal for its tasks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from dense_overlay.backoff import Backoff
from dense_overlay.database import Disk
from dense_overlay.health import Health

T = TypeVar("T")

TICK_S = 0.1
LONGEST_STEP_S = 0.25
PROVEN_S = 2.0
"""How long a restarted task must last for the node to go back to work."""

log = logging.getLogger(__name__)


@dataclass
class Machine:
    """A node's disk, clocks, randomness, threads and tasks, which a simulation can supply in place of real ones."""

    disk: Disk
    random: Random
    wall_clock: Callable[[], float]
    offload: Callable[[Callable[[], Any]], Awaitable[Any]]
    offload_disk: Callable[[str, Callable[[], Any]], Awaitable[Any]]
    """The same for work on the named database, which a simulated disk may hold up."""
    release: Callable[[], Awaitable[None]]
    """Waits for offloaded work to end, and gives the disk up."""
    usage: Callable[[], tuple[float, int]]
    """The cores in use since the last call, and the bytes of memory."""
    suspended_s: Callable[[], float] = lambda: 0.0
    """For how long the host has been suspended in all, which the event loop's clock leaves out."""
    context: Context = field(default_factory=Context)
    """Every task of the node runs in a copy of it."""
    health: Health = field(default_factory=Health)
    _tasks: dict[asyncio.Task[Any], None] = field(default_factory=dict)
    _awake_s: float = 0.0
    _read_at: float | None = None

    def awake(self) -> float:
        """Return the seconds that this node has run, less its own stalls. Others' silence is timed on this clock."""
        now = asyncio.get_running_loop().time()
        if self._read_at is not None:
            self._awake_s += min(now - self._read_at, LONGEST_STEP_S)
        self._read_at = now
        return self._awake_s

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that is logged if it raises, and cancelled when the node stops. See also `keep_running`."""
        task = asyncio.get_running_loop().create_task(work, context=self.context.copy())
        self._tasks[task] = None
        task.add_done_callback(self._finished, context=self.context.copy())
        return task

    def keep_running(self, job: Callable[..., Awaitable[None]], *arguments: Any) -> asyncio.Task[None]:
        """Start a job that the node cannot work without. If it raises, the node stands aside until it runs again."""
        return self.spawn(self._supervise(job, arguments))

    async def _supervise(self, job: Callable[..., Awaitable[None]], arguments: tuple[Any, ...]) -> None:
        cause, backoff, proof = f"the task {job.__qualname__}", Backoff(0.2, 30, self.random), None

        def proven() -> None:
            backoff.reset()
            self.health.step_back(cause)

        while True:
            try:
                await job(*arguments)
                return
            except Exception as error:
                if not backoff.failures:
                    log.exception("The task %s failed", job.__qualname__)
                if proof:
                    proof.cancel()
                self.health.step_aside(cause, f"Its task {job.__qualname__} failed with {type(error).__name__}.")
            pause_s = backoff.next_pause_s()
            proof = asyncio.get_running_loop().call_later(pause_s + PROVEN_S, proven)
            await asyncio.sleep(pause_s)

    async def cancel_tasks(self) -> None:
        while tasks := [task for task in self._tasks if task is not asyncio.current_task()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            log.error("A task failed", exc_info=error)


class Signal:
    """Wakes everyone who is waiting, each time it fires."""

    def __init__(self) -> None:
        self.count = 0
        self._event = asyncio.Event()

    def fire(self) -> None:
        self.count += 1
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for a condition that changes only when the signal fires. False if the time runs out first."""
        if condition():
            return True
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True

    async def wait(self, timeout: float | None = None) -> None:
        count = self.count
        await self.until(lambda: self.count != count, timeout)
