"""RTDBStream (Reddy and Bindu): micro-clusters, with a grid for the points that fit none."""

import numpy as np

from dense.core.arrays import Ints
from dense.online.learning import CELLS
from dense.online.linking import agglomerate, density, list_contacts
from dense.online.model import StreamModel
from dense.online.rows import MICRO
from dense.online.summary import Summary


class RTDBStream(StreamModel):
    """Clusters of any shape in an endless stream.

    A point joins the nearest micro-cluster within `eps`, or else its grid cell, which becomes a micro-cluster at
    weight `beta * mu`. A micro-cluster is core if it and its close neighbours weigh `mu`. Cores form a cluster unless
    only a neck joins them. Weights halve every `1 / decay` time units, and a unit is `stream_speed` points unless
    times are given.

    >>> model = RTDBStream(eps=1, mu=3).partial_fit([[0, 0]] * 5 + [[9, 9]] * 5)
    >>> model.predict([[0, 0.5], [9, 9], [5, 5]]).tolist()
    [0, 1, -1]
    """

    _buffer = CELLS

    @staticmethod
    def _link(summary: Summary) -> Ints:
        """Linking leans towards the denser places, so that what is left of a faded shape is a neck, not a bridge."""
        weight, pairs = summary.weights, summary.pairs()
        around = density(weight, *pairs)
        core = (around >= summary.settings.mu) & (summary.rows["kind"] == MICRO)
        weight *= np.sqrt(around / float(summary.settings.mu))
        around = density(weight, *pairs)
        return agglomerate(core, weight, around, *list_contacts(core, weight, around, *pairs))
