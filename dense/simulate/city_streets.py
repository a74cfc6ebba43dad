"""The simulated city's streets: a square plan, bent on its way onto the map.

A place on the plan is a complex number of metres. Streets run along the real axis, and avenues across it.
"""

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Floats
from dense.core.sphere import unproject

Points = NDArray[np.complex128]

BLOCK_M = 240.0
CENTRE_LAT, CENTRE_LON = 36.2, 20.0  # open sea, so that nobody takes it for a real town


def on_street(place: Points) -> Points:
    return np.asarray(place.real + 1j * np.round(place.imag / BLOCK_M) * BLOCK_M, np.complex128)


def along_streets(start: Points, goal: Points, choice: Floats, progress: Floats) -> tuple[Points, Floats]:
    """The place reached after a share of a trip, and the trip's length.

    The route follows the start's street, an avenue picked by `choice` (most often a main one), and the goal's street.
    """
    spacing = np.where(choice * 64 % 1 < 0.5, 4 * BLOCK_M, BLOCK_M)
    avenue = np.round((start.real + choice * (goal.real - start.real)) / spacing) * spacing
    avenue = np.where(start.imag == goal.imag, start.real, avenue)
    legs = [(avenue - start.real, 1), (goal.imag - start.imag, 1j), (goal.real - avenue, 1)]
    length_m = np.sum([np.abs(leg) for leg, _ in legs], axis=0)
    place, to_go = start, progress * length_m
    for leg, direction in legs:
        place = place + direction * np.clip(leg, -to_go, to_go)
        to_go = np.maximum(to_go - np.abs(leg), 0)
    return place, length_m


def on_earth(place: Points) -> tuple[Floats, Floats]:
    """Latitude and longitude."""
    x, y = place.real, place.imag
    bend = (
        260 * np.sin(y / 1500 + 0.5) + 70 * np.sin(x / 520) + 1j * (330 * np.sin(x / 1900 - 1) + 60 * np.sin(y / 430))
    )
    bent = (place + bend) * np.exp(0.2j)
    return unproject(east_m=bent.real, north_m=bent.imag, origin_lat=CENTRE_LAT, origin_lon=CENTRE_LON)
