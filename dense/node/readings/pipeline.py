"""The way from one sampler's readings, through its transforms, to the numbers that its aggregates need."""

import asyncio
import math
from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Bools, Floats
from dense.core.codec import storable
from dense.core.errors import DenseError
from dense.core.units import parse_duration_us
from dense.graph.component import Reading
from dense.graph.estimates import number
from dense.graph.graph import ComponentSpec, Graph, Role
from dense.graph.registry import is_built_in
from dense.node.hosting.instance import Applied
from dense.node.hosting.runners import START_TIMEOUT_S, Runner
from dense.node.status import Health


@storable("runtime.Processed")
@dataclass(frozen=True, eq=False)
class Processed:
    values: dict[str, Floats]  # by aggregate; NaN where there is none
    lost: Bools  # a component failed on the reading
    cpu_s: float = 0.0


def transforms(graph: Graph, sampler: ComponentSpec) -> list[ComponentSpec]:
    return [part for part in graph.fed_by(sampler) if part.role == Role.TRANSFORM]


def is_isolated(graph: Graph, sampler: ComponentSpec) -> bool:
    """Whether the readings need a subprocess. If not, they are cheap, and are processed where they arrive."""
    return not all(is_built_in(part.use) for part in transforms(graph, sampler))


def deadline_s(graph: Graph, sampler: ComponentSpec) -> float:
    budget = graph.budget_of(sampler)
    own = budget and budget.settings["deadline"]
    return (parse_duration_us(own) if own else graph.deadline_us) / 1e6


class Pipeline:
    """Runs one sampler's transforms on a batch of readings. It takes one batch at a time."""

    def __init__(self, graph: Graph, sampler: ComponentSpec, runners: dict[str, Runner], health: dict[str, Health]):
        self._sampler, self._parts, self._health = sampler, graph.fed_by(sampler), health
        self._runners = runners  # by transform
        self._timeout_s = max(2 * deadline_s(graph, sampler), 2.0)
        self.ready = not is_isolated(graph, sampler)

    async def start(self) -> None:
        for name, runner in self._runners.items():
            try:
                await runner.call("check", timeout=START_TIMEOUT_S)
            except DenseError as error:
                self._health.setdefault(name, Health()).fail(error)
                raise
        self.ready = True

    async def close(self) -> None:
        await asyncio.gather(*(runner.close() for runner in self._runners.values()))

    async def example(self) -> Reading:
        first = next(iter(self._runners.values()))
        reading: Reading = await first.call("example", self._sampler.settings["sensor"], timeout=self._timeout_s)
        return reading

    async def process(self, readings: list[Reading]) -> Processed:
        outputs: dict[str, list[Reading | None]] = {self._sampler.name: list(readings)}
        values, lost, cpu_s = {}, np.zeros(len(readings), np.bool_), 0.0
        for part in self._parts:
            given, health = outputs[part.inputs[0]], self._health.setdefault(part.name, Health())
            if part.role == Role.AGGREGATE:
                values[part.name] = _column(given, part.settings["field"], health)
                continue
            rows = [row for row, reading in enumerate(given) if reading is not None]
            applied = await self._apply(part.name, [given[row] for row in rows], health)
            outputs[part.name] = [None] * len(readings)
            for row, reading in zip(rows, applied.readings, strict=True):
                outputs[part.name][row] = reading
            lost[[rows[failed] for failed in applied.failed]] = True
            cpu_s += applied.cpu_s
        return Processed(values, lost, cpu_s)

    async def _apply(self, name: str, readings: list[Reading | None], health: Health) -> Applied:
        runner = self._runners[name]
        restarts = runner.restarts
        try:
            applied: Applied = await runner.call("apply", readings, timeout=self._timeout_s)
        except DenseError as error:
            applied = Applied([None] * len(readings), 0.0, list(range(len(readings))), str(error))
            self.ready = runner.restarts == restarts
        health.restarts += runner.restarts - restarts or len(applied.failed)
        if len(applied.failed) < len(readings):
            health.succeed(len(readings) - len(applied.failed))
        if applied.error:
            health.fail(applied.error)
        return applied


def _column(readings: list[Reading | None], field: str, health: Health) -> Floats:
    values = np.array([number(reading.get(field)) if reading else math.nan for reading in readings])
    if not np.isnan(values).all():
        health.succeed(0)
    elif reading := next(filter(None, readings), None):
        health.fail(f"The readings have no number named {field}. Their fields: {', '.join(map(str, reading))[:200]}")
    return values
