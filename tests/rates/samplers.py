"""One application with one sampler, and the periods that it publishes, with no node."""

import numpy as np

from dense.events.published import Samples
from dense.graph.graph import ComponentSpec, Graph, Port, Role
from dense.graph.ports import Draw
from dense.node.flow import Result
from dense.node.records import App

PERIOD_S, DEADLINE_S = 10, 2
STAND_IN = 1000  # device d's stand-in is d + STAND_IN


def budget(least=10, most=1000, priority=1):
    settings = {"min": least, "max": most, "priority": priority, "deadline": None}
    return ComponentSpec("budget", "rate-allocation", Role.BUDGET, [], None, settings)


def app_with(budget=None):
    """Its readings pass through a package's transform, so their cost has to be learnt."""
    parts = [budget] if budget else []
    inputs = [part.name for part in parts]
    parts.append(ComponentSpec("sample", "k-sampling", Role.STEP, inputs, Port.READINGS, {"sensor": "level"}))
    parts.append(ComponentSpec("work", "a-package", Role.TRANSFORM, ["sample"], Port.READINGS, {}))
    period_us = PERIOD_S * 10**6
    graph = Graph("watch", "phones", period_us, period_us, 0, DEADLINE_S * 10**6, False, "UTC", 10**12, 10**9, parts)
    return App(graph, "flow", {"sample": "step"}, created_us=1)


def period(number, sizes, askable=500):
    """A period that chose `sizes[e]` devices of each event e."""
    events = np.repeat(np.arange(len(sizes)), sizes)
    devices, ones = np.arange(len(events)), np.ones(len(events))
    draw = Draw(Samples(events, devices, ones, ones, ones), devices + STAND_IN, askable)
    return Result(number * PERIOD_S * 10**6, 0.0, {"sample": draw})
