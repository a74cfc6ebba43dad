"""Two components for DENSE: one turns an audio clip into a level, and one finds each event's highest.

Install this package beside DENSE on any of the nodes, start them again, and submit app.yaml.
"""

import numpy as np
from pydantic import Field

from dense.graph.component import Aggregate, Answers, Reading, Transform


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
