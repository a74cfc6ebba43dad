"""One DENSE component of each kind, in the order in which a fix meets them."""

import asyncio
import sqlite3
from contextlib import closing

import numpy as np
from pydantic import Field

from dense.graph.component import Aggregate, Answers, Clusterer, FixFilter, Reading, Sampler, Sink, Source, Transform


class InventedCrowd(Source):
    """Invented phones, half of them at one spot. A real source would poll or subscribe here."""

    phones: int = Field(200, ge=2, le=100_000)

    async def fixes(self, context):
        ids = np.arange(self.phones)
        while True:
            lat, lon = np.random.default_rng().normal([[37.97], [23.73]], np.where(ids % 2, 0.0003, 0.02))
            yield {"id": ids.astype(str), "lat": lat, "lon": lon}  # it resumes once these are stored
            await asyncio.sleep(1)


class OnFoot(FixFilter):
    """Drops the fixes of vehicles."""

    max_speed: float = Field(3, gt=0, description="In m/s")

    def keep(self, fixes):
        return ~(fixes.speed > self.max_speed)  # an unknown speed is NaN, and stays


class Hdbscan(Clusterer):
    """scikit-learn's HDBSCAN, on the devices that have `min_points` within `eps`."""

    def labels(self, *, lat, lon):
        from sklearn.cluster import HDBSCAN
        from sklearn.neighbors import KDTree

        metres, labels = to_metres(lat, lon), np.full(len(lat), -1)
        dense = KDTree(metres).query_radius(metres, self.eps_m, count_only=True) >= self.min_points
        if dense.sum() > self.min_points:
            model = HDBSCAN(min_cluster_size=max(self.min_points, 2), allow_single_cluster=True, copy=False)
            labels[dense] = model.fit_predict(metres[dense])
        return labels


class FarthestFirst(Sampler):
    """Takes the member farthest from those taken so far. Each stands for the members nearest to it."""

    def choose(self, *, lat, lon, k):
        metres, chosen = to_metres(lat, lon), [0]
        distance, nearest = np.linalg.norm(metres - metres[0], axis=1), np.zeros(len(lat), int)
        while len(chosen) < k and distance.max() > 0:
            chosen.append(distance.argmax())
            to_new = np.linalg.norm(metres - metres[chosen[-1]], axis=1)
            nearest[to_new < distance] = len(chosen) - 1
            distance = np.minimum(distance, to_new)
        return chosen, np.bincount(nearest)


class Loudness(Transform):
    """The level of a clip of 16-bit little-endian samples, in decibels."""

    field: str = Field("clip", description="The field that holds the clip")
    full_scale_db: float = Field(120, description="The level at which the microphone clips")

    def apply(self, reading: Reading) -> Reading | None:
        samples = np.frombuffer(reading[self.field], "<i2") / 32768
        if not samples.any():
            return None  # a muted microphone says nothing about the event
        return {"sound_db": self.full_scale_db + 10 * np.log10(np.mean(samples**2))}

    def example(self, sensor: str) -> Reading:
        return {self.field: np.arange(16_000, dtype="<i2").tobytes()}


class Loudest(Aggregate):
    """The highest value among an event's representatives."""

    def estimate(self, answers: Answers) -> dict[str, float]:
        highest = float(np.nanmax(answers.values))
        return {"value": highest, "low": highest}


class Sqlite(Sink):
    """Lists notices in notices.sqlite, in the node's data folder. One that comes twice is kept once."""

    async def deliver(self, notices, context):
        with closing(sqlite3.connect(context.folder / "notices.sqlite")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS notices (id TEXT PRIMARY KEY, type, subject, time)")
            database.executemany("INSERT OR IGNORE INTO notices VALUES (:id, :type, :subject, :time)", notices)


def to_metres(lat, lon):
    """Points in space, between which straight distances are metres."""
    lat, lon = np.radians(lat), np.radians(lon)
    return 6_371_008.8 * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
