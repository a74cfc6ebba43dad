"""Algorithm 2 of the DENSE paper: take the densest device, retire those that it represents, and repeat.

Densities are kept per site. In an event of up to `EXACT_UP_TO` members every device is its own site, which is the
paper's computation. In a larger one, devices share sites a quarter of a bandwidth wide, so that neither time nor
memory grows with the square of the size.
"""

import math

import numpy as np

from dense.core.arrays import Bools, Floats, Ints, run_starts
from dense.core.compiled import kernel

EXACT_UP_TO = 4000
_SITE = 0.25


def densest_first(xy: Floats, askable: Bools, k: int, radius: float) -> tuple[Ints, Floats]:
    """The picks, and how many members lie within `radius` of each. `xy` is scaled to a standard deviation of one."""
    bandwidth = 1.06 * len(xy) ** -0.2
    xy, radius = xy / bandwidth, radius / bandwidth
    if len(xy) <= EXACT_UP_TO:
        rows, starts = np.arange(len(xy)), np.arange(len(xy) + 1)
    else:
        cell = np.floor(xy / _SITE).astype(np.int64) @ np.array([2**32, 1])
        rows = np.argsort(cell, kind="stable")
        starts = np.append(run_starts(cell[rows]), len(xy))
    xy = xy[rows]
    sites = np.add.reduceat(xy, starts[:-1]) / np.diff(starts)[:, None]
    picks, weights = np.empty(k, np.int64), np.ones(k)
    found = _pick(xy, askable[rows], sites, starts, radius, picks, weights)
    picks[:found] = rows[picks[:found]]
    picks[found:] = np.setdiff1d(np.flatnonzero(askable), picks[:found])[: k - found]  # rows come in random order
    return picks, weights


@kernel
def _pick(xy: Floats, askable: Bools, sites: Floats, starts: Ints, radius: float, picks: Ints, weights: Floats) -> int:
    """Fill `picks` until everyone who can be asked is represented. Return how many that took."""
    density, retired = np.zeros(len(sites)), np.zeros(len(xy), np.bool_)
    for site in range(len(sites)):
        _spread(density, sites, site, starts[site + 1] - starts[site])
    for p in range(len(picks)):
        pick = _densest(density, starts, askable, retired)
        if pick < 0:
            return p
        picks[p], weights[p] = pick, 0
        x, y = xy[pick, 0], xy[pick, 1]
        for site in range(len(sites)):
            if (sites[site, 0] - x) ** 2 + (sites[site, 1] - y) ** 2 > (radius + 2 * _SITE) ** 2:
                continue
            leaving = 0
            for row in range(starts[site], starts[site + 1]):
                if (xy[row, 0] - x) ** 2 + (xy[row, 1] - y) ** 2 <= radius**2:
                    weights[p] += 1
                    leaving += not retired[row]
                    retired[row] = True
            if leaving:
                _spread(density, sites, site, -leaving)
    return len(picks)


@kernel
def _spread(density: Floats, sites: Floats, source: int, devices: int) -> None:
    """Add the Gaussian kernel of some devices to every site. Beyond 8 bandwidths it is lost in rounding."""
    x, y = sites[source, 0], sites[source, 1]
    for site in range(len(sites)):
        squared = (sites[site, 0] - x) ** 2 + (sites[site, 1] - y) ** 2
        if squared < 64:
            density[site] += devices * math.exp(-squared / 2)


@kernel
def _densest(density: Floats, starts: Ints, askable: Bools, retired: Bools) -> int:
    """A free member of the densest site that has one, or -1. Spent sites are struck off for good."""
    while True:
        best, most = -1, -math.inf
        for site in range(len(density)):
            if density[site] > most:
                best, most = site, density[site]
        if best < 0:
            return -1
        for row in range(starts[best], starts[best + 1]):
            if askable[row] and not retired[row]:
                return row
        density[best] = -math.inf
