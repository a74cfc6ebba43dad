"""A run's periods and samples, as the columns that the report's script reads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Floats, Ints, find
from dense.events.chronicle import Events
from dense.events.output.features import describe
from dense.events.published import Kind, Period, Samples, Sightings, event_names
from dense.results.report.bundle import pack

# These bound the page, however long the run. What ranks lowest is left out, and the page says so.
MOST_EVENTS = 10_000
MOST_SIGHTINGS = 150_000
MOST_SAMPLES = 250_000

STEPS_PER_DEGREE = 200_000  # positions are whole numbers of steps, each about half a metre

DeviceNames = Callable[[Ints], list[str]]


def content(
    events: Events, periods: Sequence[Period], samples: Sequence[Samples], device_names: DeviceNames
) -> tuple[dict[str, Any], list[str]]:
    """Build the page's tables from ranked `events`, with a sentence for each thing that did not fit."""
    tables: dict[str, Any] = {"stepsPerDegree": STEPS_PER_DEGREE}
    sizes = np.zeros((len(periods), len(Kind)))
    for row, period in enumerate(periods):
        sizes[row] = np.bincount(period.sightings.kind, period.sightings.size, len(Kind))
    timeline = {kind.name.lower(): sizes[:, kind] for kind in Kind}
    timeline |= {name: np.array([getattr(period, name) for period in periods]) for name in ("online", "partial")}
    tables["periods"] = pack(timeline | {"end": np.array([period.end_us / 1000 for period in periods])}, np.float64)

    left_out = []
    shown = events.take(slice(MOST_EVENTS))
    if len(shown):
        shown = shown.take(slice(_count_fitting(shown, [period.sightings.event for period in periods], MOST_SIGHTINGS)))
        tables["sightings"] = _sightings(shown, periods)
    if len(shown) < len(events):
        left_out.append(f"Shown here: the first {len(shown):,} of {len(events):,} events. events.geojson has them all.")
    if len(shown) and samples:
        sampled = shown.take(slice(_count_fitting(shown, [chosen.event for chosen in samples], MOST_SAMPLES)))
        tables["samples"] = _samples(sampled, samples, device_names)
        if len(sampled) < len(shown):
            left_out.append(f"Representatives are drawn for the first {len(sampled):,} events. samples.csv has all.")
    tables["events"] = _events(shown)
    return tables, left_out


def _ranks(events: Events, ids: Ints) -> Ints:
    """Find each id's row in `events`, or -1."""
    order = np.argsort(events.event)
    return np.append(order, -1)[find(events.event[order], ids)]


def _count_fitting(events: Events, ids: list[Ints], most_rows: int) -> int:
    """Count how many of the first events have at most `most_rows` rows between them; always at least one."""
    ranks = _ranks(events, np.concatenate(ids))
    rows = np.cumsum(np.bincount(ranks[ranks >= 0], minlength=len(events)))
    return max(1, int(np.searchsorted(rows, most_rows, side="right")))


def _steps(degrees: Floats) -> Floats:
    return np.round(degrees * STEPS_PER_DEGREE)


def _wrapped(lon: Floats) -> Floats:
    """Wrap a difference in longitude, so that it goes the short way round."""
    return (lon + 180) % 360 - 180


def _events(events: Events) -> dict[str, Any]:
    numbers = ("peak_size", "score", "lat", "lon", "area_m2", "peak_density", "median_fix_age_s")
    times = {name: getattr(events, f"{name}_us") / 1000 for name in ("start", "peak", "end")}
    return {
        "id": event_names(events.event),
        "merged_into": event_names(events.merged_into),
        "split_from": event_names(events.split_from),
        "kind": [Kind(kind).name.lower() for kind in events.kind.tolist()],
        "description": describe(events),
        **pack(times | {name: getattr(events, name) for name in numbers}, np.float64),
    }


def _sightings(events: Events, periods: Sequence[Period]) -> dict[str, Any]:
    """Pack the sightings by period. A position is an offset from the event's peak, and a corner from the last."""
    seen = Sightings.concat([period.sightings for period in periods])
    period = np.repeat(np.arange(len(periods)), [len(period.sightings) for period in periods])
    rank = _ranks(events, seen.event)
    seen, period, rank = seen.take(rank >= 0), period[rank >= 0], rank[rank >= 0]
    north = _steps(np.column_stack([seen.lat, seen.outline[..., 0]]) - events.lat[rank, None])
    east = _steps(_wrapped(np.column_stack([seen.lon, seen.outline[..., 1]]) - events.lon[rank, None]))
    columns: dict[str, NDArray[Any]] = {"period": period, "event": rank, "kind": seen.kind, "size": seen.size}
    path = {"north": _zigzag(np.diff(north, prepend=0)), "east": _zigzag(np.diff(east, prepend=0))}
    return {
        "corners": seen.outline.shape[1],
        **pack(columns | path, np.uint32),
        **pack({"expected": np.round(seen.expected * 8) / 8}, np.float32),
    }


def _samples(events: Events, samples: Sequence[Samples], device_names: DeviceNames) -> dict[str, Any]:
    chosen = Samples.concat(samples)
    period = np.repeat(np.arange(len(samples)), [len(part) for part in samples])
    rank = _ranks(events, chosen.event)
    chosen, period, rank = chosen.take(rank >= 0), period[rank >= 0], rank[rank >= 0]
    devices, device = np.unique(chosen.device, return_inverse=True)
    north, east = _steps(chosen.lat - events.lat[rank]), _steps(_wrapped(chosen.lon - events.lon[rank]))
    places = {"north": _zigzag(north), "east": _zigzag(east)}
    return {
        "names": device_names(devices),
        **pack({"period": period, "event": rank, "device": device} | places, np.uint32),
        **pack({"weight": chosen.weight}, np.float32),
    }


def _zigzag(steps: Floats) -> Floats:
    """Map 0, -1, 1, -2 ... to 0, 1, 2, 3 ..., so that a small step has no high bits to store."""
    return np.where(steps < 0, -2 * steps - 1, 2 * steps)
