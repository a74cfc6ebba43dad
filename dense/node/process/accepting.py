"""Taking connections. uvloop's own server takes one per turn of the loop, so a busy node would leave callers waiting
until they time out, when it should answer 429."""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from ssl import SSLContext

_BACKLOG = 4096
_PER_TURN = 256
_PAUSE_S = 0.1


@contextmanager
def accepting(
    listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: SSLContext | None
) -> Iterator[None]:
    """Accept connections on a socket, many in each turn of the loop, until the block ends."""
    loop, tasks = asyncio.get_running_loop(), set[asyncio.Task[None]]()

    def spawn(job: Coroutine[None, None, None]) -> None:
        tasks.add(task := loop.create_task(job))
        task.add_done_callback(tasks.discard)

    async def connect(connection: socket.socket) -> None:
        with suppress(OSError):
            await loop.connect_accepted_socket(protocol, connection, ssl=tls)

    async def pause() -> None:
        await asyncio.sleep(_PAUSE_S)
        loop.add_reader(listener, accept)

    def accept() -> None:
        try:
            for _ in range(_PER_TURN):
                spawn(connect(listener.accept()[0]))
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:  # out of files
            loop.remove_reader(listener)
            spawn(pause())

    listener.setblocking(False)
    listener.listen(_BACKLOG)
    loop.add_reader(listener, accept)
    try:
        yield
    finally:
        loop.remove_reader(listener)
        for task in tasks:
            task.cancel()
