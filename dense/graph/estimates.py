"""Estimates as rows, which go to sinks, the API and estimates.csv."""

import math
from numbers import Real
from typing import Any

from dense.core.times import iso_time
from dense.events.published import event_name
from dense.graph.component import Aggregate, Answers
from dense.graph.graph import ComponentSpec

Row = dict[str, Any]  # one estimate, as JSON


def number(value: object) -> float:
    """Convert a finite number to a float, and anything else to NaN."""
    try:
        return float(value) if isinstance(value, float | int | Real) and math.isfinite(value) else math.nan
    except OverflowError:
        return math.nan


def checked_estimate(aggregate: Aggregate, answers: Answers) -> dict[str, float | None]:
    """Call an aggregate, and return its `value`, `low` and `high`, each a finite number or None, and `faulty`."""
    found = aggregate.estimate(answers)
    numbers = {name: number(found.get(name)) for name in ("value", "low", "high")}
    figures = {name: None if math.isnan(value) else value for name, value in numbers.items()}
    faulty = number(found.get("faulty"))
    return figures | {"faulty": int(min(faulty, len(answers.values))) if faulty > 0 else 0}


def estimate_row(aggregate: ComponentSpec, end_us: int, event: int, figures: dict[str, Any]) -> Row:
    """`figures` are the estimate, and the counts `answered`, `asked` and `size`."""
    return {
        "component": aggregate.name,
        "event": event_name(event),
        "period_end": iso_time(end_us),
        "field": aggregate.settings["field"],
        "statistic": aggregate.settings.get("statistic", aggregate.use),
        **figures,
    }
