"""Rate allocation against its targets, in simulation and on real node processes.

    python -m benchmarks.rates [topologies] [burst] [link] [sharing] [--real] [--plot FILE]

Without --real, the real node logic runs on simulated hosts and virtual time, and `sharing` is skipped.
"""

import argparse
import asyncio
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks import rates_burst, rates_real
from benchmarks.measure import report
from dense.rates.prices import ROUNDS_PER_PERIOD
from tests.apps.town import Town, costly, graph
from tests.rates.topologies import optimum, rounds, topology

CLIP_BYTES, LINK_BYTES_PER_S = 50_000, 500_000


def topologies() -> None:
    needed, errors = [], []
    for seed in range(100):
        problem = topology(seed)
        off = np.abs(np.array(list(islice(rounds(*problem), 10 * ROUNDS_PER_PERIOD))) / optimum(*problem) - 1).max(
            axis=1
        )
        needed.append(1 + max(np.flatnonzero(off > 0.05), default=-1))
        errors.append(off[3 * ROUNDS_PER_PERIOD :].max())
    measured = (
        f"within 5% for good after {np.median(needed):.0f} rounds (median) and {max(needed)} (worst), "
        f"of {ROUNDS_PER_PERIOD} a period; worst error after 3 periods {max(errors):.2%}"
    )
    report("100 random topologies", measured, "5% of SciPy's optimum in 3 periods", max(errors) <= 0.05)


def burst(folder: Path, real: bool, plot: Path | None, policies: list[str]) -> None:
    runs = {}
    for policy in policies:
        run = runs[policy] = (rates_real.burst if real else rates_burst.simulate)(folder / policy, policy)
        missed, achieved = run.missed / run.sent, (run.on_time - run.warm_up) / run.optimum
        measured = f"{missed:.2%} of {run.sent:,} readings missed; {achieved:.0%} of the optimum's were on time"
        met = missed < 0.01 and achieved >= 0.85 if policy == "allocated" else None
        report(f"Burst, {policy}", measured, "under 1% missed, 85% of the optimum", met)
    if plot:
        rates_burst.plot(runs, plot)


def link(folder: Path, real: bool) -> None:
    period_s = 5
    text = graph("clips", *costly("clip", least=2), period_s=period_s)

    async def scenario(town: Town) -> list[dict]:
        town.entries, town.costs["clips"], town.value = ["host0"], 0.001, lambda device: bytes(CLIP_BYTES)
        town.world.network.throttle("host0", "host1", LINK_BYTES_PER_S)
        await town.submit(text)
        return [await asyncio.sleep(period_s) or await town.status("clips") for _ in range(14)]

    if real:
        seen = rates_real.slow_link(folder, text, CLIP_BYTES, LINK_BYTES_PER_S, period_s)
    else:
        seen = Town(folder, 2, extras={"host1": ["burn"]}).run(scenario)
    carried, ks, last = LINK_BYTES_PER_S * period_s / CLIP_BYTES, [each["k"] for each in seen[-6:]], seen[-1]
    measured = (
        f"k {min(ks)} to {max(ks)} where the link carries {carried:.0f}; limited by {last['limited_by']}; "
        f"{last['missed']} of {last['readings']} missed"
    )
    met = 0.75 * carried <= min(ks) and max(ks) <= carried and "link" in last["limited_by"]
    report("50 KB readings over 500 KB/s", measured, "k settles at what the link carries, which is named", met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["topologies", "burst", "link", "sharing"])
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--policy", action="append", choices=rates_burst.POLICIES, help="only these runs of the burst")
    options, started = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        if "topologies" in options.parts:
            topologies()
        if "burst" in options.parts:
            burst(Path(name), options.real, options.plot, options.policy or rates_burst.POLICIES)
        if "link" in options.parts:
            link(Path(name, "link"), options.real)
        if "sharing" in options.parts and options.real:
            one, five = rates_real.sharing(Path(name, "sharing"))
            measured = f"{five:.2f} s of CPU against {one:.2f} s, {five / one:.2f}×"
            report("Five applications on one stream", measured, "1.3× the CPU of one", five <= 1.3 * one)
    print(f"({'real processes' if options.real else 'simulated'}, {time.monotonic() - started:.0f} s)")


if __name__ == "__main__":
    main()
