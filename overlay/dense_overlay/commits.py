"""Writing to the table and reading all of it, from any node."""

import asyncio
from contextlib import suppress

import msgpack

from dense_overlay.calls import Calls
from dense_overlay.catch_up import ConfigSync
from dense_overlay.errors import Conflict, OverlayError, Refused, Unreachable
from dense_overlay.replica import Replica
from dense_overlay.table import CONFIG, FIRST_KEY, Command, CommitId, Outcome, Row

MAX_COMMIT_BYTES = 64 << 20
MAX_KEY_CHARACTERS = 4096
RETRY_S = 0.05
ATTEMPT_S = 3.0
GATHER_S = 0.01
"""How long commits that come while another is under way wait, so that they share messages and syncs."""
SLOWEST_BYTES_PER_S = 100_000


def _check(command: Command) -> None:
    """Raise for a bad key or value, since whatever enters the log must apply on every node."""
    for key in (*dict(command.puts), *command.deletes, *dict(command.expect)):
        if not isinstance(key, str) or key < FIRST_KEY or len(key) > MAX_KEY_CHARACTERS:
            raise ValueError(f"a key is printable text of 1 to {MAX_KEY_CHARACTERS} characters, not {key!r:.80}")
    if not all(isinstance(bound, str) for bounds in command.delete_ranges for bound in bounds):
        raise TypeError("a range is a pair of keys")
    values = (*(value for _, value in command.puts), *(value for _, value in command.expect if value is not None))
    if not all(isinstance(value, bytes | bytearray | memoryview) for value in values):
        raise TypeError("values are bytes")


class Commits:
    """Sends each commit to every new leader until one answers. Its id keeps it from applying twice."""

    def __init__(self, calls: Calls, replica: Replica, config_sync: ConfigSync) -> None:
        self._calls, self._replica, self._config_sync = calls, replica, config_sync
        self._open: dict[int, None] = {}
        self._last_number = 0
        self._last_committed = 0
        self._gathering: asyncio.Future[None] | None = None
        calls.serve("overlay.leader.commit", self._commit_as_leader)
        calls.serve("overlay.leader.read", self._read_as_leader)

    async def commit(self, command: Command, timeout: float) -> None:
        _check(command)
        store = self._replica.store
        number = self._last_number = self._last_number + 1
        self._open[number] = None
        try:
            commit_id = CommitId(store.id, store.incarnation, number, next(iter(self._open)))
            encoded = msgpack.packb(command._replace(commit_id=commit_id))
            if len(encoded) > MAX_COMMIT_BYTES:
                raise Refused(f"a commit may hold {MAX_COMMIT_BYTES} bytes, and this one holds {len(encoded)}")
            async with asyncio.timeout(timeout):
                outcome = await self._send_until_answered(encoded)
        except TimeoutError:
            raise Unreachable(f"no majority of the voters confirmed the commit in {timeout:.3g} s") from None
        finally:
            del self._open[number]
        if outcome == Outcome.CONFLICT:
            raise Conflict(f"not as expected: {', '.join(key for key, _ in command.expect):.200}")
        if outcome == Outcome.ABANDONED:
            self._replica.halt("It was restored from a snapshot while it ran, or another copy of it runs. Restart it.")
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

    async def _send_until_answered(self, encoded: bytes) -> int:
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
        raft, answer = self._replica.raft, None
        with suppress(OverlayError):
            if raft.leader == raft.id:
                answer = await self._commit_as_leader(raft.id, encoded)
            elif raft.leader:
                timeout_s = ATTEMPT_S + len(encoded) / SLOWEST_BYTES_PER_S
                answer = await self._calls.ask(raft.leader, "overlay.leader.commit", encoded, timeout=timeout_s)
        return answer

    async def _commit_as_leader(self, sender: str, encoded: bytes) -> tuple[int, int, int]:
        if self._replica.is_proposing:
            if self._gathering is None or self._gathering.done():
                self._gathering = asyncio.ensure_future(asyncio.sleep(GATHER_S))
            await asyncio.shield(self._gathering)
        proposal = self._replica.propose(await self._emptied_if_conflicting(encoded))
        if proposal is None or (outcome := await proposal) is None:
            raise Refused("not the leader")
        return outcome, self._replica.position.at, self._config_sync.version

    async def _emptied_if_conflicting(self, encoded: bytes) -> bytes:
        """Keep a conflicting commit's values out of the log, since they may be ones that have been wiped.

        What is left still conflicts and has the same id, so a repeat of a commit that went through gets its outcome.
        """
        replica, command = self._replica, Command(*msgpack.unpackb(encoded, use_list=False))

        def conflicts() -> bool:
            return any(replica.table.get(key) != value for key, value in command.expect)

        if not conflicts():
            return encoded
        last = replica.raft.log.last  # the sender may have seen entries that this table has yet to show
        await replica.progressed.until(lambda: replica.position.at >= last or replica.raft.leader != replica.raft.id)
        if not replica.leading:
            raise Refused("not the leader")
        if not conflicts():
            return encoded
        key, _ = command.expect[0]
        emptied: bytes = msgpack.packb(Command(expect=[(key, b""), (key, None)], commit_id=command.commit_id))
        return emptied

    async def _read_as_leader(
        self, sender: str, floor: int, prefix: str, after: str, limit: int | None, reverse: bool
    ) -> list[Row]:
        if not self._replica.holds_all or self._replica.position.at < floor:
            raise Refused("this copy is behind")
        return self._replica.table.scan(prefix, after=after, limit=limit, reverse=reverse)
