"""D-Stream (Chen and Tu, KDD 2007): a fixed grid of fading counts."""

from dense.core.arrays import Bools, Ints
from dense.online.learning import GRID
from dense.online.linking import connect
from dense.online.model import StreamModel
from dense.online.summary import Summary


class DStream(StreamModel):
    """Clusters of grid cells in an endless stream.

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
