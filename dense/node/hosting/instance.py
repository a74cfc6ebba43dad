"""A component at work, in a node's own process or in a subprocess."""

import logging
import math
import time
from dataclasses import dataclass
from numbers import Real
from typing import Any

from dense.core import codec
from dense.core.errors import DenseError
from dense.graph.component import Answers, Context, Notice, Reading
from dense.graph.registry import load_component

log = logging.getLogger(__name__)


@codec.storable("runtime.Applied")
@dataclass(frozen=True)
class Applied:
    readings: list[Reading | None]
    cpu_s: float
    failed: list[int]  # the readings that the component raised on
    error: str | None  # the last


def describe_error(error: BaseException) -> str:
    return (str(error) if isinstance(error, DenseError) else f"{type(error).__name__}: {error}")[:500]


def number(value: object) -> float:
    """NaN for anything but a finite number."""
    try:
        return float(value) if isinstance(value, float | int | Real) and math.isfinite(value) else math.nan
    except OverflowError:
        return math.nan


class Instance:
    """A component that raises is built afresh for the next call."""

    def __init__(self, use: str, settings: dict[str, Any], context: Context) -> None:
        self._use, self._settings, self._context = use, settings, context
        self._built: Any = None
        self._logged: set[type] = set()

    @property
    def _component(self) -> Any:
        if self._built is None:
            self._built = load_component(self._use).model_validate(self._settings)
        return self._built

    async def check(self) -> None:
        self._component.check(self._context)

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
            except Exception as error:
                result = None
                errors[row] = await self._failed(error)
            results.append(result)
        return Applied(results, time.process_time() - started, list(errors), next(reversed(errors.values()), None))

    def estimate_now(self, events: list[dict[str, Any]]) -> list[dict[str, float | None]]:
        rows = []
        for answers in events:
            found = self._component.estimate(Answers(**answers))
            numbers = {name: number(found.get(name)) for name in ("value", "low", "high")}
            rows.append({name: None if math.isnan(value) else value for name, value in numbers.items()})
        return rows

    async def estimate(self, events: list[dict[str, Any]]) -> list[dict[str, float | None]]:
        try:
            return self.estimate_now(events)
        except Exception as error:
            raise DenseError(await self._failed(error)) from None

    async def deliver(self, notices: list[Notice]) -> None:
        try:
            await self._component.deliver(notices, self._context)
        except DenseError:
            raise
        except Exception as error:
            raise DenseError(await self._failed(error)) from None

    async def run(self) -> None:
        await self._component.run(self._context)

    async def close(self) -> None:
        built, self._built = self._built, None
        try:
            if built is not None:
                await built.close()
        except Exception as error:
            log.debug("%s did not close cleanly: %s", self._use, error)

    async def _failed(self, error: Exception) -> str:
        if type(error) not in self._logged:
            self._logged.add(type(error))
            where = f"{self._context.app}/{self._context.component}"
            log.warning("%s failed: %s", where, error, exc_info=not isinstance(error, OSError | DenseError))
        await self.close()
        return describe_error(error)
