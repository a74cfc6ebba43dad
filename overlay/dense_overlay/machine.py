"""What a node runs on, and a signal for its tasks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from dense_overlay.database import Disk

T = TypeVar("T")

TICK_S = 0.1
LONGEST_STEP_S = 0.25

log = logging.getLogger(__name__)


@dataclass
class Machine:
    """A node's disk, clocks, randomness, threads and tasks, which a simulation can supply in place of real ones."""

    disk: Disk
    random: Random
    wall_clock: Callable[[], float]
    offload: Callable[[Callable[[], Any]], Awaitable[Any]]
    release: Callable[[], Awaitable[None]]
    """Waits for offloaded work to end, and gives the disk up."""
    usage: Callable[[], tuple[float, int]]
    """The cores in use since the last call, and the bytes of memory."""
    context: Context = field(default_factory=Context)
    """Every task of the node runs in a copy of it."""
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
        """Start a task that is logged if it raises, and cancelled when the node stops."""
        task = asyncio.get_running_loop().create_task(work, context=self.context.copy())
        self._tasks[task] = None
        task.add_done_callback(self._finished, context=self.context.copy())
        return task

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
