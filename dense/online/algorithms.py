"""The three stream clusterers. They differ in what holds a point that fits no micro-cluster, and in how rows link."""

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.online.learning import CELLS, GRID, OUTLIERS
from dense.online.linking import agglomerate, connect, density, list_contacts
from dense.online.model import StreamModel
from dense.online.rows import MICRO
from dense.online.summary import Summary


class RTDBStream(StreamModel):
    """Reddy and Bindu's clusters of any shape in an endless stream.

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
        """Group the rows, leaning towards denser places, so that what is left of a faded shape is no bridge."""
        weight, pairs = summary.weights, summary.pairs()
        around = density(weight, *pairs)
        core = (around >= summary.settings.mu) & (summary.rows["kind"] == MICRO)
        weight *= np.sqrt(around / float(summary.settings.mu))
        around = density(weight, *pairs)
        return agglomerate(core, weight, around, *list_contacts(core, weight, around, *pairs))


class DenStream(StreamModel):
    """DBSCAN on the micro-clusters of an endless stream (Cao, Ester, Qian and Zhou, SDM 2006).

    A point joins the nearest micro-cluster within `eps`, or else the nearest outlier, which becomes a micro-cluster
    at weight `beta * mu`. Micro-clusters that weigh `mu` are core, and neighbouring cores share a cluster. Time and
    fading are as in `RTDBStream`.
    """

    _buffer = OUTLIERS

    @staticmethod
    def _link(summary: Summary) -> Ints:
        return connect((summary.weights >= summary.settings.mu) & (summary.rows["kind"] == MICRO), *summary.pairs())


class DStream(StreamModel):
    """Clusters of grid cells in an endless stream (Chen and Tu, KDD 2007).

    Cells have side `eps`. One is dense at weight `mu`, and transitional at `beta * mu`. Dense cells that share a face
    share a cluster, and a transitional cell joins a dense one beside it. Time and fading are as in `RTDBStream`.
    """

    _buffer = GRID

    @staticmethod
    def _link(summary: Summary) -> Ints:
        return connect(summary.weights >= summary.settings.mu, *summary.pairs())

    @staticmethod
    def _micro(summary: Summary) -> Bools:
        return summary.weights >= summary.settings.promotion
