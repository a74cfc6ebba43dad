"""What a host runs on a new release before any node is stopped for it."""

from importlib import import_module

from dense.graph.registry import installed, load_component
from dense.node.warm_up import warm_up


def try_release() -> None:
    """Import the node and every component, and compile."""
    import_module("dense.cli.node_process")
    for use in installed():
        load_component(use)
    warm_up()
