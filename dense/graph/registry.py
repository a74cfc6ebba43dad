"""Finding components. Built-in and third-party ones alike come through the `dense.components` entry points."""

from functools import cache
from importlib.metadata import entry_points

from dense.graph.component import Component


@cache
def load_component(use: str) -> type[Component]:
    component: type[Component] = entry_points(group="dense.components")[use].load()
    return component
