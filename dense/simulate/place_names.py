"""Names for the simulated city's places, as a file for `--places`."""

import json

import numpy as np

from dense.simulate.city import City, lat_lon

PLACES_FILE = "places.geojson"
SIGNATURE = "Simulated by dense demo"  # in each of its input files, so that it replaces no other

_NAMES = {"depot": "Courier Depot", "jam": "Jam Road", "parade": "Parade Avenue", "concert": "Concert Park"}
_MARGIN = 150 + 150j  # metres around a gathering's course
_CITY = 20_000 + 20_000j
_SIDE = np.linspace(0, 1, 8, endpoint=False)  # the streets bend, so each side of a box has several corners


def places_file(city: City) -> bytes:
    """Draw a box around each gathering's course, and one around the whole city, which lies far from any real town."""
    boxes = {"Elsewhere in the city": (-_CITY, _CITY)}
    for name, gathering in city.truth.items():
        reach = gathering.extent / 2 + _MARGIN
        boxes[_NAMES[name]] = gathering.origin - reach, complex(gathering.place(gathering.end_us)) + reach
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": {"type": "Polygon", "coordinates": [_ring(*box)]}}
        for name, box in boxes.items()
    ]
    return json.dumps({"type": "FeatureCollection", "source": SIGNATURE, "features": features}).encode()


def _ring(low: complex, high: complex) -> list[list[float]]:
    corners = np.array([low, complex(high.real, low.imag), high, complex(low.real, high.imag), low])
    lat, lon = lat_lon(np.append(corners[:-1, None] + np.diff(corners)[:, None] * _SIDE, low))
    ring: list[list[float]] = np.column_stack([lon, lat]).round(6).tolist()
    return ring
