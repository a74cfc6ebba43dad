"""The conventions of scikit-learn's clusterers, without depending on it."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from dense.core.arrays import Ints
from dense.core.errors import InputError


@dataclass(eq=False)
class Estimator(ABC):
    """Subclasses declare their parameters as fields."""

    @abstractmethod
    def fit_predict(self, X: ArrayLike, y: object = None) -> Ints:
        """Fit, and return `labels_`. `y` is ignored."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self.fit_predict(X)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return asdict(self)

    def set_params(self, **parameters: Any) -> Self:
        if unknown := parameters.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no {min(unknown)}. It takes {', '.join(self.get_params())}.")
        vars(self).update(parameters)
        return self
