"""An event loop on virtual time, whose processes can be frozen and killed."""

import asyncio
import heapq
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any


@dataclass(eq=False)
class Process:
    """A simulated process, which owns every task and callback that starts in its context."""

    killed: bool = False
    parked: list[asyncio.Handle] | None = None
    """While frozen, the callbacks that have come due."""
    context: Context = field(default_factory=Context)
    cpu_s: float = 0.0
    """The real processor time that its tasks and callbacks have taken while the loop was `metered`."""

    def __post_init__(self) -> None:
        self.context.run(PROCESS.set, self)


PROCESS: ContextVar[Process] = ContextVar("process")


class VirtualLoop(asyncio.BaseEventLoop):
    """An event loop that jumps to the next timer when nothing is ready. Timers that tie run in the order set."""

    _ready: deque[asyncio.Handle]

    def __init__(self) -> None:
        super().__init__()
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """Unfinished tasks. Holding a killed process's keeps the collector from running their `finally` blocks."""
        self.limit_s = float("inf")
        self.metered = False
        self._now = 0.0
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._order = count()
        self._sweep_at = 1024

    def time(self) -> float:
        return self._now

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        self.tasks[task] = None
        if len(self.tasks) >= self._sweep_at:
            self.tasks = {task: None for task in self.tasks if not task.done()}
            self._sweep_at = 2 * len(self.tasks) + 1024
        return task

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        async def inline() -> Any:
            return func(*args)

        return self.create_task(inline())

    def thaw(self, process: Process) -> None:
        self._ready.extend(process.parked or ())
        process.parked = None

    def discard_tasks(self) -> None:
        """Unwind every unfinished task with logging off, since no `finally` block can await any more."""
        silenced = logging.root.manager.disable
        logging.disable()
        self.set_exception_handler(lambda loop, context: None)
        asyncio._set_running_loop(self)
        while self.tasks:
            coroutine: Any = self.tasks.popitem()[0].get_coro()
            with suppress(Exception):
                coroutine.close()
        asyncio._set_running_loop(None)
        logging.disable(silenced)

    def _run_once(self) -> None:
        ready, timers = self._ready, self._timers
        if not ready:
            if not timers:
                raise RuntimeError("the simulation is stuck: every task waits, and no timer is set")
            self._now = max(self._now, timers[0][0])
            if self._now > self.limit_s:
                raise RuntimeError(f"the simulation is still running after {self.limit_s:g} virtual seconds")
        while timers and timers[0][0] <= self._now:
            ready.append(heapq.heappop(timers)[2])
        for _ in range(len(ready)):
            handle: Any = ready.popleft()
            if handle._cancelled:
                continue
            process = handle._context.get(PROCESS)
            if process is None or not (process.killed or process.parked is not None):
                started = time.thread_time() if self.metered else None
                handle._run()
                if process and started is not None:
                    process.cpu_s += time.thread_time() - started
            elif not process.killed:
                process.parked.append(handle)

    def _write_to_self(self) -> None:
        """There is no selector to wake."""
