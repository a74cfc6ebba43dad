"""Comparing what a replay of the simulated city found with what really happened."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from dense.core.sphere import distance_m
from dense.events.published import Kind, Sightings, event_name
from dense.sampling.estimates import Estimate, estimate
from dense.simulate.city import City, Gathering

NEAR_M = 300


@dataclass(frozen=True)
class Match:
    """The event at a gathering's place, halfway through it."""

    event: str
    kind: Kind
    end_us: int
    size: int
    error_m: float


def match_gathering(gathering: Gathering, sightings: Mapping[int, Sightings]) -> Match | None:
    end_us = min(sightings, key=lambda end_us: abs(2 * end_us - gathering.start_us - gathering.end_us))
    seen, (lat, lon) = sightings[end_us], gathering.centre(end_us)
    apart_m = distance_m(lat=seen.lat, lon=seen.lon, to_lat=lat, to_lon=lon)
    near = np.flatnonzero(apart_m < NEAR_M)
    if not len(near):
        return None
    row = near[seen.size[near].argmax()]
    return Match(event_name(seen.event[row]), Kind(seen.kind[row]), end_us, int(seen.size[row]), apart_m[row])


def sound_estimates(city: City, concert: Match, samples: pl.DataFrame) -> tuple[Estimate, Estimate] | None:
    """Estimate the concert's sound level from the replay's representatives, and from everyone who is there."""
    end_us = concert.end_us
    asked = samples.filter(pl.col("event") == concert.event, pl.col("period_end").dt.epoch("us") == end_us)
    values = city.readings_db(end_us, asked["device"].cast(pl.Int64))
    sampled = estimate("energy_mean", values=values, weights=asked["weight"], lat=asked["lat"], lon=asked["lon"])
    crowd = city.positions(end_us, city.truth["concert"].members)
    values = city.readings_db(end_us, crowd.device)
    everyone = estimate("energy_mean", values=values, weights=np.ones(len(crowd)), lat=crowd.lat, lon=crowd.lon)
    return (sampled, everyone) if sampled and sampled.low and everyone else None
