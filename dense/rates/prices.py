"""Weighted proportional fairness, reached through prices.

    maximise    Σ priority · log(rate)
    subject to  Σ cost · rate ≤ capacity on each resource,  least ≤ rate ≤ most for each application

In each round an application asks for `priority / price`, where the price is that of one reading along its whole path,
and each resource moves its own price by what it alone can see. Rates are in readings per second.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

ROUNDS_PER_PERIOD = 30  # at least
MOST_BUSY = 0.95
_NEGLIGIBLE = 1e-4  # of what a resource's users would pay for all of it


@dataclass(frozen=True)
class Demand:
    """The rates that an application can use, and its weight against the others."""

    least: float
    most: float
    priority: float

    def rate(self, price: float) -> float:
        """The best rate when one reading costs this much."""
        return min(max(self.priority / price, self.least), self.most) if price > 0 else self.most


@dataclass(frozen=True)
class Claim:
    """What a resource knows of one application."""

    demand: Demand
    rate: float
    price: float  # of one reading along the whole path, as the application last saw it
    cost: float  # how much of the resource one reading takes, on average over all the application's readings


def usable(capacity: float, *, service_s: float, deadline_s: float) -> float:
    """How much of a capacity may be used, if a reading that takes `service_s` alone is to meet its deadline.

    Under processor sharing at utilisation u, it takes `service_s / (1 - u)`.
    """
    return capacity * min(MOST_BUSY, max(0.05, 1 - service_s / max(deadline_s, 1e-6)))


def ceilings(claims: Sequence[Claim], capacity: float) -> list[float]:
    """The rates that fit now, whatever the prices are yet to learn.

    Minimums come first, by falling priority, so the lowest priorities give way. What is asked beyond them is scaled.
    """
    granted, left = [0.0] * len(claims), capacity
    by_priority = sorted(range(len(claims)), key=lambda row: -claims[row].demand.priority)
    for _, equals in groupby(by_priority, key=lambda row: claims[row].demand.priority):
        rows = list(equals)
        needed = sum(claims[row].cost * claims[row].demand.least for row in rows)
        for row in rows:
            granted[row] = claims[row].demand.least * (left / needed if needed > left else 1.0)
        left = max(0.0, left - needed)
    extras = [max(0.0, claim.rate - claim.demand.least) for claim in claims]
    wanted = sum(claim.cost * extra for claim, extra in zip(claims, extras, strict=True))
    if wanted > left:
        return [least + extra * left / wanted for least, extra in zip(granted, extras, strict=True)]
    rooms = [(left - wanted) / claim.cost if claim.cost else math.inf for claim in claims]
    return [least + extra + room for least, extra, room in zip(granted, extras, rooms, strict=True)]


class Price:
    """One resource's price. It rises while more is asked than there is, and falls to nothing while there is room."""

    def __init__(self) -> None:
        self.value = 0.0
        self._gain = 1.0  # grows while the error keeps its sign
        self._error = 0.0

    def update(self, claims: Sequence[Claim], capacity: float) -> None:
        claims = [claim for claim in claims if claim.cost * claim.rate > 0]
        if not claims:
            self.value = 0.0
            return
        asked = sum(claim.cost * claim.rate for claim in claims)
        error = math.log(asked / capacity)
        self._gain = min(self._gain * 1.3, 30.0) if error * self._error > 0 else 1.0
        self._error = error
        whole = sum(claim.demand.priority for claim in claims) / capacity
        if error > 0:
            # A newly scarce resource starts from its share of what its users already pay.
            paid = sum(claim.price * claim.rate for claim in claims) / asked or whole
            self.value = max(self.value, 0.2 * paid * (1 - capacity / asked))
        self.value *= math.exp(min(max(self._gain * error, -1.0), 1.0))
        # At the top, every user is down to its minimum, and a higher price would only be slow to fall again.
        top = max(claim.demand.priority / (claim.cost * max(claim.demand.least, 1e-9)) for claim in claims)
        self.value = min(self.value, top)
        if error < 0 and self.value < whole * _NEGLIGIBLE:
            self.value = 0.0
