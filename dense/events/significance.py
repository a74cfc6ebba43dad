"""How far a count stands above what was expected."""

import numpy as np

from dense.core.arrays import Floats, Ints


def excess_score(observed: Ints | Floats, expected: Floats) -> Floats:
    """The root of the Poisson deviance, which reads as standard deviations; 0 at or below the expected count.

    Its square is twice the log-likelihood ratio of the expectation-based Poisson scan statistic. It is rounded to
    a thousandth, so that a machine's last bit of the logarithm all but never shows.
    """
    seen = np.maximum(observed, expected)
    deviance = 2 * (seen * np.log(seen / expected) - (seen - expected))
    score: Floats = np.sqrt(np.maximum(deviance, 0)).round(3)
    return score
