"""Bringing every host to this version and these settings, without stopping the cluster."""

import asyncio
import base64
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dense.core.errors import DenseError, InputError
from dense.deploy.changes import Change, Key, check_key, read_key, work_out
from dense.deploy.fleet import Fleet, Target, reach
from dense.deploy.health import Crashed, complaint, failing_streams, wait_healthy
from dense.deploy.inventory import Inventory
from dense.deploy.release import Release, build_release
from dense.deploy.ssh import HostFailure
from dense.node.backup import archive
from dense_overlay import keys

_INSTALL_S = 3600.0
_JOIN_TARGETS = 5
_CHUNK_BYTES = 4 << 20
_RECOVER_S = 30.0  # for a node that was left alone to be healthy


async def deploy(
    inventory: Inventory, key_file: Path, say: Callable[[str], None], *, dry_run: bool, backup: Path | None
) -> None:
    secrets, release = inventory.secrets(), build_release(inventory)
    if backup:
        archive.check_key(archive.check(backup), keys.load(key_file))
    async with reach(inventory, inventory.hosts, say) as fleet:
        check_key(fleet, key_file)
        founding = _is_new(inventory, fleet, backup)
        if not read_key(key_file) and fleet.targets and not dry_run:
            keys.load_or_create(key_file)
            say(f"Made the key file {key_file}. Keep it: whoever can read it controls the cluster.")
        key, changes = read_key(key_file), {}

        async def plan(target: Target) -> None:
            change = changes[target.host.name] = await work_out(target, release, key, secrets)
            steps = "; ".join(change.describe(target))
            fleet.tell(target.host, f"{'Would' if dry_run else 'Will'} {steps}." if steps else "Nothing to change.")

        await fleet.each(plan)
        if backup and dry_run:
            say(f"Would restore {backup} on the first of them.")
        if key and not dry_run:
            await Rollout(fleet, release, key, changes).run(founding, backup)
            await _write_pointers(inventory, fleet, key_file)


def _is_new(inventory: Inventory, fleet: Fleet, backup: Path | None) -> bool:
    """A second cluster must never be founded beside the first."""
    members = [target.host.name for target in fleet.targets if target.found["has_data"]]
    if members and backup:
        raise InputError(f"{members[0]} holds a cluster's data. To replace it, first run with --teardown --purge.")
    if not members and fleet.targets and fleet.failed and inventory.beside(".env").exists():
        raise DenseError(
            "No host that answers holds the cluster's data, and the others may. "
            f"If they are gone for good, delete {inventory.beside('.env')} to found a new cluster."
        )
    return not members


@dataclass(frozen=True)
class Rollout:
    fleet: Fleet
    release: Release
    key: Key
    changes: dict[str, Change]  # by name

    async def run(self, founding: bool, backup: Path | None) -> None:
        """Nothing is stopped until every host has installed and compiled, and every stopped node has started."""
        fleet = self.fleet
        await fleet.each(self._prepare)
        if founding:
            await self._found(backup)
        elif not any(target.found["has_data"] for target in fleet.targets):
            fleet.say("Every host that holds the cluster's data has failed, so no node was started or stopped.")
            return
        idle = [target for target in fleet.targets if not target.found["digest"]]
        waiting = [target for target in fleet.targets if target.found["digest"] and self._change(target).switch]
        current = [target for target in fleet.targets if target not in idle and target not in waiting]
        healthy = await fleet.each(self._start, idle) & await fleet.each(self._check, current)
        waiting = await self._sick_first(waiting)
        while healthy and waiting:
            healthy = await fleet.each(self._upgrade, [waiting.pop(0)])
        if waiting:
            fleet.say(f"Stopped at an unhealthy node. Left as they were: {', '.join(t.host.name for t in waiting)}.")
        await fleet.each(lambda target: target.session.ask("set_join", join=self._join(target)))
        if not fleet.failed:
            await fleet.each(lambda target: target.session.ask("tidy"))
            await fleet.each(self._name_strangers, fleet.targets[:1])

    def _change(self, target: Target) -> Change:
        return self.changes[target.host.name]

    def _join(self, target: Target) -> list[str]:
        """Hosts that hold the cluster's data come first."""
        others = sorted(self.fleet.targets, key=lambda other: not other.found["has_data"])
        return [str(other.placing.advertise) for other in others if other is not target][:_JOIN_TARGETS]

    async def _prepare(self, target: Target) -> None:
        change, ask = self._change(target), target.session.ask
        if change.give_key:
            await ask("give_key", key=self.key.text)
            await asyncio.sleep(keys.KeyFile.RECHECK_S if target.found["running"] else 0)  # until the node uses it
        if change.install:
            wheels = self.release.parcel(change.missing)
            await ask("install", within_s=_INSTALL_S, release=self.release.outline, wheels=wheels, env=target.host.env)
            self.fleet.tell(target.host, "Installed and compiled.")

    async def _found(self, backup: Path | None) -> None:
        """The first host that can start alone does, and the rest join it."""

        async def found(target: Target) -> None:
            await target.session.ask("disable")
            if backup:
                await self._restore(target, backup)
            try:
                await self._start(target, alone=True)
            except HostFailure:
                with suppress(HostFailure):
                    await target.session.ask("disable")
                    await target.session.ask("set_data_aside")
                raise

        for target in self.fleet.targets:
            if await self.fleet.each(found, [target]):
                return

    async def _restore(self, target: Target, backup: Path) -> None:
        with backup.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                offset = file.tell() - len(chunk)
                await target.session.ask("receive_backup", offset=offset, chunk=base64.b64encode(chunk).decode())
        await target.session.ask("restore", within_s=_INSTALL_S, release=self.release.outline, env=target.host.env)
        self.fleet.tell(target.host, "Restored the backup.")

    async def _switch(self, target: Target, join: list[str]) -> None:
        change = self._change(target)
        service = change.service | {"join": join}
        await target.session.ask("switch", release=self.release.outline, service=service, files=change.files)
        self.changes[target.host.name] = replace(change, switch=False)

    async def _start(self, target: Target, *, alone: bool = False) -> None:
        join = [] if alone else self._join(target)
        if not (alone or join or target.found["has_data"]):
            raise HostFailure("There is no other node left to join.")
        await self._switch(target, join)
        try:
            await wait_healthy(target, self.key.keys)
        except Crashed:
            await target.session.ask("disable")
            raise
        target.found = await target.session.ask("look", tls_cert=None)
        at_boot = target.found["at_boot"]
        returns = f"{at_boot} starts it at boot" if at_boot else "no systemd or cron here will start it at boot"
        self.fleet.tell(target.host, f"Running at {target.placing.url}; {returns}.")

    async def _check(self, target: Target) -> None:
        await wait_healthy(target, self.key.keys, started=False, wait_s=_RECOVER_S)

    async def _name_strangers(self, target: Target) -> None:
        """Taking a host out of the inventory does not take it out of the cluster."""
        listed = {str(each.placing.advertise) for each in self.fleet.targets}
        for node in (await target.call(self.key.keys))["body"].get("nodes", ()):
            if node["address"] not in listed:
                self.fleet.say(f"The member at {node['address']} is not in the inventory. To retire it, use --remove.")
            elif not node["alive"]:
                self.fleet.say(f"A dead member was at {node['address']} before. Run: dense retire {node['id']}")

    async def _sick_first(self, targets: list[Target]) -> list[Target]:
        """So that a healthy node is not stopped while another is out."""
        sick = []

        async def examine(target: Target) -> None:
            if complaint(target, await target.call(self.key.keys)):
                sick.append(target)

        await self.fleet.each(examine, targets)
        return sorted((one for one in targets if one in self.fleet.targets), key=lambda one: one not in sick)

    async def _upgrade(self, target: Target) -> None:
        excused = failing_streams(await target.call(self.key.keys))
        await self._switch(target, self._join(target))
        try:
            await wait_healthy(target, self.key.keys, excused=excused)
        except HostFailure as failure:
            await target.session.ask("switch_back")
            raise HostFailure(f"{failure}\nIt was started again as it ran before.") from None
        self.fleet.tell(target.host, "Restarted, and healthy.")


async def _write_pointers(inventory: Inventory, fleet: Fleet, key_file: Path) -> None:
    """Beside the inventory: the variables that point commands at the cluster, and the certificates to trust."""

    async def look_again(target: Target) -> None:
        target.found = await target.session.ask("look", tls_cert=None)

    await fleet.each(look_again)
    running = [target for target in fleet.targets if target.found["running"]]
    if not running:
        return
    urls = [target.placing.url for target in running]
    certificates = [target.found["certificate"] for target in running if target.placing.self_signed]
    variables = {"DENSE_NODE": ",".join(urls), "DENSE_KEY": str(key_file)}
    if any(certificates):
        _write(inventory.beside(".pem"), "".join(filter(None, certificates)))
        variables["SSL_CERT_FILE"] = str(inventory.beside(".pem"))
    _write(inventory.beside(".env"), "".join(f"export {name}={shlex.quote(v)}\n" for name, v in variables.items()))
    fleet.say(f"To point commands at the cluster: . {shlex.quote(str(inventory.beside('.env')))}")


def _write(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
