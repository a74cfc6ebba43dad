"""Taking connections. uvloop's own server takes one per turn of the loop, so a busy node would leave callers waiting
until they time out, when it should answer 429."""

import asyncio
import itertools
import logging
import resource
import socket
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from ssl import SSLContext

_BACKLOG = 4096
_PER_TURN = 256
_PAUSE_S = 0.01
_RESERVED_FILES = 256  # for the links, the databases and components' processes; at most half of the limit
_NEWCOMERS = 32  # connections that keep their place although they have shown no token yet

log = logging.getLogger(__name__)


class Connections:
    """Keeps HTTP connections from using up the open files, by ending those that have been idle longest.

    The system gives each new file the lowest free number, so a number past the ceiling means that all below are taken.
    """

    def __init__(self) -> None:
        self._anonymous: dict[int, socket.socket] = {}  # by number, oldest first
        self._known: dict[int, socket.socket] = {}  # those that have shown a token, by their last request
        self._has_shed = False

    @property
    def ceiling(self) -> int:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return most - min(_RESERVED_FILES, most // 2)

    def add(self, connection: socket.socket) -> None:
        self._known.pop(connection.fileno(), None)
        self._anonymous.pop(connection.fileno(), None)
        self._anonymous[connection.fileno()] = connection

    def note_token(self, transport: asyncio.BaseTransport | None) -> None:
        if transport and (underlying := transport.get_extra_info("socket")):
            number = underlying.fileno()
            if connection := self._anonymous.pop(number, None) or self._known.pop(number, None):
                self._known[number] = connection

    def shed(self) -> None:
        """End a thirty-second of the connections. Those that have shown no token go first, but for the newest few."""
        if not self._has_shed:
            self._has_shed = True
            log.warning("About %d connections are open, which is the limit. The idlest are now closed.", self.ceiling)
        self._anonymous = {number: each for number, each in self._anonymous.items() if each.fileno() == number}
        spare = max(len(self._anonymous) - _NEWCOMERS, 0)
        idlest = itertools.chain(itertools.islice(self._anonymous, spare), self._known)
        for number in list(itertools.islice(idlest, self.ceiling // 32 + 1)):
            with suppress(OSError):
                (self._anonymous.pop(number, None) or self._known.pop(number)).shutdown(socket.SHUT_RDWR)


@contextmanager
def accepting(
    listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: SSLContext | None, connections: Connections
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
        connections.shed()
        await asyncio.sleep(_PAUSE_S)
        loop.add_reader(listener, accept)

    def accept() -> None:
        ceiling = connections.ceiling
        try:
            for _ in range(_PER_TURN):
                connection, _ = listener.accept()
                connections.add(connection)
                spawn(connect(connection))
                if connection.fileno() >= ceiling:
                    break
            else:
                return
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of files
            pass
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
