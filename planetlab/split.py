"""Split five real nodes with nftables: python -m planetlab.split, as root.

The leader and its standby are cut off together. That is the hard case: they can still acknowledge fixes, and they hold
both copies of a region.
"""

import asyncio
import subprocess
import sys
import time
from contextlib import AsyncExitStack

from benchmarks.measure import report
from dense.client.client import Client
from dense.client.credentials import connect
from dense.core import codec
from dense.core.units import SECOND_US
from dense.node.roster import standby
from planetlab import load
from planetlab.network import Network, emulated

SPLIT_S = 15


def cut(network: Network, minority: list[str]) -> None:
    """Each side drops all that the other sends. The hub, where this script runs, still reaches both."""
    for address in network.spaces:
        others = ", ".join(other for other in network.spaces if (other in minority) != (address in minority))
        chain = f"type filter hook input priority 0; ip saddr {{ {others} }} drop;"
        _nft(network, address, f"table inet split {{\nchain input {{ {chain} }}\n}}\n")


def heal(network: Network) -> None:
    for address in network.spaces:
        _nft(network, address, "delete table inet split\n")


def _nft(network: Network, address: str, rules: str) -> None:
    subprocess.run([*network.inside(address), "nft", "-f", "-"], input=rules, text=True, check=True)


async def play(network: Network) -> bool:
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connect(url, network.key_file)) for url in network.urls]
        at = dict(zip(network.spaces, clients, strict=True))
        await clients[0].call("POST", "/v1/apps", {"graph": load.GRAPH})
        await asyncio.sleep(1)
        sending = load.Load()
        async with sending.running(clients, 500):
            await asyncio.sleep(5)
        await load.periods_until_now(clients[0])

        status = await clients[0].call("GET", "/v1/status")
        hosts = {node["id"]: node["address"].partition(":")[0] for node in status["nodes"]}
        minority = [hosts[status["leader"]], hosts[str(standby(status["leader"], hosts))]]
        old_leader, other = at[minority[0]], next(at[address] for address in at if address not in minority)
        cut(network, minority)
        cut_us = time.time() * SECOND_US
        for client in clients:
            client.patience_s = 30
        counts = await asyncio.gather(_feed(sending, old_leader), _feed(sending, other))
        small, large = await _published(old_leader), await load.periods(other)
        heal(network)
        healed = time.monotonic()

        while (await load.periods_until_now(other))[-1].partial and time.monotonic() - healed < 60:
            pass
        whole_s = time.monotonic() - healed
        await load.periods_until_now(other)
        await load.periods_until_now(old_leader)
        histories = [await load.periods(client) for client in clients]

    during = [period for period in large if period.end_us > cut_us]
    stray, lost = sum(end_us > cut_us for end_us in small), sending.acknowledged - histories[0][-1].online
    shortest = min(map(len, histories))
    agree = len({codec.pack(history[:shortest]) for history in histories}) == 1 and not load.missing(histories[0])
    unchanged = codec.pack(histories[0][: len(large)]) == codec.pack(large)
    partial = sum(period.partial for period in during)
    checks = [
        ("The majority published", f"{len(during)} periods, {partial} of them partial", "some", bool(during)),
        ("The minority published", f"{stray} periods", "none", bool(small) and not stray),
        ("Acknowledged", f"{counts[0]:,} fixes by the minority, {counts[1]:,} by the majority", "some", all(counts)),
        (
            "After healing",
            f"{lost} of {sending.acknowledged:,} fixes lost, whole within {whole_s:.0f} s",
            "none",
            not lost,
        ),
        ("Histories", f"{shortest} periods on five nodes", "equal, gapless and unchanged", agree and unchanged),
    ]
    for check in checks:
        report(*check)
    return all(check[-1] for check in checks)


async def _feed(sending: load.Load, client: Client) -> int:
    """Send for as long as the split lasts, and count what this node acknowledged."""
    count, deadline = 0, time.monotonic() + SPLIT_S
    while time.monotonic() < deadline:
        await sending.send(client, 20)
        count += 20
        await asyncio.sleep(0.1)
    return count


async def _published(client: Client) -> list[int]:
    """The ends of the periods in this node's own copy of the history."""
    return [period.end_us for period in await load.periods(client)]


def main() -> None:
    with emulated([0] * 5) as network:
        network.deploy()
        sys.exit(not asyncio.run(play(network)))


if __name__ == "__main__":
    main()
