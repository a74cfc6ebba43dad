"""Readings in a replay: representatives answer from a column of the trace, beside the truth over all members."""

import numpy as np

from dense.core.arrays import Floats, Ints, find, run_starts
from dense.core.errors import COMPONENT_FAULTS, DenseError, describe_error
from dense.core.fixes import Fixes
from dense.graph.component import Aggregate, Answers, Reading, Transform
from dense.graph.estimates import Row, checked_estimate, estimate_row, number
from dense.graph.graph import ComponentSpec, Graph
from dense.graph.registry import Loader
from dense.period import key_of
from dense.replay.periods import ClosedPeriod
from dense.traces.sensor_values import SensorValues


class TraceReadings:
    """Runs one sampler's transforms and aggregates on the values that a trace holds for its sensor."""

    def __init__(self, graph: Graph, sampler: ComponentSpec, values: SensorValues, load: Loader) -> None:
        self._sampler, self._values = sampler, values
        self._events = next(graph.part(name) for name in sampler.inputs if graph.part(name) != graph.budget_of(sampler))
        self._parts = [(part, load(part.use).model_validate(part.settings)) for part in graph.fed_by(sampler)]

    def estimates(self, closed: ClosedPeriod) -> list[Row]:
        """Estimate each sampled event. `true_value` is what the aggregate makes of all its members' readings."""
        samples, events = closed.outputs[key_of(self._sampler)].samples, closed.outputs[key_of(self._events)].events
        if not len(samples):
            return []
        rows = np.flatnonzero(np.isin(events, samples.event))
        members = closed.present.take(rows)
        chosen, by_event = find(members.device, samples.device), np.argsort(events[rows], kind="stable")
        groups = list(zip(_runs(samples.event), (by_event[run] for run in _runs(events[rows][by_event])), strict=True))
        readings: dict[str, Floats | list[Reading | None]] = {self._sampler.name: self._values.at(members)}
        found: list[Row] = []
        for part, component in self._parts:
            try:
                if isinstance(component, Transform):
                    given = self._as_fields(readings[part.inputs[0]])
                    readings[part.name] = [reading and component.apply(dict(reading)) for reading in given]
                    continue
                assert isinstance(component, Aggregate)
                values = self._column(readings[part.inputs[0]], component.field)
                for asked, everyone in groups:
                    if figures := self._figures(
                        component, members, values, chosen[asked], samples.weight[asked], everyone
                    ):
                        found.append(estimate_row(part, closed.end_us, int(samples.event[asked[0]]), figures))
            except COMPONENT_FAULTS as error:
                raise DenseError(f"{part.use} failed: {describe_error(error)}") from error
        return found

    def _figures(
        self, aggregate: Aggregate, members: Fixes, values: Floats, asked: Ints, weights: Floats, everyone: Ints
    ) -> Row | None:
        """Estimate one event from the rows `asked`, and from `everyone`. Returns None if there is no estimate."""

        def estimate(rows: Ints, weights: Floats, method: str) -> Row:
            return checked_estimate(
                aggregate, Answers(values[rows], weights, members.lat[rows], members.lon[rows], method)
            )

        if not (answered := int(np.count_nonzero(np.isfinite(values[asked])))):
            return None
        counts = {"answered": answered, "asked": len(asked), "size": round(weights.sum())}
        figures = estimate(asked, weights, self._sampler.settings["method"])
        if figures["value"] is None:
            return None
        known = everyone[np.isfinite(values[everyone])]
        return figures | counts | {"true_value": estimate(known, np.ones(len(known)), "uniform")["value"]}

    def _as_fields(self, readings: Floats | list[Reading | None]) -> list[Reading | None]:
        """A reading that is one value becomes a field named after its sensor, and NaN becomes silence."""
        if isinstance(readings, list):
            return readings
        return [None if np.isnan(value) else {self._sampler.settings["sensor"]: value} for value in readings.tolist()]

    def _column(self, readings: Floats | list[Reading | None], field: str) -> Floats:
        if not isinstance(readings, list) and field == self._sampler.settings["sensor"]:
            return readings
        fields = self._as_fields(readings)
        if any(fields) and not any(field in reading for reading in fields if reading):
            raise DenseError(f"The readings have no field {field}. Theirs: {', '.join(next(filter(None, fields)))}")
        return np.array([number(reading.get(field)) if reading else np.nan for reading in fields])


def _runs(keys: Ints) -> list[Ints]:
    """Split the rows into runs of equal keys."""
    return np.split(np.arange(len(keys)), run_starts(keys)[1:])
