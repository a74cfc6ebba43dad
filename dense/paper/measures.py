"""The numbers behind the DENSE paper's figures."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import dense
from dense.core.arrays import Floats, Ints
from dense.core.sphere import directions, distance_m, unit_vectors, vector_sums
from dense.paper.taxis import Taxis
from dense.sampling.sample import Sample

EPS_DEG, MIN_POINTS = 0.01, 30
EPS = f"{EPS_DEG}deg"


def labels_of(taxis: Taxis, eps: str = EPS, min_points: int = MIN_POINTS) -> Ints:
    return dense.cluster(lat=taxis.lat, lon=taxis.lon, eps=eps, min_points=min_points)


def plane(taxis: Taxis) -> Floats:
    """Treat degrees as plane coordinates, as the paper does."""
    return np.column_stack([taxis.lon, taxis.lat])


def sizes(labels: Ints) -> Ints:
    return np.bincount(labels[labels >= 0])


def centres(taxis: Taxis, labels: Ints) -> tuple[Floats, Floats]:
    count = int(labels.max(initial=-1)) + 1
    return directions(vector_sums(lat=taxis.lat, lon=taxis.lon, labels=labels, count=count))


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def centre_gaps_m(taxis: Taxis, reference: Ints, other: Ints) -> Floats:
    """How far each reference cluster's centre is from its counterpart's: the cluster with which it shares most taxis.

    NaN if it has none, or if the counterpart holds more of another reference cluster and so has swallowed this one.
    """
    shared = np.zeros((reference.max() + 1, other.max() + 2))
    both = (reference >= 0) & (other >= 0)
    np.add.at(shared, (reference[both], other[both]), 1)
    match = shared.argmax(axis=1)
    found = np.flatnonzero(shared.any(axis=1) & (shared.argmax(axis=0)[match] == np.arange(len(match))))
    (lat, lon), (other_lat, other_lon) = centres(taxis, reference), centres(taxis, other)
    gaps = np.full(len(match), np.nan)
    theirs = match[found]
    gaps[found] = distance_m(lat=lat[found], lon=lon[found], to_lat=other_lat[theirs], to_lon=other_lon[theirs])
    return gaps


def centre_errors_m(taxis: Taxis, labels: Ints, chosen: Sample) -> Floats:
    """For each cluster that has representatives, how far their weighted centre is from the true one."""
    lat, lon = centres(taxis, labels)
    sums = np.zeros((len(lat), 3))
    vectors = unit_vectors(lat=taxis.lat[chosen.indices], lon=taxis.lon[chosen.indices])
    np.add.at(sums, labels[chosen.indices], vectors * chosen.weights[:, None])
    found_lat, found_lon = directions(sums)
    return distance_m(lat=lat, lon=lon, to_lat=found_lat, to_lon=found_lon)[sums.any(axis=1)]


def mean_errors(values: Floats, labels: Ints, chosen: Sample) -> Floats:
    """Measure each cluster's error in the mean of a value. Taxis that lack it are left out of both means."""
    errors = []
    for cluster in np.unique(labels[chosen.indices]):
        asked = chosen.take((labels[chosen.indices] == cluster) & ~np.isnan(values[chosen.indices]))
        if len(asked):
            truth = np.nanmean(values[labels == cluster])
            errors.append(np.average(values[asked.indices], weights=asked.weights) - truth)
    return np.abs(errors)


def update_times_ms(day: Taxis, share: float) -> dict[str, list[float]]:
    """Every 20 minutes of the day, move a share of the taxis to where they then were, and cluster them three ways."""
    random, held = np.random.default_rng(0), day.at(20)
    live = dense.DynamicClustering(eps=EPS, min_points=MIN_POINTS)
    optics = dense.OPTICS(max_eps=EPS_DEG, min_samples=MIN_POINTS)

    def update(moved: Taxis) -> None:
        live.upsert(moved.device, lat=moved.lat, lon=moved.lon)
        live.labels(held.device)

    update(held)
    times: dict[str, list[float]] = {"dynamic": [], "from scratch": [], "OPTICS from scratch": []}
    for minute in range(40, 24 * 60 + 1, 20):
        now = day.at(minute)
        now = now.take(np.isin(now.device, held.device))
        moved = np.flatnonzero((now.lat != held.lat) | (now.lon != held.lon))
        rows = random.permutation(moved)[: int(share * len(held))]
        held.lat[rows], held.lon[rows] = now.lat[rows], now.lon[rows]
        times["dynamic"].append(milliseconds(partial(update, held.take(rows))))
        times["from scratch"].append(milliseconds(partial(labels_of, held)))
        times["OPTICS from scratch"].append(milliseconds(partial(optics.fit, plane(held))))
    return {name: spent[3:] for name, spent in times.items()}  # the first steps load compiled code


def dynamic_labels(day: Taxis, minute: int) -> Ints:
    """The clusters at a minute of the day, reached by updates every 20 minutes since midnight."""
    live = dense.DynamicClustering(eps=EPS, min_points=MIN_POINTS)
    for step in [*range(20, minute, 20), minute]:
        now = day.at(step)
        live.upsert(now.device, lat=now.lat, lon=now.lon)
        labels = live.labels(now.device)
    return np.where(labels < 0, -1, np.searchsorted(np.unique(labels[labels >= 0]), labels))
