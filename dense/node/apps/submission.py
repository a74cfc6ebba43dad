"""Starting, updating and stopping applications."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dense.core import codec
from dense.core.errors import InputError
from dense.core.units import SECOND_US
from dense.graph.document import suggest
from dense.graph.draft import Draft, check_size, read_draft
from dense.graph.graph import Graph, Port, Role
from dense.graph.registry import Examined, is_built_in
from dense.ingest.refusals import Unavailable
from dense.node import records, roster, timeline
from dense.node.apps.admission import admit
from dense.node.apps.compose import compose, follows_on, without
from dense.node.apps.leader_loop import LeaderLoop
from dense.node.apps.learnt import keeping_learnt, waits_for_routine
from dense.node.apps.retention import Retention, copy_history
from dense.node.apps.rewind import keep_rewinding
from dense.node.calls import Call, require_leading
from dense.node.delivery import spool
from dense.node.delivery.outbox import OutboxCursor
from dense.node.failures import Unable
from dense.node.flow import (
    COMPLETE,
    COORDINATORS,
    FLOWS,
    REVISION,
    TIME_ZONE,
    Flow,
    final_until_us,
    progress_prefix,
    results_prefix,
)
from dense.node.hosting.directory import ComponentFinder, find_flows
from dense.node.hosting.jobs import EXAMINE
from dense.node.records import APPS, OUTBOX, App, estimates_prefix, last_key
from dense_overlay.errors import Conflict, OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

MAX_APPS = 256
_ENABLED = "Its disabled sinks are tried again, from the first notice that they missed."
_ZONE_KEPT = "It keeps the time zone {}, and so its routine. Another `tz` starts the routine afresh."


@codec.storable("runtime.Submitted")
@dataclass(frozen=True)
class Submitted:
    """The leader's answer to a submitted graph."""

    app: App
    updated: bool
    notes: list[str]


SUBMIT = Call[[str, dict[str, bytes], str], Submitted]("submit", 300)
STOP = Call[[str], App]("stop", 15)
PURGE = Call[[str], int]("purge", 300)


@dataclass
class _Change:
    """What one commit does to an application and the flows."""

    app: App
    flows: dict[str, Flow]  # all of them, afterwards
    notes: list[str] = field(default_factory=list)
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: list[str] = field(default_factory=list)
    cleared: list[str] = field(default_factory=list)  # prefixes
    new_run: bool = False  # of a replay, whose times may come again
    expect: dict[str, bytes | None] = field(default_factory=dict)


class Submissions:
    """Checks changes to applications and commits them. It runs on the leader, which holds the whole table."""

    def __init__(self, peer: Peer, directory: ComponentFinder, leader_loop: LeaderLoop) -> None:
        self._peer, self._directory, self._leader_loop = peer, directory, leader_loop
        self.one_at_a_time = asyncio.Lock()  # so that two applications are not promised the same capacity

    async def run(self) -> None:
        await keep_rewinding(self._peer, self._leader_loop, self.one_at_a_time)

    async def submit(self, text: str, files: dict[str, bytes], source: str) -> Submitted:
        require_leading(self._peer)
        roster.require_upgraded(self._peer)
        check_size(files)
        draft = (await self._peer.offload(read_draft, text, source)).with_learnt(files)
        examined = {name: await self._examine(draft, name, files) for name in draft.entries}
        graph = await self._peer.offload(draft.wire, examined)
        async with self.one_at_a_time:
            self._leader_loop.sync()
            graph = keeping_learnt(graph, self._peer.table)
            before = records.lookup(self._peer.table, graph.name)
            updated = before is not None and before.running
            kept = []
            if before is not None and before.running and graph.auto_tz and not before.graph.auto_tz:
                graph, kept = graph.in_zone(before.graph.tz), [_ZONE_KEPT.format(before.graph.tz)]
            if before is not None and before.running and before.graph == records.lightened(graph):
                if disabled := self._disabled(graph):
                    await self._peer.commit({}, deletes=disabled)
                return Submitted(before, updated, kept + [_ENABLED] * bool(disabled))
            if before is not None and graph.replay and not before.graph.replay:
                message = f"{graph.name} has live history, which a replay would overwrite."
                raise draft.document.refuse([(["clock"], f"{message} Give the replay another name.")])
            if not updated and len(records.running(self._peer.table)) >= MAX_APPS:
                raise InputError(f"{MAX_APPS} applications are running, which is the limit. Stop one first.")
            notes, costs_s = await admit(self._peer, self._directory, self._leader_loop, draft, graph)
            offered = await find_flows(self._peer, graph.stream)
            if before is not None and before.graph.replay and not before.running:
                await self._leader_loop.finish_notices(graph.name)
            change = await self._commit(lambda flows: self._starting(graph, flows, offered))
            self._leader_loop.assume_costs(graph.name, costs_s)
        return Submitted(change.app, updated, kept + notes + change.notes)

    async def stop(self, name: str, failure: str | None = None) -> App:
        def stopping(flows: dict[str, Flow]) -> _Change:
            app = records.zoned(self._peer.table, records.find(self._peer.table, name))
            stopped = replace(app, stopped_us=timeline.agreed_us(self._peer), failure=failure) if app.running else app
            return _Change(stopped, without(flows, name))

        return (await self._commit(stopping)).app

    async def purge(self, name: str) -> int:
        """Stop an application, and delete it without waiting for its sinks. Return the number of that erasure."""
        roster.require_upgraded(self._peer, "No purge is taken")
        async with self.one_at_a_time:
            return await Retention(self._peer, await self.stop(name), []).purge()

    async def stop_users(self, flow: str, step: str, failure: str) -> None:
        """Stop the applications whose step holds up others. If it holds up no other, the flow keeps trying."""
        async with self.one_at_a_time:
            sharing = [app for app in records.running(self._peer.table) if app.flow == flow]
            users = [app.name for app in sharing if step in app.steps.values()]
            if len(users) == len(sharing):
                return
            for name in users:
                log.error("Stopping %s, which holds up other applications: %s", name, failure)
                await self.stop(name, failure)

    async def _examine(self, draft: Draft, name: str, files: dict[str, bytes]) -> Examined:
        """Return the answer of the first node that can run a component, or else of the first that has it."""
        entry, peer = draft.entries[name], self._peer
        nodes = await self._directory.holders(entry.use, max_age_s=0)
        if not nodes:
            await self._directory.lacking(entry.use)  # it raises while a node that has just started may yet offer it
            hint = suggest(entry.use, await self._directory.names())
            hint += " A package's components appear when a node that has it starts."
            return Examined(None, problems=[(["use"], f"No node has a component named {entry.use!r}. {hint}")])
        answers, where = [], [draft.header.name, name, draft.stream()]
        named = {path: content for path, content in files.items() if path in entry.settings.values()}
        for node in sorted(nodes, key=lambda node: node != peer.id):
            try:
                examined = await EXAMINE.ask(peer, node, entry.use, entry.settings, named, where)
            except (Unable, OverlayError):
                continue
            answers.append(examined)
            if examined.info and examined.info.role == Role.STEP and is_built_in(entry.use):
                return await self._on_every_node(examined, entry.use)
            if not examined.problems or (examined.info and all(place for place, _ in examined.problems)):
                return examined
        if not answers:
            raise Unavailable(f"No node that has {entry.use} answers just now.")
        return answers[0]

    async def _on_every_node(self, examined: Examined, use: str) -> Examined:
        """Nodes of different versions may have different steps."""
        lacking = await self._directory.lacking(use)
        problem = f"{use} runs on every node, and {', '.join(lacking)} does not have it. Upgrade or retire that node."
        return replace(examined, problems=[(["use"], problem)]) if lacking else examined

    def _starting(self, graph: Graph, flows: dict[str, Flow], offered: set[str]) -> _Change:
        roster.require_upgraded(self._peer)  # an older node may have joined while the graph was examined
        table, name, now_us = self._peer.table, graph.name, self._now_us()
        before, notes = records.lookup(table, name), []
        apps = self._leader_loop.apps.values()
        slow = {tasks.app.flow for tasks in apps if tasks.closing_s * SECOND_US > graph.deadline_us}
        shareable = offered if graph.replay else offered - slow
        flows = compose(flows, graph, new_id=self._new_id, now_us=now_us, shareable=shareable)
        flow = next(flow for flow in flows.values() if name in flow.users)
        if others := ", ".join(sorted(set(flow.users) - {name})):
            notes.append(f"It shares the stream {graph.stream}, and any components that agree, with {others}.")
        elif before is None or before.flow != flow.id:
            notes += waits_for_routine(graph)
        app = App(records.lightened(graph), flow.id, flow.users[name], now_us)
        roles = {part.name: part.role for part in before.graph.parts} if before else {}
        kept = {part.name for part in graph.parts if roles.get(part.name) == part.role}
        dropped = [prefix for part in roles if part not in kept for prefix in spool.prefixes(name, part)]
        disabled = self._disabled(graph)
        notes += [_ENABLED] * bool(disabled)
        if before is None or (before.flow != flow.id and before.graph.replay):
            cleared = [*records.history_prefixes(name), *dropped]
            return _Change(app, flows, notes, deletes=disabled, cleared=cleared, new_run=True)
        if before.flow != flow.id and before.running:
            notes.append("It has moved to another presence, so its open events end, and its routine starts afresh.")
        gone = [key for key, _ in table.scan(f"{OUTBOX}{name}/") if key.rpartition("/")[2] not in kept]
        end = OutboxCursor(last_key(table, results_prefix(name)), last_key(table, estimates_prefix(name)))
        new_sinks = [sink.name for sink in graph.having(Role.SINK) if sink.name not in kept]
        puts = {records.cursor_key(name, sink): codec.pack(end) for sink in new_sinks}
        app = replace(app, created_us=before.created_us, rewound_us=before.rewound_us)
        app = replace(app, promised_keeps=before.promised_keeps)
        if before.graph.study and graph.keep_us > before.graph.keep_us:
            app = replace(app, promised_keeps=[*(before.promised_keeps or ()), [now_us, before.graph.keep_us]])
            notes.append("The periods so far are still kept only as long as their participants were told.")
        change = _Change(app, flows, notes, puts, gone + disabled, dropped)
        if before.flow != flow.id and final_until_us(self._peer, flow) < end.end_us:
            change.cleared.append(records.index_prefix(name))  # the flow may publish between the indexed periods
        for part in before.graph.giving(Port.EVENTS):
            if end.results and not (before.running and follows_on(before, app, flow, part.name)):
                key, version = records.break_key(name, end.end_us, part.name), f"{progress_prefix(before.flow)}version"
                change.puts[key] = b"changed" if before.running else b"stopped"
                change.expect = (
                    {version: table.get(version)} if before.running else {}
                )  # so that no period comes between
        return change

    def _disabled(self, graph: Graph) -> list[str]:
        """Return the keys that mark any of a graph's sinks as disabled."""
        spools = [spool.Spool(self._peer.table, graph.name, sink.name) for sink in graph.having(Role.SINK)]
        return [each.disabled_key for each in spools if each.disabled]

    async def _commit(self, decide: Callable[[dict[str, Flow]], _Change]) -> _Change:
        """Write an application and its flows at once, unless another change has come between."""
        peer = self._peer
        while True:
            require_leading(peer)
            stored = {key.removeprefix(FLOWS): packed for key, packed in peer.table.scan(FLOWS)}
            change = decide({flow: codec.unpack(packed) for flow, packed in stored.items()})
            packed_flows = {flow: codec.pack(value) for flow, value in change.flows.items()}
            puts = {FLOWS + flow: packed for flow, packed in packed_flows.items() if packed != stored.get(flow)}
            puts |= change.puts | {APPS + change.app.name: codec.pack(change.app), REVISION: self._new_id().encode()}
            ended = sorted(stored.keys() - change.flows.keys())
            expect = {key: peer.table.get(key) for key in (REVISION, APPS + change.app.name)} | change.expect
            try:
                if change.new_run and last_key(peer.table, results_prefix(change.app.name)):
                    puts |= await self._keep_earlier_run(change)
                await peer.commit(
                    puts,
                    deletes=[
                        *change.deletes,
                        *(prefix + flow for flow in ended for prefix in (FLOWS, COMPLETE, COORDINATORS, TIME_ZONE)),
                    ],
                    delete_ranges=map(records.prefix_range, [*change.cleared, *map(progress_prefix, ended)]),
                    expect=expect,
                )
                return change
            except Conflict:
                await asyncio.sleep(0.01)
            except OverlayError as error:
                raise Unavailable(f"The cluster cannot store the change just now: {error}") from None

    async def _keep_earlier_run(self, change: _Change) -> dict[str, bytes]:
        if (before := records.lookup(self._peer.table, change.app.name)) is None:
            return {}  # the rows are those of a copy that was cut short
        kept = await copy_history(self._peer, before, timeline.agreed_us(self._peer))
        change.notes.append(f"This is a new run. The results of the earlier one are kept as {kept.name}.")
        return {APPS + kept.name: codec.pack(kept)}

    def _new_id(self) -> str:
        return f"{self._peer.random.getrandbits(48):012x}"

    def _now_us(self) -> int:
        return round(self._peer.now() * SECOND_US)
