"""Noticing that a node's disk is full, hung or damaged, and when it works again."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from dense_overlay.backoff import Backoff
from dense_overlay.database import check_intact, is_damage, shrink, try_writing
from dense_overlay.errors import Damaged
from dense_overlay.machine import Machine

T = TypeVar("T")

HUNG_AFTER_S = 2.0
LONGEST_PATIENCE_S = 32.0
CALM_S = 60.0
"""After this long with no trouble, earlier trouble is forgotten."""
PROGRESS_CPU_S = 0.02


@dataclass(eq=False)
class _Job:
    """Work on a database. It is busy rather than hung for as long as its thread uses the CPU."""

    database: str
    on_hung: Callable[[], None]
    progressed_at: float
    cpu_clock: int | None = None
    cpu_s: float = 0.0
    hung: bool = False

    def run(self, work: Callable[[], T]) -> T:
        if hasattr(time, "pthread_getcpuclockid"):
            self.cpu_s, self.cpu_clock = time.thread_time(), time.pthread_getcpuclockid(threading.get_ident())
        return work()

    def stalled_s(self, now: float) -> float:
        if self.cpu_clock is not None and (cpu_s := time.clock_gettime(self.cpu_clock)) > self.cpu_s + PROGRESS_CPU_S:
            self.cpu_s, self.progressed_at = cpu_s, now
        return now - self.progressed_at


class DiskWatch:
    """Runs the work on a node's databases, and has the node stand aside while one of them fails or hangs.

    Each relapse doubles the wait before the node returns, and the time that counts as a hang. So a failing disk cannot
    keep moving the cluster's work, and one that is merely slow gets its work done.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._jobs: list[_Job] = []
        self._databases: dict[str, None] = {}
        self._failed: set[str] = set()
        self._backoff = Backoff(1, 16, machine.random)
        self._patience_s = HUNG_AFTER_S
        self._troubled_at = 0.0

    def is_hung(self, database: str) -> bool:
        return any(job.hung and job.database == database for job in self._jobs)

    async def run(self, database: str, work: Callable[[], T], on_hung: Callable[[], None] = lambda: None) -> T:
        """Run blocking work on a database, off the event loop. A database runs one piece of work at a time."""
        job = _Job(database, on_hung, self._machine.awake())
        self._databases[database] = None
        self._jobs.append(job)
        try:
            result: T = await self._machine.offload_disk(database, partial(job.run, work))
            return result
        except sqlite3.Error as error:
            if is_damage(error) or isinstance(error, sqlite3.OperationalError):
                self._fail(database, error)
            raise
        finally:
            self._jobs.remove(job)
            if job.hung:
                self._patience_s = min(2 * self._patience_s, LONGEST_PATIENCE_S)
                self._machine.health.step_back(f"the {database} database's speed")

    async def check_room(self, database: str) -> None:
        """Set the reserve aside. With no room for it, stand aside now, while commands can still be stored."""
        self._databases[database] = None
        try:
            await self._machine.offload_disk(database, self._machine.disk.keep_reserve)
        except OSError as error:
            self._fail(database, error)

    def tick(self, now: float) -> None:
        # The databases share a disk, and a leader learns of its log's hang only when it tries to step aside.
        patience_s = self._patience_s / (8 if any(job.hung for job in self._jobs) else 1)
        for job in self._jobs:
            if not job.hung and job.stalled_s(now) > patience_s:
                job.hung, reason = True, f"Its disk has not answered for {self._patience_s:g} s or more."
                self._machine.health.step_aside(f"the {job.database} database's speed", reason)
                job.on_hung()
        if self._failed or any(job.hung for job in self._jobs):
            self._troubled_at = now
        elif now - self._troubled_at > CALM_S:
            self._patience_s = HUNG_AFTER_S
            self._backoff.reset()

    def _fail(self, database: str, error: Exception) -> None:
        if database in self._failed:
            return
        self._failed.add(database)
        reason = f"It cannot write to its disk: {error}. It returns by itself once it can."
        if is_damage(error):
            reason = f"Its {database} database is damaged: {error}. Restart the node, which then says what to do."
        self._machine.health.step_aside(f"the {database} database", reason)
        self._machine.keep_running(self._recover, database, is_damage(error))

    async def _recover(self, database: str, damaged: bool) -> None:
        """Give the reserve to the log, so that the node still takes commands, and try until the disk works again."""
        machine, pause_s = self._machine, self._backoff.next_pause_s()
        while True:
            with suppress(OSError):
                await machine.offload_disk(database, machine.disk.free_reserve)
            await asyncio.sleep(CALM_S if damaged else pause_s)
            with suppress(sqlite3.Error, OSError, Damaged):
                await machine.offload_disk(database, partial(self._probe, database, damaged, list(self._databases)))
                break
            pause_s = 1.0
        self._failed.discard(database)
        machine.health.step_back(f"the {database} database")

    def _probe(self, database: str, damaged: bool, databases: list[str]) -> None:
        disk = self._machine.disk
        for name in databases:
            with suppress(sqlite3.Error), closing(disk.connect(name)) as connection:
                shrink(connection)
        disk.keep_reserve()
        with closing(disk.connect(database)) as connection:
            if damaged:
                check_intact(connection, database, disk)
            try_writing(connection)
