"""One evening of the simulated city, played against the wall clock."""

from dataclasses import dataclass, replace
from functools import cached_property

from dense.core.units import SECOND_US
from dense.simulate.city import HOUR_S, City, Gathering

PACE = 30  # seconds of the city to one of ours
_FIRST_H, _OPENING_H, _LAST_H = 18.9, 19.7, 21.4
_HOURS = {"depot": (17.0, 23.0), "jam": (19.4, 20.2), "parade": (19.7, 21.5), "concert": (19.5, 21.5)}


@dataclass(frozen=True)
class Evening(City):
    """The concert, with the other gatherings moved to the same evening, so that there is always something to see."""

    days: int = 1
    ordinary: bool = False  # whether only the depot fills

    @cached_property
    def truth(self) -> dict[str, Gathering]:
        return {
            name: replace(gathering, start_us=self._at(_HOURS[name][0]), end_us=self._at(_HOURS[name][1]))
            for name, gathering in super().truth.items()
            if gathering.daily or not self.ordinary
        }

    def time_us(self, elapsed_s: float) -> int:
        """The city's time. It runs to the end of the show, then backwards, and so on, so that nobody ever jumps."""
        length_h = _LAST_H - _FIRST_H
        along_h = (_OPENING_H - _FIRST_H + elapsed_s * PACE / HOUR_S) % (2 * length_h)
        return self._at(_LAST_H - abs(along_h - length_h))

    def _at(self, hour: float) -> int:
        return self.start_us + round(hour * HOUR_S * SECOND_US)
