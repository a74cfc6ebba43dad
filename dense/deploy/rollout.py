"""Bringing every host to this version and these settings, without stopping the cluster."""

import asyncio
import base64
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dense.core.errors import DenseError, InputError
from dense.deploy.health import Crashed, failing_streams, has_older_engine, health_problem, wait_healthy
from dense.deploy.hosts import ConnectedHost, HostGroup, connect_all
from dense.deploy.inventory import Inventory
from dense.deploy.plan import HostPlan, check_key, check_not_older, plan_host, read_key
from dense.deploy.release import Release, build_release
from dense.deploy.ssh import HostFailure
from dense.node.backup import archive
from dense_overlay import keys

_INSTALL_S = 3600.0
_JOIN_ADDRESSES = 5
_CHUNK_BYTES = 4 << 20


async def deploy(
    inventory: Inventory, key_file: Path, say: Callable[[str], None], *, dry_run: bool, backup: Path | None
) -> None:
    secrets, release = inventory.secrets(), build_release(inventory)
    if backup:
        archive.check_key(archive.check(backup), keys.load(key_file))
    async with connect_all(inventory, inventory.hosts, say) as group:
        check_key(group, key_file)
        check_not_older(group, release)
        founding = _is_new(inventory, group, backup)
        if not read_key(key_file) and group.remotes and not dry_run:
            keys.load_or_create(key_file)
            say(f"Made the key file {key_file}. Keep it: whoever can read it controls the cluster.")
        key, plans = read_key(key_file), {}

        async def plan_one(remote: ConnectedHost) -> None:
            plan = plans[remote.host.name] = await plan_host(remote, release, key, secrets)
            steps = "; ".join(plan.describe(remote))
            group.tell(remote.host, f"{'Would' if dry_run else 'Will'} {steps}." if steps else "Nothing to change.")

        await group.each(plan_one)
        if backup and dry_run:
            say(f"Would restore {backup} on the first of them.")
        if key and not dry_run:
            await Rollout(group, release, keys.load(key_file), key, plans).run(founding, backup)
            await _write_env_files(inventory, group, key_file)


def _is_new(inventory: Inventory, group: HostGroup, backup: Path | None) -> bool:
    """Tell whether a cluster must be founded. Raises if that might found a second one beside the first."""
    members = [remote.host.name for remote in group.remotes if remote.state["has_data"]]
    if members and backup:
        raise InputError(f"{members[0]} holds a cluster's data. To replace it, first run with --teardown --purge.")
    if not members and group.remotes and group.failed and inventory.beside(".env").exists():
        raise DenseError(
            "No host that answers holds the cluster's data, and the others may. "
            f"If they are gone for good, delete {inventory.beside('.env')} to found a new cluster."
        )
    return not members


@dataclass(frozen=True)
class Rollout:
    """Carries out the hosts' plans."""

    group: HostGroup
    release: Release
    cluster_keys: keys.Keys
    key_text: str
    plans: dict[str, HostPlan]  # by name

    async def run(self, founding: bool, backup: Path | None) -> None:
        """Install on every host, start the nodes that are down, and only then restart the others one by one."""
        group = self.group
        await group.each(self._prepare)
        if founding:
            await self._found(backup)
        elif not any(remote.state["has_data"] for remote in group.remotes):
            group.say("Every host that holds the cluster's data has failed, so no node was started or stopped.")
            return
        idle = [remote for remote in group.remotes if not remote.state["digest"]]
        waiting = [remote for remote in group.remotes if remote.state["digest"] and self._plan(remote).switch]
        current = [remote for remote in group.remotes if remote not in idle and remote not in waiting]
        healthy = await group.each(self._start, idle) & await group.each(self._check, current)
        await self._upgrade_in_turn(waiting, healthy)
        await group.each(lambda remote: remote.session.ask("set_join", join=self._join(remote)))
        if not group.failed:
            await group.each(lambda remote: remote.session.ask("remove_unused_software"))
            await group.each(self._report_unlisted, group.remotes[:1])

    def _plan(self, remote: ConnectedHost) -> HostPlan:
        return self.plans[remote.host.name]

    def _join(self, remote: ConnectedHost) -> list[str]:
        """List the addresses that a node joins through, first those of hosts that hold the cluster's data."""
        others = sorted(self.group.remotes, key=lambda other: not other.state["has_data"])
        return [str(other.addresses.advertise) for other in others if other is not remote][:_JOIN_ADDRESSES]

    async def _prepare(self, remote: ConnectedHost) -> None:
        plan, ask = self._plan(remote), remote.session.ask
        if plan.give_key:
            await ask("give_key", key=self.key_text)
            await asyncio.sleep(keys.KeyFile.RECHECK_S if remote.state["running"] else 0)  # until the node uses it
        if plan.install:
            wheels = self.release.wheels_for(plan.missing)
            await ask("install", within_s=_INSTALL_S, release=self.release.manifest, wheels=wheels, env=remote.host.env)
            self.group.tell(remote.host, "Installed and compiled.")

    async def _found(self, backup: Path | None) -> None:
        """Found the cluster on the first host that can start alone. The rest join it later."""

        async def start_alone(remote: ConnectedHost) -> None:
            await remote.session.ask("disable")
            if backup:
                await self._restore(remote, backup)
            try:
                await self._start(remote, alone=True)
            except HostFailure:
                with suppress(HostFailure):
                    await remote.session.ask("disable")
                    await remote.session.ask("set_data_aside")
                raise

        for remote in self.group.remotes:
            if await self.group.each(start_alone, [remote]):
                return

    async def _restore(self, remote: ConnectedHost, backup: Path) -> None:
        with backup.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                offset = file.tell() - len(chunk)
                await remote.session.ask("receive_backup", offset=offset, chunk=base64.b64encode(chunk).decode())
        await remote.session.ask("restore", within_s=_INSTALL_S, release=self.release.manifest, env=remote.host.env)
        self.group.tell(remote.host, "Restored the backup.")

    async def _switch(self, remote: ConnectedHost, join: list[str]) -> None:
        plan = self._plan(remote)
        service = plan.service | {"join": join}
        await remote.session.ask("switch", release=self.release.manifest, service=service, files=plan.files)
        self.plans[remote.host.name] = replace(plan, switch=False)

    async def _start(self, remote: ConnectedHost, *, alone: bool = False) -> None:
        join = [] if alone else self._join(remote)
        if not (alone or join or remote.state["has_data"]):
            raise HostFailure("There is no other node left to join.")
        await self._switch(remote, join)
        try:
            await wait_healthy(remote, self.cluster_keys)
        except Crashed:
            await remote.session.ask("disable")
            raise
        await remote.refresh()
        at_boot = remote.state["at_boot"]
        returns = f"{at_boot} starts it at boot" if at_boot else "no systemd or cron here will start it at boot"
        self.group.tell(remote.host, f"Running at {remote.addresses.url}; {returns}.")

    async def _check(self, remote: ConnectedHost) -> None:
        await wait_healthy(remote, self.cluster_keys, started=False)

    async def _report_unlisted(self, remote: ConnectedHost) -> None:
        """Name the members that are dead or not in the inventory, since a deploy retires none."""
        listed = {str(each.addresses.advertise) for each in self.group.remotes}
        for node in (await remote.call(self.cluster_keys))["body"].get("nodes", ()):
            if node["address"] not in listed:
                advice = "--remove and its host's name" if node["alive"] else f"--remove {node['address']}"
                self.group.say(f"The member at {node['address']} is not in the inventory. To retire it, use {advice}")
            elif not node["alive"]:
                self.group.say(f"A dead member was at {node['address']} before. Run: dense retire {node['id']}")

    async def _upgrade_in_turn(self, remotes: list[ConnectedHost], healthy: bool) -> None:
        """Restart nodes until one fails. Unhealthy ones go first, so that none is stopped while another is out."""
        group, answers = self.group, {}

        async def examine(remote: ConnectedHost) -> None:
            answers[remote] = await remote.call(self.cluster_keys)

        await group.each(examine, remotes)
        waiting = sorted(filter(answers.get, remotes), key=lambda one: not health_problem(one, answers[one]))
        tried = []
        while healthy and waiting:
            tried.append(waiting.pop(0))
            healthy = await group.each(self._upgrade, tried[-1:])
        if waiting:
            group.say(f"Stopped at an unhealthy node. Left as they were: {', '.join(t.host.name for t in waiting)}.")
        if not healthy and any(map(has_older_engine, answers.values())):
            await self._keep_one_engine(tried[:-1], tried[-1:], waiting)

    async def _keep_one_engine(
        self, upgraded: list[ConnectedHost], failed: list[ConnectedHost], untouched: list[ConnectedHost]
    ) -> None:
        """After a failed upgrade, leave no nodes of two engines running, or periods would go on waiting.

        While an untouched node has run throughout, the new engine has closed no period, so going back is safe.
        """

        async def put_back(remote: ConnectedHost) -> None:
            await remote.session.ask("switch_back")
            await wait_healthy(remote, self.cluster_keys)
            self.group.tell(remote.host, "Started again as it ran before, so that periods go on.")

        async def stop(remote: ConnectedHost) -> None:
            await remote.session.ask("disable")
            self.group.tell(remote.host, "Stopped, since the upgraded nodes close no period beside its version.")

        if untouched:
            for remote in reversed(upgraded):
                if not await self.group.each(put_back, [remote]):
                    break
        elif len(upgraded) > 1:
            await self.group.each(stop, failed)
        self.group.say("Periods wait for as long as both versions run, and --status shows if they do. Deploy again.")

    async def _upgrade(self, remote: ConnectedHost) -> None:
        already_failing = failing_streams(await remote.call(self.cluster_keys))
        await self._switch(remote, self._join(remote))
        try:
            await wait_healthy(remote, self.cluster_keys, already_failing=already_failing)
        except HostFailure as failure:
            await remote.session.ask("switch_back")
            raise HostFailure(f"{failure}\nIt was started again as it ran before.") from None
        self.group.tell(remote.host, "Restarted, and healthy.")


async def _write_env_files(inventory: Inventory, group: HostGroup, key_file: Path) -> None:
    """Write, beside the inventory, the variables that point commands at the cluster and its certificates."""
    await group.each(ConnectedHost.refresh)
    running = [remote for remote in group.remotes if remote.state["running"]]
    if not running:
        return
    urls = [remote.addresses.url for remote in running]
    certificates = [remote.state["certificate"] for remote in running if remote.addresses.self_signed]
    variables = {"DENSE_NODE": ",".join(urls), "DENSE_KEY": str(key_file)}
    if any(certificates):
        _write(inventory.beside(".pem"), "".join(filter(None, certificates)))
        variables["SSL_CERT_FILE"] = str(inventory.beside(".pem"))
    _write(inventory.beside(".env"), "".join(f"export {name}={shlex.quote(v)}\n" for name, v in variables.items()))
    group.say(f"To point commands at the cluster: . {shlex.quote(str(inventory.beside('.env')))}")


def _write(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
