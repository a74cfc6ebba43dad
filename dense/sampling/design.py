"""The design of a sample: which method draws it, and how its budget is shared among events."""

from typing import Literal, get_args

import numpy as np

from dense.core.arrays import Bools, Floats, Ints
from dense.core.errors import InputError

Method = Literal["balanced", "kde", "uniform"]
METHODS: tuple[Method, ...] = get_args(Method)


def parse_method(text: str) -> Method:
    for method in METHODS:
        if text == method:
            return method
    raise InputError(f"{text!r} is not a sampling method. Choose balanced, kde or uniform.")


def quotas(k: int, *, sizes: Ints, askable: Ints, urgent: Bools | None = None) -> Ints:
    """Share `k` in proportion to size, with at least one each, and no more than an event can ask.

    The total is exactly `k`, or everyone who can be asked if they are fewer. When events outnumber `k`, the urgent
    come first, then the largest. The earlier event wins any tie.
    """
    if k >= askable.sum():
        return askable.copy()
    quota = np.zeros(len(sizes), np.int64)
    rows = np.flatnonzero(askable)
    if k <= len(rows):
        keys = (-sizes[rows],) if urgent is None else (-sizes[rows], ~urgent[rows])
        quota[rows[np.lexsort(keys)[:k]]] = 1
        return quota
    exact = _shares(k, sizes[rows], askable[rows])
    whole = exact.astype(np.int64)
    remainder = np.where(whole < askable[rows], exact - whole, -1)
    whole[np.argsort(-remainder, kind="stable")[: k - whole.sum()]] += 1
    quota[rows] = whole
    return quota


def _shares(k: int, sizes: Ints, most: Ints) -> Floats:
    """`clip(rate * sizes, 1, most)` at the rate where it adds up to `k`. That sum is piecewise linear in the rate."""
    bends = np.concatenate([1 / sizes, most / sizes])
    order = np.argsort(bends, kind="stable")
    slopes = np.cumsum(np.concatenate([sizes, -sizes])[order])
    totals = len(sizes) + np.concatenate([[0], np.cumsum(slopes[:-1] * np.diff(bends[order]))])
    shares: Floats = np.clip(np.interp(k, totals, bends[order]) * sizes, 1, most)
    return shares
