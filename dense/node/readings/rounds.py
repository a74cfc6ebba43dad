"""One period's requests and answers for one sampler, as its scheduler sees them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dense.core.arrays import Bools, Floats
from dense.graph.ports import Draw
from dense.node.readings.messages import Answered, RoundState


class RequestRound:
    """A period's k slots, each with a device and a stand-in. Any first few are a fair sample of every event."""

    def __init__(self, end_us: int, draw: Draw, opened_at: float, closes_at: float) -> None:
        self.end_us, self.askable, self.opened_at, self.closes_at = end_us, draw.askable, opened_at, closes_at
        order = _fair_order(draw, seed=end_us % 2**63)
        self.samples, self.k = draw.samples.take(order), len(order)
        self.devices = np.concatenate([self.samples.device, draw.stand_in[order]])
        self.released = 0
        self.received = np.zeros(2 * self.k, np.bool_)  # by row
        self.stand_in_asked = np.zeros(self.k, np.bool_)
        self.version = 0  # rises with each answer
        self._released_at = np.full(self.k, np.inf)
        self._values: dict[str, Floats] = {}

    @property
    def answered(self) -> Bools:
        """Whether each slot has a reading, from its device or its stand-in."""
        return self.received[: self.k] | self.received[self.k :]

    @property
    def requested(self) -> int:
        return self.released + int(self.stand_in_asked.sum())

    def release(self, count: int, now: float) -> int:
        count = max(0, min(count, self.k - self.released))
        self._released_at[self.released : self.released + count] = now
        self.released += count
        return count

    def ask_stand_ins(self, most: int, *, silent_since: float) -> int:
        """Let the stand-ins of long silent devices be asked too. The first to answer fills the slot."""
        has_one = self.devices[self.k :] != self.devices[: self.k]
        due = np.flatnonzero((self._released_at <= silent_since) & has_one & ~self.answered & ~self.stand_in_asked)[
            :most
        ]
        self.stand_in_asked[due] = True
        return len(due)

    def take_answers(self, answered: Answered) -> None:
        self.received[answered.rows] = True
        for name, values in answered.values.items():
            if name not in self._values:
                self._values[name] = np.full(2 * self.k, np.nan)
            self._values[name][answered.rows] = values
        self.version += 1

    def state(self, now: float, *, with_devices: bool) -> RoundState:
        bits = np.packbits(self.answered), np.packbits(self.stand_in_asked)
        devices = self.devices if with_devices else None
        return RoundState(self.end_us, self.closes_at - now, self.released, *bits, devices)

    def by_event(self, aggregate: str, method: str) -> Iterator[tuple[int, dict[str, Any], dict[str, int]]]:
        """Yield each event that has an answer: its id, the fields of its `Answers`, and counts of its devices.

        A slot that was withdrawn or stayed silent has NaN. One that both its devices answered is split between them.
        """
        values, samples = self._values.get(aggregate), self.samples
        if values is None:
            return
        first, second = np.isfinite(values).reshape(2, self.k)
        rows = np.flatnonzero(np.concatenate([first | ~second, second]))
        rows = rows[np.argsort(samples.event[rows % self.k], kind="stable")]
        weights = samples.weight / np.where(first & second, 2, 1)
        for own in np.split(rows, np.flatnonzero(np.diff(samples.event[rows % self.k])) + 1):
            slots = own % self.k
            if answered := int(np.isfinite(values[own]).sum()):
                where = {"lat": samples.lat[slots], "lon": samples.lon[slots]}
                distinct = np.unique(slots)
                asked = int((distinct < self.released).sum() + self.stand_in_asked[distinct].sum())
                counts = {"answered": answered, "asked": max(asked, answered), "size": round(weights[slots].sum())}
                answers = {"values": values[own], "weights": weights[slots], "method": method, **where}
                yield int(samples.event[slots[0]]), answers, counts


def _fair_order(draw: Draw, seed: int) -> np.ndarray:
    """Shuffle each event's representatives, and interleave the events in proportion to their numbers."""
    events = draw.samples.event
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(events)), events))
    _, firsts, group, sizes = np.unique(events[shuffled], return_index=True, return_inverse=True, return_counts=True)
    return shuffled[np.argsort((np.arange(len(events)) - firsts[group]) / sizes[group], kind="stable")]
