"""The picture of an OPTICS ordering."""

import math

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes

from dense.clustering.space import NOISE
from dense.core.arrays import Floats, Ints

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_NOISE_COLOUR = "#cccccc"


def draw(reachability: Floats, labels: Ints, eps: float, axes: Axes | None) -> Axes:
    """Both columns are in the order visited. A point that nothing reaches runs off the top."""
    axes = axes or pyplot.subplots(figsize=(10, 3.5), layout="constrained")[1]
    top = 1.1 * max(reachability[np.isfinite(reachability)].max(initial=0), eps if eps < math.inf else 0) or 1.0
    heights, shades = np.minimum(reachability, top), np.where(labels == NOISE, len(_COLOURS), labels % len(_COLOURS))
    for shade, colour in enumerate((*_COLOURS, _NOISE_COLOUR)):
        bars = np.append(np.where(shades == shade, heights, 0), 0)
        axes.fill_between(np.arange(len(bars)), bars, step="post", color=colour, linewidth=0)
    if eps < math.inf:
        axes.axhline(eps, color="black", linestyle="--", linewidth=1)
    axes.set(xlim=(0, max(len(labels), 1)), ylim=(0, top), xlabel="Points in OPTICS order", ylabel="Reachability")
    axes.set_title(f"Clusters at eps = {eps:g}: {labels.max(initial=NOISE) + 1:,} (noise is grey)")
    return axes
