"""From the readings of an event's representatives to an estimate of what asking everyone would have given."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.special import stdtrit

from dense.core.arrays import Floats, Ints
from dense.core.codec import storable
from dense.core.errors import InputError
from dense.core.sphere import project_about_first
from dense.sampling.design import Method
from dense.sampling.faulty import find_faulty

Statistic = Literal["mean", "energy_mean", "quantile", "share"]

_DONORS = 3  # answers that share a silent representative's weight
_PATCH = 7  # answers through which a local plane is fitted


@storable("sampling.Estimate")
@dataclass(frozen=True)
class Estimate:
    """An event's statistic, with a 95% interval. `low` or `high` is None if the answers are too few to give it."""

    value: float
    low: float | None
    high: float | None
    answered: int
    asked: int
    faulty: int = 0  # of the answers, which were left out


def estimate(
    statistic: Statistic,
    *,
    values: ArrayLike,
    weights: ArrayLike,
    lat: ArrayLike,
    lon: ArrayLike,
    quantile: float = 0.5,
    above: float = 0.0,
    method: Method = "balanced",
) -> Estimate | None:
    """Estimate a statistic over all of one event's devices. Returns None if nobody answered.

    Args:
        statistic: `mean`; `energy_mean`, for decibels; `quantile`; or `share`, of devices that read more than `above`.
        values: One reading per representative, NaN if it stayed silent. Its weight then passes to the nearest
            representatives that answered, as does that of a faulty reading.
        method: How the representatives were chosen, which decides how the uncertainty is judged.
    """
    if statistic not in get_args(Statistic):
        raise InputError(f"{statistic!r} is not a statistic. Choose mean, energy_mean, quantile or share.")
    if not 0 <= quantile <= 1:
        raise InputError(f"The quantile {quantile} is out of range. Give one from 0 to 1, such as 0.9.")
    values, weights, lat, lon = (np.asarray(column, np.float64) for column in (values, weights, lat, lon))
    if values.ndim != 1 or not values.shape == weights.shape == lat.shape == lon.shape:
        raise InputError("values, weights, lat and lon must each have one number per representative.")
    if np.count_nonzero(np.isfinite(weights + lat + lon) & (weights > 0)) < len(values):
        raise InputError("Every representative needs a position and a positive weight.")
    if not (answered := int(np.count_nonzero(np.isfinite(values)))):
        return None
    faulty = find_faulty(values, statistic)
    values = np.where(faulty, np.nan, values)
    order = np.lexsort((weights, values, lon, lat))  # so that the order of arrival decides no tie
    places = np.empty((len(order), 2))
    project_about_first(lat[order], lon[order], places)
    answers = _Answers.of(values[order], weights[order], places, method)
    match statistic:
        case "mean":
            bounded = answers.mean()
        case "energy_mean":
            bounded = answers.energy_mean()
        case "quantile":
            bounded = answers.quantile(quantile)
        case "share":
            bounded = answers.share(above)
    low, high = (float(bound) if math.isfinite(bound) else None for bound in bounded[1:])
    return Estimate(
        float(bounded[0]), low, high, answered=answered, asked=len(values), faulty=int(np.count_nonzero(faulty))
    )


Bounded = tuple[float, float, float]  # a value, and the ends of its interval


@dataclass(frozen=True, eq=False)
class _Answers:
    """The readings that came, reweighted for the representatives that stayed silent."""

    values: Floats
    shares: Floats  # weights, adding up to one
    exposure: Floats  # the variance that a unit of scatter at each answer adds to the mean; 0 if it stands for itself
    borrowed: Floats  # the part of that which comes from standing in for the silent
    patches: Ints  # each answer's nearest answers; no rows unless the sample was spread out
    trends: Floats  # per patch, an orthonormal basis of the readings that lie on a plane

    @classmethod
    def of(cls, values: Floats, weights: Floats, places: Floats, method: Method) -> "_Answers":
        answered = np.isfinite(values)
        count, own = int(np.count_nonzero(answered)), weights[answered]
        total, patches, trends = own, np.empty((0, _PATCH), np.int64), np.empty((0, _PATCH, 3))
        spread_out = method == "balanced" and count >= _PATCH
        if spread_out or count < len(values):
            tree, nearest = KDTree(places[answered]), list(range(1, min(_DONORS, count) + 1))
        if count < len(values):
            inherited = np.repeat(weights[~answered] / len(nearest), len(nearest))
            total = own + np.bincount(tree.query(places[~answered], nearest)[1].ravel(), inherited, count)
        if spread_out:
            patches = tree.query(tree.data, _PATCH)[1]
            trends = np.linalg.qr(np.insert(tree.data[patches], 0, 1.0, axis=2)).Q
        whole = total.sum()
        exposure, before = (part * np.maximum(part - 1, 0) / whole**2 for part in (total, own))
        return cls(values[answered], total / whole, exposure, exposure - before, patches, trends)

    def variance(self, values: Floats) -> float:
        """The variance of the weighted mean of `values`.

        A balanced sample gets any steady trend across the event right, and errs only by how far readings stray from
        the plane through their neighbours. Where some stayed silent that balance is lost, and the whole local scatter
        counts. Any other sample errs by the scatter of all the answers.
        """
        if not len(self.patches):
            count = len(values)
            return float(self.exposure @ (values - self.shares @ values) ** 2) * count / max(count - 1, 1)
        near = values[self.patches]
        residuals = near - np.matvec(self.trends, np.vecmat(near, self.trends))
        off_plane = (residuals**2).sum(axis=1) / (_PATCH - 3)
        return float((self.exposure - self.borrowed) @ off_plane + self.borrowed @ near.var(axis=1, ddof=1))

    def t(self, freedom: float = math.inf) -> float:
        """Student's factor for a 95% interval. NaN if a lone answer stands for others."""
        if not np.count_nonzero(self.exposure):
            return 0.0
        if len(self.values) == 1:
            return math.nan
        even = self.exposure.sum() ** 2 / (self.exposure**2).sum() * (0.6 if len(self.patches) else 1)
        return float(stdtrit(max(min(even - 1, freedom), 1), 0.975))

    def margin(self, values: Floats) -> float:
        factor = self.t()
        return factor * math.sqrt(self.variance(values)) if factor else 0.0

    def mean(self) -> Bounded:
        scale = max(float(np.abs(self.values).max()), 1e-300)  # keeps squares finite whatever a device sends
        mean, margin = float(self.shares @ self.values), self.margin(self.values / scale) * scale
        return mean, mean - margin, mean + margin

    def energy_mean(self) -> Bounded:
        """The mean level of decibels. A few loud readings carry most energy, so they set the degrees of freedom."""
        loudest = float(self.values.max())
        energy = 10 ** (np.maximum(self.values - loudest, -3000) / 10)
        mean, parts = float(self.shares @ energy), self.exposure * energy**2
        freedom = parts.sum() ** 2 / (parts**2).sum() if (parts**2).any() else math.inf
        level = loudest + 10 * math.log10(mean)
        margin = 10 / math.log(10) * self.t(freedom) * math.sqrt(self.variance(energy)) / mean
        return level, level - margin, level + margin

    def share(self, above: float) -> Bounded:
        hits = (self.values > above).astype(np.float64)
        share = min(float(self.shares @ hits), 1.0)
        return share, *self._wilson(share, hits)

    def quantile(self, level: float) -> Bounded:
        """Woodruff's interval: that of the share of readings below the quantile, turned back into readings."""
        order = np.argsort(self.values, kind="stable")
        rising, reached = self.values[order], np.cumsum(self.shares[order])

        def at(share: float) -> float:
            return float(rising[min(int(np.searchsorted(reached, share - 1e-12)), len(rising) - 1)])

        value = at(level)
        if not np.count_nonzero(self.exposure):
            return value, value, value
        low, high = self._wilson(level, (self.values <= value).astype(np.float64), around_truth=True)
        return value, at(low) if low > 0 else math.nan, at(high + self.shares.mean() / 2) if high < 1 else math.nan

    def _wilson(self, share: float, hits: Floats, *, around_truth: bool = False) -> tuple[float, float]:
        """Wilson's interval, which stays open when every answer agrees, for a sample of the equivalent plain size."""
        if not np.count_nonzero(self.exposure):
            return share, share
        plain, seen = float(self.exposure.sum()), float(self.shares @ hits)
        doubt = 4 * plain  # as if a few more answers had come, scattered at random
        per_answer = (self.variance(hits) + doubt * plain) / (max(seen * (1 - seen), 0) + doubt)
        spread = max(self.t(), 1.96) ** 2 * per_answer if len(hits) > 1 else 3.84 * plain
        if around_truth:
            half = math.sqrt(spread * share * (1 - share))
            return share - half, share + half
        half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
        return max((share + spread / 2 - half) / (1 + spread), 0), min((share + spread / 2 + half) / (1 + spread), 1)
