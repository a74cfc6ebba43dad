"""A node compiles its kernels before it starts work, so that no period or request waits for the compiler."""

import ast
import inspect
import pkgutil
from importlib import import_module
from unittest.mock import Mock

from numba.extending import is_jitted

from dense.core import compiled
from dense.node.warm_up import warm_up

PACKAGES = ["dense.events", "dense.presence", "dense.sampling"]
ONLY_ON_FILES = {"dense.events.routine.usual._usual_counts"}


def kernels_that_python_calls(module):
    def is_compiled(statement):
        return any(hasattr(compiled, ast.unparse(each)) for each in getattr(statement, "decorator_list", []))

    plain = [statement for statement in ast.parse(inspect.getsource(module)).body if not is_compiled(statement)]
    names = {node.id for statement in plain for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return [name for name in names if is_jitted(getattr(module, name, None))]


def test_warming_up_calls_every_kernel_of_presence_events_and_sampling(monkeypatch):
    warm_up()  # a kernel could not be compiled with a spy among its callees
    spies = []
    for package in PACKAGES:
        for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            module = import_module(found.name)
            for name in kernels_that_python_calls(module):
                kernel = getattr(module, name)
                spy = Mock(side_effect=kernel)
                spies.append((f"{kernel.__module__}.{name}", spy))
                monkeypatch.setattr(module, name, spy)
    warm_up()
    assert {name for name, _ in spies} - {name for name, spy in spies if spy.called} == ONLY_ON_FILES
