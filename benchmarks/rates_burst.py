"""The burst: three applications on three nodes. A cost jumps tenfold, then the crowd, then the leader dies."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from dense.rates.prices import Demand
from tests.apps.town import Town, costly, graph
from tests.rates.topologies import optimum

POLICIES = ["allocated", "fixed-for-calm", "fixed-for-burst"]
PRIORITIES = {"audio": 1, "photo": 1, "air": 2}
PERIOD_S, DEADLINE_S, CPU, LEAST = 5, 2, 0.4, 2
GATHERING_S = 3  # a phase's crowd arrives this long before the period's end that starts the phase


@dataclass(frozen=True)
class Phase:
    name: str
    periods: int
    crowd: int
    costs_ms: tuple[float, float, float]
    nodes: int = 3


PHASES = [
    Phase("calm", 2, 150, (10, 20, 5)),
    Phase("cost ×10", 3, 150, (100, 20, 5)),
    Phase("calm", 2, 150, (10, 20, 5)),
    Phase("crowd ×10", 3, 1500, (10, 20, 5)),
    Phase("leader lost", 3, 1500, (10, 20, 5), nodes=2),
]


def best_rates(phase: Phase, cores: float) -> np.ndarray:
    """Readings per second at SciPy's optimum, with every core busy and no margin for deadlines."""
    demands = [Demand(LEAST / PERIOD_S, phase.crowd / PERIOD_S, priority) for priority in PRIORITIES.values()]
    return optimum(np.array([phase.costs_ms]) / 1000, np.array([cores]), demands)


def graphs(policy: str) -> list[str]:
    """A fixed k is asked for all at once, so it is sized for the optimum over one deadline, less a tenth."""
    sizing = PHASES[:1] if policy == "fixed-for-calm" else PHASES
    ks = 0.9 * DEADLINE_S * np.min([best_rates(phase, phase.nodes * CPU) for phase in sizing], axis=0)
    texts = []
    for (app, priority), k, ms in zip(PRIORITIES.items(), ks, PHASES[0].costs_ms, strict=True):
        parts = costly(app, least=LEAST, priority=priority, typical_ms=ms, k=None if policy == "allocated" else int(k))
        texts.append(graph(app, *parts, period_s=PERIOD_S, top=f"deadline: {DEADLINE_S}s"))
    return texts


@dataclass
class Run:
    """A reading that was sent and is not known to have taken effect in time is a miss."""

    sent: int = 0
    on_time: int = 0
    warm_up: int = 0  # those of them that came before the first phase
    optimum: float = 0.0
    seconds: list[Counter[str]] = field(default_factory=list)  # readings on time in each second, by application
    late: list[int] = field(default_factory=list)

    @property
    def missed(self) -> int:
        return self.sent - self.on_time


def simulate(folder: Path, policy: str, seed: int = 0) -> Run:
    run = Run()

    async def scenario(town: Town) -> None:
        def missed() -> int:
            return sum(
                c.forwarder.counts.missed for host in town.past_hosts for c in host.apps.devices.samplers.values()
            )

        town.crowd = PHASES[0].crowd
        town.costs = {app: ms / 1000 for app, ms in zip(PRIORITIES, PHASES[0].costs_ms, strict=True)}
        for text in graphs(policy):
            await town.submit(text)
        await asyncio.sleep(3 * PERIOD_S - town.world.now() % PERIOD_S + 0.1)
        run.warm_up = town.on_time().total()
        for phase, coming in pairwise([*PHASES, PHASES[-1]]):
            town.costs = {app: ms / 1000 for app, ms in zip(PRIORITIES, phase.costs_ms, strict=True)}
            if phase.nodes < len(town.up()):
                town.kill(town.leader())
            for left in range(phase.periods * PERIOD_S, 0, -1):
                town.crowd = (coming if left <= GATHERING_S else phase).crowd
                before, late = town.on_time(), missed()
                await asyncio.sleep(1)
                run.seconds.append(town.on_time() - before)
                run.late.append(missed() - late)
            run.optimum += best_rates(phase, phase.nodes * CPU).sum() * phase.periods * PERIOD_S
        town.silent = lambda device: True
        await asyncio.sleep(DEADLINE_S + 0.1)
        run.sent, run.on_time = town.sent.total(), town.on_time().total()

    Town(folder, 3, seed=seed, cpu=CPU).run(scenario)
    return run


def plot(runs: dict[str, Run], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    rates, misses = figure.subplots(2, sharex=True, height_ratios=(3, 1.2))
    edges = np.cumsum([0] + [phase.periods * PERIOD_S for phase in PHASES])
    best = np.array([best_rates(phase, phase.nodes * CPU) for phase in PHASES]) * PERIOD_S
    periods = np.arange(0, edges[-1] + 1, PERIOD_S)
    for index, (app, priority) in enumerate(PRIORITIES.items()):
        counts = np.reshape([second[app] for second in runs["allocated"].seconds], (-1, PERIOD_S)).sum(axis=1)
        rates.stairs(counts, periods, baseline=None, color=f"C{index}", lw=2, label=f"{app} (priority {priority})")
        rates.stairs(best[:, index], edges, baseline=None, color=f"C{index}", ls=":")
    rates.plot([], color="grey", ls=":", label="SciPy's optimum")
    rates.set(yscale="log", ylabel="Readings on time, per period", xlim=(0, edges[-1]))
    rates.set_yticks([20, 50, 100, 200, 500], labels=["20", "50", "100", "200", "500"])
    rates.minorticks_off()
    rates.legend(loc="upper left", ncols=2, frameon=False)
    for (policy, run), colour in zip(runs.items(), ("black", "C3", "C4"), strict=False):
        late = np.reshape(run.late, (-1, PERIOD_S)).sum(axis=1)
        misses.stairs(late, periods, baseline=None, color=colour, lw=2, label=policy.replace("-", " "))
    misses.set(ylabel="Missed", xlabel="Seconds")
    misses.legend(loc="upper right", frameon=False)
    for phase, start, end in zip(PHASES, edges, edges[1:], strict=False):
        rates.text((start + end) / 2, 1.02, phase.name, ha="center", transform=rates.get_xaxis_transform())
        for axes in (rates, misses):
            axes.axvline(end, color="lightgrey", zorder=0)
    figure.savefig(path, dpi=110)
