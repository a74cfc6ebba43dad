"""Where this node's components run: built-in ones in its own process, and a third party's in subprocesses."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

from dense.core import codec
from dense.core.errors import DenseError, describe_error
from dense.graph import registry
from dense.graph.component import Context
from dense.graph.registry import Examined
from dense.node.failures import unpacked_error
from dense.node.hosting.instance import Instance

START_TIMEOUT_S = 30
_MAX_REPLY_BYTES = 64 * 2**20

Offload = Callable[..., Awaitable[Any]]


class Runner(Protocol):
    """Holds one component, wherever it runs."""

    restarts: int

    async def call(self, method: str, *arguments: Any, timeout: float | None) -> Any:
        """Call a method of `Instance`. Every failure is a `DenseError`."""

    async def close(self) -> None: ...


class InProcess:
    """Runs a built-in component in the node's own process, with its slow methods on a thread."""

    restarts = 0

    def __init__(self, instance: Instance, offload: Offload) -> None:
        self._instance, self._offload = instance, offload

    async def call(self, method: str, *arguments: Any, timeout: float | None) -> Any:
        try:
            async with asyncio.timeout(timeout):
                if method == "estimate":
                    return await self._offload(self._instance.estimate_now, *arguments)
                if method == "check":  # it may import a library, or start a process
                    return await self._offload(self._instance.check_now)
                return await getattr(self._instance, method)(*arguments)
        except DenseError:
            raise
        except Exception as error:
            raise DenseError(describe_error(error)) from None

    async def close(self) -> None:
        await self._instance.close()


class Subprocess:
    """Runs a package's component, one call at a time. A process that dies or overruns is replaced at the next call."""

    def __init__(self, use: str, settings: dict[str, Any], context: Context) -> None:
        self.restarts = 0
        self._use = use
        self._greeting = [use, settings, [context.app, context.component, context.stream, str(context.folder)]]
        self._process: asyncio.subprocess.Process | None = None
        self._lock = asyncio.Lock()

    async def call(self, method: str, *arguments: Any, timeout: float | None) -> Any:
        async with self._lock:
            if self._process is None:
                await self._start()
                if method not in ("check", "examine"):  # so that slow imports do not count as a hang
                    await self._exchange(["check"], START_TIMEOUT_S)
            return await self._exchange([method, *arguments], timeout)

    async def close(self) -> None:
        if self._process is not None and self._process.stdin is not None and not self._lock.locked():
            self._process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 1)
        await self._kill()

    async def _start(self) -> None:
        pipe = asyncio.subprocess.PIPE
        try:
            self._process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", "dense.node.hosting.child", stdin=pipe, stdout=pipe
            )
        except OSError as error:
            raise DenseError(f"No process could be started for {self._use}: {error}") from None
        self._send(self._greeting)

    def _send(self, message: object) -> None:
        assert self._process is not None and self._process.stdin is not None
        packed = codec.pack(message)
        self._process.stdin.write(len(packed).to_bytes(4) + packed)

    async def _exchange(self, message: list[Any], timeout: float | None) -> Any:
        process = self._process
        assert process is not None and process.stdout is not None
        replies = process.stdout
        try:
            async with asyncio.timeout(timeout):
                self._send(message)
                size = int.from_bytes(await replies.readexactly(4))
                if size > _MAX_REPLY_BYTES:
                    raise ValueError(f"its answer is over {_MAX_REPLY_BYTES >> 20} MB")
                error, result = codec.unpack(await replies.readexactly(size))
        except asyncio.CancelledError:
            await self._kill()
            raise
        except Exception as failure:
            self.restarts += 1
            await self._kill()
            if isinstance(failure, TimeoutError):
                what = f"did not answer within {timeout:g} s"
            else:
                what = f"crashed ({_ending(process.returncode) if isinstance(failure, EOFError) else failure})"
            raise DenseError(f"{self._use} {what}, and is restarted") from None
        if error:
            raise unpacked_error(*error)
        return result

    async def _kill(self) -> None:
        """End the process, and the workers that it has started."""
        process, self._process = self._process, None
        if process is not None and process.returncode is None:  # once it is reaped, its id may be another's
            kill_with_workers(process.pid)
            with suppress(TimeoutError):  # its own children may hold the pipes open
                await asyncio.wait_for(process.wait(), 1)


def _ending(status: int | None) -> str | None:
    return signal.strsignal(-status) if status and status < 0 else f"exit status {status}"


def kill_with_workers(pid: int) -> None:
    """Kill a process and its descendants. They stay in the node's process group, which a supervisor may signal."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                each.kill()


class RunnerFactory:
    """The components that are installed here. A simulation puts its own in their place."""

    def __init__(self, offload: Offload) -> None:
        self._offload = offload

    def names(self) -> list[str]:
        return sorted(registry.installed())

    def open(self, use: str, settings: dict[str, Any], context: Context) -> Runner:
        if registry.is_built_in(use):
            return InProcess(Instance(use, settings, context), self._offload)
        return Subprocess(use, settings, context)

    async def examine(self, use: str, settings: dict[str, Any], files: dict[str, bytes], context: Context) -> Examined:
        runner = self.open(use, settings, context)
        try:
            examined: Examined = await (
                self._offload(registry.examine, use, settings, files, context)
                if registry.is_built_in(use)
                else runner.call("examine", timeout=START_TIMEOUT_S)
            )
            return examined
        except (DenseError, ImportError) as error:
            return Examined(None, problems=[(["use"], f"{use} cannot be loaded: {describe_error(error)}")])
        finally:
            await runner.close()
