"""DenStream (Cao, Ester, Qian and Zhou, SDM 2006): micro-clusters, with smaller ones for the points that fit none."""

from dense.core.arrays import Ints
from dense.online.learning import OUTLIERS
from dense.online.linking import connect
from dense.online.model import StreamModel
from dense.online.rows import MICRO
from dense.online.summary import Summary


class DenStream(StreamModel):
    """DBSCAN on the micro-clusters of an endless stream.

    A point joins the nearest micro-cluster within `eps`, or else the nearest outlier, which becomes a micro-cluster
    at weight `beta * mu`. Micro-clusters that weigh `mu` are core, and neighbouring cores share a cluster. Time and
    fading are as in `RTDBStream`.
    """

    _buffer = OUTLIERS

    @staticmethod
    def _link(summary: Summary) -> Ints:
        return connect((summary.weights >= summary.settings.mu) & (summary.rows["kind"] == MICRO), *summary.pairs())
