"""A node's entry point for applications."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dense.core.errors import DenseError, InputError
from dense.graph.graph import ComponentInfo
from dense.ingest.receiver import Receiver
from dense.node import records
from dense.node.apps.clearing import Clearing
from dense.node.apps.leader_loop import LeaderLoop
from dense.node.apps.submission import PURGE, STOP, SUBMIT, Submissions, Submitted
from dense.node.calls import Call
from dense.node.closing.coordinator import STEP_FAILED
from dense.node.delivery.messenger import send_test
from dense.node.history import History
from dense.node.hosting.directory import ComponentFinder, offer_components
from dense.node.hosting.jobs import COMPONENT_INFO, Jobs
from dense.node.hosting.runners import RunnerFactory
from dense.node.index.archive import Archive
from dense.node.index.indexer import Indexers
from dense.node.readings.bulletins import BulletinReader
from dense.node.readings.devices import DeviceRequests
from dense.node.readings.messages import ANSWERS, BIDS
from dense.node.readings.pricing import Pricing
from dense.node.readings.worker import Worker
from dense.node.records import APPS, App
from dense.node.status import AppStatus
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

APP_STATUS = Call[[], dict[str, AppStatus]]("status", 3, patience_s=0)


class AppService:
    """Wires up a node's part in every application, and answers for the whole cluster by asking the leader."""

    def __init__(
        self,
        peer: Peer,
        *,
        folder: Path,
        receiver_for: Callable[[DeviceRequests], Receiver] | None = None,
        runners: RunnerFactory | None = None,
    ) -> None:
        """Sources need `receiver_for`."""
        self._peer, self._runners = peer, runners or RunnerFactory(peer.offload)
        self._directory, history = ComponentFinder(peer), History(peer)
        self._worker = Worker(peer, self._runners, folder)
        self.devices = DeviceRequests(peer, self._worker)
        self._jobs = Jobs(peer, self._runners, folder, receiver_for(self.devices) if receiver_for else None)
        self._leader_loop = LeaderLoop(peer, self._directory)
        self.allowances = self._leader_loop.allowances
        submissions = self._submissions = Submissions(peer, self._directory, self._leader_loop)
        self._clearing = Clearing(peer, self._leader_loop, submissions.one_at_a_time)
        PURGE.serve(peer, submissions.purge)
        SUBMIT.serve(peer, submissions.submit)
        STOP.serve(peer, submissions.stop)
        STEP_FAILED.serve(peer, submissions.stop_users)
        APP_STATUS.serve(peer, self._leader_loop.status)
        ANSWERS.serve(peer, self._leader_loop.take_answers)
        BIDS.serve(peer, Pricing(peer, self.devices, self._worker).quote)
        BulletinReader(peer, self.devices, self._worker)
        peer.table.watch(APPS, lambda key, value: self._worker.forget_changed(key.removeprefix(APPS)))
        self.history, self.latest, self.around = history.periods, history.latest, history.around
        self.estimates, self.has_estimates, self.follow = history.estimates, history.has_estimates, history.follow
        self.events = Archive(peer)
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Start the node's tasks, and return once other nodes can find its components. Join the cluster first."""
        jobs = self._leader_loop.run, self._worker.run, self._jobs.run, self._submissions.run, self._clearing.run
        self._tasks = [self._peer.keep_running(job) for job in (*jobs, Indexers(self._peer).run)]
        await offer_components(self._peer, self._runners.names())

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def submit(self, text: str, files: Mapping[str, bytes] | None = None, source: str = "app.yaml") -> Submitted:
        """Start an application, or update the one with its name. `source` is the file's name, for errors."""
        submitted = await SUBMIT.ask_leader(self._peer, text, dict(files or {}), source)
        await self._catch_up(submitted.app)
        return submitted

    async def stop_app(self, name: str) -> None:
        """Stop an application. Its history stays for as long as its graph said to keep it."""
        await self._catch_up(await STOP.ask_leader(self._peer, name))

    async def purge_app(self, name: str) -> int:
        """Stop an application and delete all that is kept of it. Return the number of that erasure."""
        number = await PURGE.ask_leader(self._peer, name)
        await self._peer.commit({})
        return number

    async def status(self) -> dict[str, AppStatus]:
        return await APP_STATUS.ask_leader(self._peer)

    async def test_messages(self, name: str) -> list[dict[str, str | None]]:
        """Send a test message through each `notify` sink of an application. Returns each `sink` with its `error`."""
        app = records.find(self._peer.table, name)
        if not (sinks := [part for part in app.graph.parts if part.is_for_people]):
            raise InputError(f"{name} has no notify sink. Add: page: {{use: notify, input: events, url_env: NAME}}")
        return await asyncio.gather(*(send_test(self._peer, self._directory, app, sink) for sink in sinks))

    async def components(self) -> list[dict[str, Any]]:
        listed, names = [], await self._directory.names()
        holders = await asyncio.gather(*(self._directory.holders(use, max_age_s=0) for use in names))
        for use, nodes in zip(names, holders, strict=True):
            if not nodes:
                continue
            info = ComponentInfo(use, "unknown", [], [], None, False, 1, "It cannot be loaded.", "", {})
            with suppress(OverlayError, DenseError):
                info = await COMPONENT_INFO.ask(self._peer, nodes[0], use) or info
            listed.append(vars(info) | {"nodes": nodes})
        return listed

    async def _catch_up(self, app: App) -> None:
        """Wait until this node's table shows a change, so that the caller's next request finds it."""
        if records.lookup(self._peer.table, app.name) != app:
            with suppress(OverlayError):
                await self._peer.commit({})
