"""A component at work, in a node's own process or in a subprocess."""

import inspect
import logging
import time
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from dense.core import codec
from dense.core.errors import COMPONENT_FAULTS, DenseError, describe_error
from dense.graph.component import Answers, Context, Notice, Reading
from dense.graph.estimates import checked_estimate
from dense.graph.registry import load_component

log = logging.getLogger(__name__)


@codec.storable("runtime.Applied")
@dataclass(frozen=True)
class Applied:
    """What a transform made of some readings."""

    readings: list[Reading | None]
    cpu_s: float
    failed: list[int]  # the readings that the component raised on
    error: str | None  # the last


def _plain(value: Any) -> object:
    """Spell a data frame, an array, a NumPy number or a time as the API takes it."""
    if hasattr(value, "columns"):
        return {name: np.asarray(value[name]) for name in value.columns}
    if hasattr(value, "__array__"):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "M":
        return np.datetime_as_string(value, "us", "UTC").tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise DenseError(f"A batch cannot hold a {type(value).__name__}. Yield lists and dicts of numbers and text")


class Instance:
    """Calls one component, and checks its answers. A component that raises is built afresh for the next call."""

    def __init__(self, use: str, settings: dict[str, Any], context: Context) -> None:
        self._use, self._settings, self._context = use, settings, context
        self._built: Any = None
        self._batches: Any = None  # a source's generator
        self._logged: set[type] = set()

    @property
    def _component(self) -> Any:
        if self._built is None:
            self._built = load_component(self._use).model_validate(self._settings)
        return self._built

    def check_now(self) -> None:
        self._component.check(self._context)

    async def check(self) -> None:
        self.check_now()

    async def example(self, sensor: str) -> Reading:
        return dict(self._component.example(sensor))

    async def apply(self, readings: list[Reading]) -> Applied:
        started, results, errors = time.process_time(), [], {}
        for row, reading in enumerate(readings):
            try:
                result = self._component.apply(dict(reading))
                if not isinstance(result, dict | None):
                    raise TypeError(f"apply must return a dict or None, not a {type(result).__name__}")
                codec.pack(result)
            except COMPONENT_FAULTS as error:
                result = None
                errors[row] = await self._failed(error)
            results.append(result)
        return Applied(results, time.process_time() - started, list(errors), next(reversed(errors.values()), None))

    def estimate_now(self, events: list[dict[str, Any]]) -> list[dict[str, float | None]]:
        return [checked_estimate(self._component, Answers(**answers)) for answers in events]

    async def estimate(self, events: list[dict[str, Any]]) -> list[dict[str, float | None]]:
        try:
            return self.estimate_now(events)
        except COMPONENT_FAULTS as error:
            raise DenseError(await self._failed(error)) from None

    async def deliver(self, notices: list[Notice]) -> None:
        try:
            if inspect.isawaitable(delivery := self._component.deliver(notices, self._context)):
                await delivery
        except DenseError:
            raise
        except COMPONENT_FAULTS as error:
            raise DenseError(await self._failed(error)) from None

    async def run(self) -> None:
        await self._component.run(self._context)

    async def next_batch(self) -> bytes:
        """Resume a source until it yields, and return the batch as the body of a request."""
        try:
            self._batches = self._batches or self._component.fixes(self._context)
            return bytes(msgpack.packb(await anext(self._batches), default=_plain))
        except StopAsyncIteration:
            raise DenseError("It ended") from None
        except COMPONENT_FAULTS as error:
            raise DenseError(await self._failed(error)) from None

    async def compute(self, inputs: list[dict[str, Any]]) -> list[Any]:
        try:
            return list(self._component.compute(inputs))
        except COMPONENT_FAULTS as error:
            raise DenseError(await self._failed(error)) from None

    async def close(self) -> None:
        built, batches, self._built, self._batches = self._built, self._batches, None, None
        try:
            if batches is not None:
                await batches.aclose()
            if built is not None:
                await built.close()
        except COMPONENT_FAULTS as error:
            log.debug("%s did not close cleanly: %s", self._use, error)

    async def _failed(self, error: BaseException) -> str:
        if type(error) not in self._logged:
            self._logged.add(type(error))
            where = f"{self._context.app}/{self._context.component}"
            log.warning("%s failed: %s", where, error, exc_info=not isinstance(error, OSError | DenseError))
        await self.close()
        return describe_error(error)
