"""Status, logs, removing a host, and teardown."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dense.core.errors import DenseError, InputError
from dense.deploy.addresses import addresses_of
from dense.deploy.health import WAIT_S, health_problem, upgrade_wait
from dense.deploy.hosts import ConnectedHost, HostGroup, connect_all
from dense.deploy.inventory import Host, Inventory
from dense.deploy.plan import check_key
from dense.deploy.ssh import HostFailure
from dense_overlay import keys
from dense_overlay.links.addresses import Address

Say = Callable[[str], None]
HEADINGS = ["Host", "State", "Node", "Release", "Crashes", "At boot", "URL"]


async def status(inventory: Inventory, key_file: Path, say: Say, show: Callable[[list[list[str]]], None]) -> None:
    """Shows a row of HEADINGS for each host. Fails unless all are healthy."""
    async with connect_all(inventory, inventory.hosts, say) as group:
        check_key(group, key_file)
        rows = {host.name: [host.name, "unreachable", "", "", "", "", ""] for host in inventory.hosts}

        async def describe(remote: ConnectedHost) -> None:
            state, row = remote.state, rows[remote.host.name]
            if not state["software"]:
                row[1] = "not deployed"
                raise HostFailure("Not deployed.")
            answer = await remote.call(keys.load(key_file))
            problem = health_problem(remote, answer, already_failing=()) or upgrade_wait(answer)
            health = "healthy" if not problem else "unhealthy" if answer["running"] else "stopped"
            release = state["software"][1].partition("-")[2]
            row[1:5] = health, answer["body"].get("node", ""), release, str(answer["exits"])
            row[5:] = state["at_boot"] or "no", remote.addresses.url
            if problem:
                raise HostFailure(problem)

        await group.each(describe)
        show(list(rows.values()))


async def logs(inventory: Inventory, say: Say, lines: int) -> None:
    async with connect_all(inventory, inventory.hosts, say) as group:
        tails: dict[str, list[str]] = {}

        async def fetch(remote: ConnectedHost) -> None:
            tails[remote.host.name] = await remote.session.ask("logs", lines=lines)

        await group.each(fetch)
        for remote in group.remotes:
            for line in tails[remote.host.name] or ["There is no log."]:
                group.tell(remote.host, line)


async def teardown(inventory: Inventory, say: Say, *, purge: bool, dry_run: bool) -> None:
    async with connect_all(inventory, inventory.hosts, say) as group:
        if not dry_run:
            await group.each(lambda remote: remote.session.ask("disable"))
        await group.each(lambda remote: _uninstall(group, remote, purge=purge, dry_run=dry_run))
    if purge and not dry_run:
        for suffix in (".env", ".pem"):
            inventory.beside(suffix).unlink(missing_ok=True)


async def remove(inventory: Inventory, key_file: Path, say: Say, name: str, *, purge: bool, dry_run: bool) -> None:
    """Stop the node, wait until others hold all that it held, and retire it.

    A dead host can be removed too. If it is no longer listed, `name` may also be its node's link address or id.
    """
    host, cluster_keys = inventory.find(name), keys.load(key_file)
    if host not in inventory.hosts and await _remove_dead_member(inventory, key_file, say, name, dry_run=dry_run):
        return
    async with connect_all(inventory, inventory.hosts + [host] * (host not in inventory.hosts), say) as group:
        check_key(group, key_file)
        leaving = next((remote for remote in group.remotes if remote.host == host), None)
        others = [remote for remote in group.remotes if remote is not leaving]
        survivor, cluster = await _healthy_host(others, cluster_keys)
        address = leaving.state["advertise"] if leaving else str(addresses_of(host, host.host).advertise)
        taken = [remote.state["advertise"] for remote in others]
        members = [node for node in cluster["nodes"] if node["address"] == address and address not in taken]
        if not leaving and not members:
            members = [_dead_member_on(host, cluster["nodes"], listed=host in inventory.hosts, taken=taken)]
        if not leaving and any(node["alive"] for node in members):
            raise DenseError(f"The node on {host.name} is alive, and cannot be stopped without SSH.")
        if leaving and not dry_run:
            await leaving.session.ask("disable")
        for node in members:
            if not dry_run:
                await _retire(survivor, cluster_keys, node["id"])
            group.tell(host, f"{'Would retire' if dry_run else 'Retired'} node {node['id']}.")
        if leaving:
            if address and not dry_run:
                await leaving.session.ask("set_data_aside")
            await _uninstall(group, leaving, purge=purge, dry_run=dry_run)
        group.failed.pop(host.name, None)
        if host in inventory.hosts and not dry_run:
            say(f"Take {host.name} out of {inventory.path}, or the next deploy adds it again as a new node.")


async def _remove_dead_member(inventory: Inventory, key_file: Path, say: Say, name: str, *, dry_run: bool) -> bool:
    """Retire the dead members that have this link address or id, and say whether there were any."""
    cluster_keys = keys.load(key_file)
    async with connect_all(inventory, inventory.hosts, lambda text: None) as group:
        check_key(group, key_file)
        survivor, cluster = await _healthy_host(group.remotes, cluster_keys)
        dead = [node["id"] for node in cluster["nodes"] if not node["alive"] and name in (node["address"], node["id"])]
        for node in dead:
            if not dry_run:
                await _retire(survivor, cluster_keys, node)
            say(f"{name}: {'Would retire' if dry_run else 'Retired'} node {node}.")
        group.failed.clear()  # one healthy host was all that this needed
    return bool(dead)


def _dead_member_on(host: Host, nodes: list[dict[str, Any]], *, listed: bool, taken: list[str]) -> dict[str, Any]:
    """Find the node of a host whose ports were given in a line that is gone: the one dead member at its name."""
    dead = [node for node in nodes if not node["alive"]]
    there = [node for node in dead if Address.parse(node["address"], 0).host == host.host]
    if len(there) == 1 and not listed and there[0]["address"] not in taken:
        return there[0]
    choices = "; ".join(f"--remove {node['id']} for the one at {node['address']}" for node in dead)
    advice = f"To retire a dead member, use {choices}." if dead else "No member is dead. See: dense status"
    raise InputError(f"It is not known which member is on {host.name}. {advice}")


async def _healthy_host(others: list[ConnectedHost], cluster_keys: keys.Keys) -> tuple[ConnectedHost, dict[str, Any]]:
    for remote in others:
        if not health_problem(remote, answer := await remote.call(cluster_keys)):
            return remote, answer["body"]
    raise DenseError("No other host has a healthy node to take over. To stop the whole cluster, use --teardown.")


async def _retire(survivor: ConnectedHost, cluster_keys: keys.Keys, node: str) -> None:
    deadline = time.monotonic() + WAIT_S
    while time.monotonic() < deadline:
        answer = await survivor.call(cluster_keys)
        regions = [region for stream in answer["body"].get("streams", ()) for region in stream["regions"]]
        holds = any(node in (region["owner"], region["standby"]) for region in regions)
        if not (holds or health_problem(survivor, answer)):
            answer = await survivor.call(cluster_keys, "DELETE", f"/v1/nodes/{node}")
            if answer["status"] == 200:
                return
        await asyncio.sleep(0.5)
    raise DenseError(f"Node {node} is stopped, but the others have not taken over its regions. It was not retired.")


async def _uninstall(group: HostGroup, remote: ConnectedHost, *, purge: bool, dry_run: bool) -> None:
    if dry_run:
        group.tell(remote.host, f"Would stop the node, uninstall it, and {'delete' if purge else 'keep'} its data.")
        return
    kept = await remote.session.ask("uninstall", purge=purge)
    group.tell(remote.host, f"Stopped and uninstalled. {f'Its data stays in {kept}' if kept else 'No data is left.'}")
