"""One evening of the simulated city, played against the wall clock."""

from dataclasses import dataclass, replace
from functools import cached_property

from dense.simulate.city import HOUR_S, City, Gathering
from dense.units import SECOND_US

PACE = 30  # seconds of the city to one of ours
_FIRST_H, _OPENING_H, _LAST_H = 18.9, 19.6, 21.4
_HOURS = {"jam": (19.0, 19.6), "parade": (19.9, 21.5)}


@dataclass(frozen=True)
class Evening(City):
    """The concert, with the jam and the parade moved to the same evening, so that there is always something to see."""

    days: int = 1

    @cached_property
    def truth(self) -> dict[str, Gathering]:
        found = super().truth
        for name, (start_h, end_h) in _HOURS.items():
            found[name] = replace(found[name], start_us=self.at(start_h), end_us=self.at(end_h))
        return found

    def at(self, hour: float) -> int:
        return self.start_us + round(hour * HOUR_S * SECOND_US)

    def time_us(self, elapsed_s: float) -> int:
        """The city's time. It runs to the end of the show, then backwards, and so on, so that nobody ever jumps."""
        length_h = _LAST_H - _FIRST_H
        along_h = (_OPENING_H - _FIRST_H + elapsed_s * PACE / HOUR_S) % (2 * length_h)
        return self.at(_LAST_H - abs(along_h - length_h))
