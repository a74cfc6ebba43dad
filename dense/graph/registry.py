"""Finding components. Built-in and third-party ones alike come through the `dense.components` entry points."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_jsonable_python

from dense.core.codec import storable
from dense.core.errors import DenseError
from dense.graph.component import Component, Context
from dense.graph.document import Problem, explain
from dense.graph.graph import ComponentInfo, Graph, Role

_OUR_PACKAGE = "dense_components"
_ISOLATED_ROLES = (Role.TRANSFORM, Role.AGGREGATE, Role.SINK)


@storable("graph.Examined", stored_as={"info": "card"})
@dataclass(frozen=True)
class Examined:
    """What a node found when it checked one component of a graph."""

    info: ComponentInfo | None
    settings: dict[str, Any] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # placed within the component


@cache
def installed() -> dict[str, EntryPoint]:
    """Components by name. A third party's cannot take the name of a built-in one."""
    return {point.name: point for point in sorted(entry_points(group="dense.components"), key=_is_ours)}


def _is_ours(point: EntryPoint) -> bool:
    return point.module.partition(".")[0] == _OUR_PACKAGE


def is_built_in(use: str) -> bool:
    """Whether DENSE itself provides a component. Only those may be loaded in a node's own process."""
    return use in installed() and _is_ours(installed()[use])


@cache
def load_component(use: str) -> type[Component]:
    component: type[Component] = installed()[use].load()
    if not (isinstance(component, type) and issubclass(component, Component) and hasattr(component, "role")):
        raise DenseError(f"The entry point {use} is not a subclass of Transform, Aggregate or Sink.")
    if component.role not in _ISOLATED_ROLES and not is_built_in(use):
        raise DenseError(f"{use} is a {component.role}. A package can add transforms, aggregates and sinks only.")
    return component


def takes_points(graph: Graph) -> bool:
    """Whether a graph clusters one-off points, so that each row with no id is a point of its own."""
    return any(
        getattr(load_component(part.use), "takes_points", False) for part in graph.parts if is_built_in(part.use)
    )


def component_info(use: str) -> ComponentInfo:
    component, package = load_component(use), installed()[use].dist
    settings = {
        name: {
            "description": about.description or "",
            "required": about.is_required(),
            "default": None if about.is_required() else to_jsonable_python(about.get_default(), fallback=str),
        }
        for name, about in component.model_fields.items()
        if not any(isinstance(note, SkipJsonSchema) for note in about.metadata)  # type: ignore[misc]
    }
    return ComponentInfo(
        use=use,
        role=str(component.role),
        inputs=[str(port) for port in component.inputs],
        optional_inputs=[str(port) for port in component.optional_inputs],
        output=str(component.output) if component.output else None,
        local_time=getattr(component, "local_time", False),
        batch=getattr(component, "batch", 1),
        summary=" ".join(inspect.cleandoc(component.__doc__ or "").partition("\n\n")[0].split()),
        package=f"{package.name} {package.version}" if package else "",
        settings=settings,
    )


def examine(use: str, settings: dict[str, Any], files: Mapping[str, bytes], context: Context) -> Examined:
    """Check a component's settings, and that it can run here."""
    info, component = component_info(use), load_component(use)
    try:
        built = component.model_validate(settings, context=files)
        built.check(context)
    except ValidationError as error:
        return Examined(info, problems=explain(error, component, use))
    except DenseError as error:
        return Examined(info, problems=[([], str(error))])
    return Examined(info, built.model_dump(mode="json", by_alias=True))
