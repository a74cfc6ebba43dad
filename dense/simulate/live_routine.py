"""The live city's past, so that the demo can tell unusual from routine in its first period."""

from dataclasses import replace

import numpy as np

from dense.clustering.dbscan import cluster
from dense.core.units import SECOND_US, Radius
from dense.events.follow import NO_MEMBERSHIP, follow
from dense.events.settings import Tracking
from dense.events.state import RegionRoutine, TrackingState, export_routine
from dense.regions.exchange import Region, run_alone
from dense.simulate.live import EPS, MIN_POINTS, Evening
from dense.traces.formats.routine_file import encode_routine

_HOURS = 7 * 24
_HOUR_US = 3600 * SECOND_US
_STRIDE_S = 97  # of the demo's time, between the moments that are learnt from


def learn_routine(city: Evening, now_us: int) -> bytes:
    """A routine file from the week up to now, in which every hour was some moment of an ordinary evening."""
    past, settings = replace(city, ordinary=True), Tracking(Radius.parse(EPS), MIN_POINTS, _HOUR_US)
    local, shared, marks = RegionRoutine(), TrackingState(), np.full(city.devices, NO_MEMBERSHIP)
    for hour in range(_HOURS):
        end_us = (now_us // _HOUR_US - _HOURS + hour + 1) * _HOUR_US
        present = replace(past.positions(past.time_us(hour * _STRIDE_S)), time_us=np.full(city.devices, end_us - 1))
        labels = cluster(lat=present.lat, lon=present.lon, eps=EPS, min_points=MIN_POINTS)
        region = Region(replanned=not hour)
        stage = follow(region, settings, local, shared, end_us=end_us, present=present, labels=labels, membership=marks)
        followed = run_alone(stage)
        local, shared, marks = followed.local, followed.shared, followed.membership
    return encode_routine(export_routine(settings, [local], shared))
