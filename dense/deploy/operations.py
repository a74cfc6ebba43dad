"""Status, logs, removing a host, and teardown."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dense.core.errors import DenseError, InputError
from dense.deploy.changes import check_key
from dense.deploy.fleet import Fleet, Target, reach
from dense.deploy.health import WAIT_S, complaint
from dense.deploy.inventory import Inventory
from dense.deploy.placing import place
from dense.deploy.ssh import HostFailure
from dense_overlay import keys

Say = Callable[[str], None]
HEADINGS = ["Host", "State", "Node", "Release", "Crashes", "At boot", "URL"]


async def status(inventory: Inventory, key_file: Path, say: Say, show: Callable[[list[list[str]]], None]) -> None:
    """Shows a row of HEADINGS for each host. Fails unless all are healthy."""
    async with reach(inventory, inventory.hosts, say) as fleet:
        check_key(fleet, key_file)
        rows = {host.name: [host.name, "unreachable", "", "", "", "", ""] for host in inventory.hosts}

        async def describe(target: Target) -> None:
            found, row = target.found, rows[target.host.name]
            if not found["software"]:
                row[1] = "not deployed"
                raise HostFailure("Not deployed.")
            answer = await target.call(keys.load(key_file))
            wrong = complaint(target, answer, excused=())
            state = "healthy" if not wrong else "unhealthy" if answer["running"] else "stopped"
            release = found["software"][1].partition("-")[2]
            row[1:5] = state, answer["body"].get("node", ""), release, str(answer["exits"])
            row[5:] = found["at_boot"] or "no", target.placing.url
            if wrong:
                raise HostFailure(wrong)

        await fleet.each(describe)
        show(list(rows.values()))


async def logs(inventory: Inventory, say: Say, lines: int) -> None:
    async with reach(inventory, inventory.hosts, say) as fleet:
        tails: dict[str, list[str]] = {}

        async def fetch(target: Target) -> None:
            tails[target.host.name] = await target.session.ask("logs", lines=lines)

        await fleet.each(fetch)
        for target in fleet.targets:
            for line in tails[target.host.name] or ["There is no log."]:
                fleet.tell(target.host, line)


async def teardown(inventory: Inventory, say: Say, *, purge: bool, dry_run: bool) -> None:
    async with reach(inventory, inventory.hosts, say) as fleet:
        if not dry_run:
            await fleet.each(lambda target: target.session.ask("disable"))
        await fleet.each(lambda target: _uninstall(fleet, target, purge=purge, dry_run=dry_run))
    if purge and not dry_run:
        for suffix in (".env", ".pem"):
            inventory.beside(suffix).unlink(missing_ok=True)


async def remove(inventory: Inventory, key_file: Path, say: Say, name: str, *, purge: bool, dry_run: bool) -> None:
    """Stop the node, wait until others hold all that it held, and retire it. A dead host can be removed too."""
    host, cluster_keys = inventory.find(name), keys.load(key_file)
    async with reach(inventory, inventory.hosts + [host] * (host not in inventory.hosts), say) as fleet:
        check_key(fleet, key_file)
        leaver = next((target for target in fleet.targets if target.host == host), None)
        witness, state = await _witness([target for target in fleet.targets if target is not leaver], cluster_keys)
        address = leaver.found["advertise"] if leaver else str(place(host, host.host).advertise)
        taken = [target.found["advertise"] for target in fleet.targets if target is not leaver]
        members = [node for node in state["nodes"] if node["address"] == address and address not in taken]
        if not leaver and not members:
            raise InputError(f"No member is known to be on {host.name}. See: dense status, and dense retire NODE")
        if not leaver and any(node["alive"] for node in members):
            raise DenseError(f"The node on {host.name} is alive, and cannot be stopped without SSH.")
        if leaver and not dry_run:
            await leaver.session.ask("disable")
        for node in members:
            if not dry_run:
                await _retire(witness, cluster_keys, node["id"])
            fleet.tell(host, f"{'Would retire' if dry_run else 'Retired'} node {node['id']}.")
        if leaver:
            if address and not dry_run:
                await leaver.session.ask("set_data_aside")
            await _uninstall(fleet, leaver, purge=purge, dry_run=dry_run)
        fleet.failed.pop(host.name, None)
        if host in inventory.hosts and not dry_run:
            say(f"Take {host.name} out of {inventory.path}, or the next deploy adds it again as a new node.")


async def _witness(others: list[Target], cluster_keys: keys.Keys) -> tuple[Target, dict[str, Any]]:
    for target in others:
        if not complaint(target, answer := await target.call(cluster_keys)):
            return target, answer["body"]
    raise DenseError("No other host has a healthy node to take over. To stop the whole cluster, use --teardown.")


async def _retire(witness: Target, cluster_keys: keys.Keys, node: str) -> None:
    deadline = time.monotonic() + WAIT_S
    while time.monotonic() < deadline:
        answer = await witness.call(cluster_keys)
        regions = [region for stream in answer["body"].get("streams", ()) for region in stream["regions"]]
        holds = any(node in (region["owner"], region["standby"]) for region in regions)
        if not (holds or complaint(witness, answer)):
            answer = await witness.call(cluster_keys, "DELETE", f"/v1/nodes/{node}")
            if answer["status"] == 200:
                return
        await asyncio.sleep(0.5)
    raise DenseError(f"Node {node} is stopped, but the others have not taken over its regions. It was not retired.")


async def _uninstall(fleet: Fleet, target: Target, *, purge: bool, dry_run: bool) -> None:
    if dry_run:
        fleet.tell(target.host, f"Would stop the node, uninstall it, and {'delete' if purge else 'keep'} its data.")
        return
    kept = await target.session.ask("uninstall", purge=purge)
    fleet.tell(target.host, f"Stopped and uninstalled. {f'Its data stays in {kept}' if kept else 'No data is left.'}")
