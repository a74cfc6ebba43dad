"""Writing to the table and reading all of it, from any node."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgpack

from dense_overlay.calls import Calls
from dense_overlay.configuration import ConfigCopy
from dense_overlay.errors import Conflict, OverlayError, Refused, Unreachable
from dense_overlay.replica import Replica
from dense_overlay.table import CONFIG, FIRST_KEY, Command, Outcome, Row, Ticket

MAX_COMMIT_BYTES = 64 << 20
MAX_KEY_CHARACTERS = 4096
RETRY_S = 0.05
ATTEMPT_S = 3.0
SLOWEST_BYTES_PER_S = 100_000


def checked_command(
    puts: Mapping[str, bytes],
    deletes: Iterable[str],
    delete_ranges: Iterable[tuple[str, str]],
    expect: Mapping[str, bytes | None],
) -> Command:
    """Whatever enters the log must apply on every node, so mistakes are caught here."""
    ranges = [(start, end) for start, end in delete_ranges]
    command = Command(list(puts.items()), list(deletes), ranges, list(expect.items()))
    for key in (*puts, *command.deletes, *expect):
        if not isinstance(key, str) or key < FIRST_KEY or len(key) > MAX_KEY_CHARACTERS:
            raise ValueError(f"a key is printable text of 1 to {MAX_KEY_CHARACTERS} characters, not {key!r:.80}")
    if not all(isinstance(bound, str) for bounds in ranges for bound in bounds):
        raise TypeError("a range is a pair of keys")
    values = (*puts.values(), *(value for value in expect.values() if value is not None))
    if not all(isinstance(value, bytes | bytearray | memoryview) for value in values):
        raise TypeError("values are bytes")
    return command


class Commits:
    """A commit is sent to each new leader until one answers. Its ticket keeps it from applying twice."""

    def __init__(self, calls: Calls, replica: Replica, configuration: ConfigCopy) -> None:
        self._calls = calls
        self._replica = replica
        self._configuration = configuration
        self._open: dict[int, None] = {}
        self._last_number = 0
        self._last_committed = 0
        calls.serve("overlay.leader.commit", self._lead_commit)
        calls.serve("overlay.leader.read", self._lead_read)

    async def commit(self, command: Command, timeout: float) -> None:
        store = self._replica.store
        number = self._last_number = self._last_number + 1
        self._open[number] = None
        try:
            ticket = Ticket(store.id, store.incarnation, number, next(iter(self._open)))
            encoded = msgpack.packb(command._replace(ticket=ticket))
            if len(encoded) > MAX_COMMIT_BYTES:
                raise Refused(f"a commit may hold {MAX_COMMIT_BYTES} bytes, and this one holds {len(encoded)}")
            async with asyncio.timeout(timeout):
                outcome = await self._see_through(encoded)
        except TimeoutError:
            raise Unreachable(f"no majority of the voters confirmed the commit in {timeout:.3g} s") from None
        finally:
            del self._open[number]
        if outcome == Outcome.CONFLICT:
            raise Conflict(f"not as expected: {', '.join(key for key, _ in command.expect):.200}")
        if outcome == Outcome.ABANDONED:
            raise Unreachable("a later start of this node has committed since; its data folder may be a copy")

    async def read(self, prefix: str, after: str, limit: int | None, reverse: bool, timeout: float) -> list[Row]:
        replica = self._replica
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                floor = self._last_committed
                while not (prefix.startswith(CONFIG) or (replica.holds_all and replica.position.at >= floor)):
                    if leader := replica.raft.leader:
                        with suppress(OverlayError):
                            query = (max(floor, replica.position.at), prefix, after, limit, reverse)
                            return list(await self._calls.ask(leader, "overlay.leader.read", *query, timeout=timeout))
                    await replica.progressed.wait(RETRY_S)
                return replica.table.scan(prefix, after=after, limit=limit, reverse=reverse)
        raise Unreachable(f"no voter answered the read in {timeout:.3g} s")

    async def _see_through(self, encoded: bytes) -> int:
        replica, failures = self._replica, self._replica.disk_failures
        while not (answer := await self._attempt(encoded)):
            if replica.disk_failures > failures:
                raise Unreachable(f"this node cannot write the cluster's log: {replica.disk_error or 'disk error'}")
            await replica.progressed.wait(RETRY_S)
        outcome, version, config_version = answer
        self._last_committed = max(self._last_committed, version)
        await replica.progressed.until(
            lambda: replica.position.at >= (version if replica.holds_all else config_version)
        )
        return outcome

    async def _attempt(self, encoded: bytes) -> tuple[int, int, int] | None:
        raft = self._replica.raft
        with suppress(OverlayError):
            if raft.leader == raft.id:
                return await self._lead_commit(raft.id, encoded)
            if raft.leader:
                patience = ATTEMPT_S + len(encoded) / SLOWEST_BYTES_PER_S
                outcome, *versions = await self._calls.ask(
                    raft.leader, "overlay.leader.commit", encoded, timeout=patience
                )
                return outcome, versions[0], versions[1]
        return None

    async def _lead_commit(self, sender: str, encoded: bytes) -> tuple[int, int, int]:
        proposal = self._replica.propose(encoded)
        if proposal is None or (outcome := await proposal) is None:
            raise Refused("not the leader")
        return outcome, self._replica.position.at, self._configuration.version

    async def _lead_read(
        self, sender: str, floor: int, prefix: str, after: str, limit: int | None, reverse: bool
    ) -> list[Row]:
        if not self._replica.holds_all or self._replica.position.at < floor:
            raise Refused("this copy is behind")
        return self._replica.table.scan(prefix, after=after, limit=limit, reverse=reverse)
