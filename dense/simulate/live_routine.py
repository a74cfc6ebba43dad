"""The live city's past, so that the demo can tell unusual from routine in its first period."""

from dataclasses import replace

import numpy as np

from dense.core.units import HOUR_US, Radius
from dense.period import StepChain
from dense.replay.periods import ReplayState
from dense.replay.settings import DetectOptions, DetectSettings
from dense.simulate.live import EPS, MIN_POINTS, Evening
from dense.traces.formats.routine_file import encode_routine

_HOURS = 7 * 24
_STRIDE_S = 97  # of the demo's time, between the moments that are learnt from


def learn_routine(city: Evening, now_us: int) -> bytes:
    """A routine file from the week up to now, in which every hour was some moment of an ordinary evening."""
    past, eps = replace(city, ordinary=True), Radius.parse(EPS)
    settings = DetectSettings(DetectOptions(), eps, MIN_POINTS, HOUR_US, HOUR_US)
    chain, state = StepChain.of(settings.graph()), ReplayState()
    for hour in range(_HOURS):
        end_us = (now_us // HOUR_US - _HOURS + hour + 1) * HOUR_US
        fixes = replace(past.positions(past.time_us(hour * _STRIDE_S)), time_us=np.full(city.devices, end_us - 1))
        state.close(chain, end_us, fixes)
    return encode_routine(state.learnt(chain))
