"""What the three models share: scikit-learn's and river's methods over one summary."""

import sys
import zlib
from array import array
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dense.core import codec
from dense.core.arrays import Bools, Columns, Floats, Ints
from dense.core.errors import InputError
from dense.online import inputs
from dense.online.rows import MICRO, NONE
from dense.online.settings import ModelSettings
from dense.online.summary import Summary

_FORMAT = b"DENSE stream model 1\n"
_PENDING = 16_384  # values from `learn_one` wait until there are this many, or until anything is asked


@dataclass(frozen=True, eq=False)
class MicroClusters(Columns):
    """A model's micro-clusters as of now. For D-Stream, these are the dense and transitional cells."""

    centre: Floats
    weight: Floats
    radius: Floats  # the root of the mean squared distance from the centre
    label: Ints


class StreamModel:
    """The base of the models. A subclass says what holds points that fit no micro-cluster, and how rows link."""

    _buffer: ClassVar[int]

    def __init__(
        self, eps: float = 0.5, mu: float = 5, beta: float = 0.25, decay: float = 0.5, stream_speed: float = 1000
    ) -> None:
        self._settings = ModelSettings(eps, mu, beta, decay, stream_speed)
        self._forget()

    eps = property(lambda self: self._settings.eps)
    mu = property(lambda self: self._settings.mu)
    beta = property(lambda self: self._settings.beta)
    decay = property(lambda self: self._settings.decay)
    stream_speed = property(lambda self: self._settings.stream_speed)

    def partial_fit(self, X: Any, y: object = None, *, t: Any = None) -> Self:
        """Learn the rows of `X`, in order. `t` is their time, or one time each; a late point counts as arriving now."""
        points, names = inputs.table(X, self._width, self._names)
        times = None if t is None else inputs.times(t, len(points))
        if len(points):
            self._admit(points.shape[1], names, timed=t is not None)
            self._flush()
            self._learn(points, times)
        return self

    def predict(self, X: Any) -> Ints:
        """Each row's cluster as of the latest point learnt, or -1 for noise. This changes nothing."""
        return self._predict(inputs.table(X, self._width, self._names)[0])

    def fit(self, X: Any, y: object = None, *, t: Any = None) -> Self:
        """Forget everything, learn `X`, and set `labels_`."""
        vars(self).update(vars(self.clone().partial_fit(X, t=t)))
        self.labels_ = self.predict(X)
        return self

    def fit_predict(self, X: Any, y: object = None, *, t: Any = None) -> Ints:
        return self.fit(X, t=t).labels_

    def learn_one(self, x: Any, t: Any = None) -> None:
        """Learn one point: a dict of named values, or a sequence."""
        values, names = inputs.point(x, self._width, self._names)
        time = None if t is None else inputs.time(t)
        if self._timed is not (t is not None) or names is not self._names:
            self._admit(len(values), names, timed=t is not None)
        self._pending.fromlist(values)
        if time is not None:
            self._pending_times.append(time)
        if len(self._pending) >= _PENDING:
            self._flush()

    def predict_one(self, x: Any) -> int:
        return int(self._predict(np.array([inputs.point(x, self._width, self._names)[0]], np.float64))[0])

    @property
    def micro_clusters_(self) -> MicroClusters:
        summary = self._current()
        everything = MicroClusters(summary.centres, summary.weights, np.sqrt(summary.rows["spread"]), self._labels())
        return everything.take(self._micro(summary))

    @property
    def n_clusters_(self) -> int:
        return len(set(self._labels().tolist()) - {NONE})

    @property
    def n_features_in_(self) -> int:
        if self._width is None:
            raise AttributeError("n_features_in_ is known once the model has learnt a point")
        return self._width

    @property
    def n_samples_seen_(self) -> int:
        return self._current().progress.seen

    @property
    def n_rows_(self) -> int:
        """The size of the summary: micro-clusters, cells and outliers."""
        return len(self._current().rows)

    @property
    def nbytes(self) -> int:
        """The memory that the summary holds."""
        return self._current().nbytes

    def to_bytes(self) -> bytes:
        """The model as data. `from_bytes` gives one that goes on exactly as this one would."""
        try:
            body = codec.pack({"model": type(self).__name__, **self.__getstate__()})
        except TypeError:
            raise InputError(f"Only columns named by text or numbers can be saved, not {self._names}.") from None
        return _FORMAT + zlib.crc32(body).to_bytes(4) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Open a model that `to_bytes` saved. Called on `StreamModel` itself, this opens any of the three kinds."""
        checksum, body = data[len(_FORMAT) :][:4], data[len(_FORMAT) + 4 :]
        if not data.startswith(_FORMAT):
            raise InputError("This is not a stream model that this version of DENSE saved.")
        try:
            if zlib.crc32(body).to_bytes(4) != checksum:
                raise ValueError("its checksum is wrong")
            stored = codec.unpack(body)
            kinds = {kind.__name__: kind for kind in (cls, *cls.__subclasses__())}
            if stored["model"] in kinds:
                model = kinds[stored["model"]]()
                model.__setstate__(stored)
                return model
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"The saved model is damaged: {error}.") from None
        raise InputError(f"The saved model is a {stored['model']}, not a {cls.__name__}.")

    def __getstate__(self) -> dict[str, Any]:
        stored = {"settings": self.get_params(), "width": self._width, "names": self._names, "timed": self._timed}
        fitted = {"labels_": self.labels_} if hasattr(self, "labels_") else {}
        return {**stored, "summary": self._current().stored(), "fitted": fitted}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self._settings = ModelSettings(**stored["settings"])
        self._forget()
        if stored["width"] is not None:
            names = stored["names"] and tuple(tuple(n) if isinstance(n, list) else n for n in stored["names"])
            self._admit(stored["width"], names, timed=stored["timed"])
            self._current().restore(stored["summary"])
        vars(self).update(stored["fitted"])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(vars(self._settings))

    def set_params(self, **changes: Any) -> Self:
        """Change settings. A summary holds only for the settings that built it, so a change forgets it."""
        if unknown := changes.keys() - self.get_params():
            raise InputError(f"There is no setting {min(unknown)!r}. Choose from {', '.join(self.get_params())}.")
        settings = ModelSettings(**self.get_params() | changes)
        changed, self._settings = settings != self._settings, settings
        if changed:
            self._forget()
        return self

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A model with the same settings that has learnt nothing, unless `include_attributes`."""
        model = self.from_bytes(self.to_bytes()) if include_attributes else type(self)(**self.get_params())
        return model.set_params(**new_params or {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in self.get_params().items())})"

    # What the two libraries' pipelines ask of a step. Only scikit-learn itself asks for its tags.

    _supervised = False
    _get_params = get_params

    def __sklearn_tags__(self) -> Any:
        utils = sys.modules["sklearn.utils"]
        return utils.Tags(estimator_type="clusterer", target_tags=utils.TargetTags(required=False), requires_fit=False)

    @staticmethod
    def _link(summary: Summary) -> Ints:
        """The grouping of the summary's rows."""
        raise NotImplementedError

    @staticmethod
    def _micro(summary: Summary) -> Bools:
        return np.asarray(summary.rows["kind"] == MICRO)

    def _forget(self) -> None:
        self._width: int | None = None
        self._names: inputs.Names | None = None
        self._timed: bool | None = None
        self._summary: Summary | None = None
        self._pending = array("d")
        self._pending_times: list[float] = []
        self._known_labels: Ints | None = None
        vars(self).pop("labels_", None)

    def _admit(self, width: int, names: inputs.Names | None, *, timed: bool) -> None:
        """Fix the width and the clock at the first point, and refuse later points that use another clock."""
        if self._timed is None:
            if not timed:
                self._settings.check_speed()
            self._summary = Summary(self._settings, self._buffer, self._link, width)
        elif timed != self._timed:
            advice = "has learnt with times: pass t" if self._timed else "counts time by stream_speed: leave t out"
            raise InputError(f"This model {advice}, or start a new one.")
        self._width, self._names, self._timed = width, names, timed

    def _flush(self) -> None:
        if self._pending:
            points, times = np.frombuffer(self._pending).reshape(-1, self.n_features_in_), np.array(self._pending_times)
            self._pending, self._pending_times = array("d"), []
            self._learn(points, times if self._timed else None)

    def _learn(self, points: Floats, times: Floats | None) -> None:
        summary = self._current()
        seen, self._known_labels = summary.progress.seen, None
        if times is None:
            times = np.arange(seen, seen + len(points), dtype=np.float64) / float(self._settings.stream_speed)
        else:
            times = np.maximum.accumulate(np.maximum(times, summary.progress.now if seen else -np.inf))
        summary.learn(points, times)

    def _current(self) -> Summary:
        self._flush()
        return self._summary or Summary(self._settings, self._buffer, self._link, 1)

    def _labels(self) -> Ints:
        summary = self._current()
        if self._known_labels is None:
            self._known_labels = summary.labels()
        return self._known_labels

    def _predict(self, points: Floats) -> Ints:
        if self._summary is None:
            return np.full(len(points), NONE, np.int64)
        found = self._current().find(points)
        return np.append(self._labels(), NONE)[found] if found.max(initial=NONE) != NONE else found


with suppress(ImportError):  # river is optional, and its pipelines admit only its own estimators
    from river.base import Clusterer

    Clusterer.register(StreamModel)
