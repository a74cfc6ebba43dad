"""Finding components. Built-in and third-party ones alike come through the `dense.components` entry points."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_jsonable_python

from dense.core.codec import storable
from dense.core.errors import DenseError
from dense.graph.component import Aggregate, Component, Context, Sink, Source, Transform
from dense.graph.document import Problem, explain
from dense.graph.graph import ComponentInfo, Graph
from dense.graph.steps import STAND_INS, ArrayStep, Clusterer, FixFilter, Sampler, stand_in

_OUR_PACKAGE = "dense_components"
_PUBLIC_BASES = (Source, FixFilter, Clusterer, Sampler, Transform, Aggregate, Sink)
_PLAIN_METHODS = {
    FixFilter: ["keep"],
    Clusterer: ["labels", "learn"],
    Sampler: ["choose"],
    Transform: ["apply"],
    Aggregate: ["estimate"],
}

Loader = Callable[[str], type[Component]]  # finds a component by name


@storable("graph.Examined", stored_as={"info": "card"})
@dataclass(frozen=True)
class Examined:
    """What a node found when it checked one component of a graph."""

    info: ComponentInfo | None
    settings: dict[str, Any] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # placed within the component
    unable: bool | None = None  # the settings are sound, but this machine lacks a secret or a library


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
    return component if is_built_in(use) else check_class(use, component)


def load_built_ins() -> dict[str, type[Component]]:
    """Load every built-in component, by name. The states that they store can be unpacked only after that."""
    return {use: load_component(use) for use in installed() if is_built_in(use)}


def check_class(use: str, component: Any) -> type[Component]:
    """Return a package's class if it is one that a package may add."""
    if not (isinstance(component, type) and issubclass(component, _PUBLIC_BASES)):
        raise DenseError(f"{use} must be a subclass of one of {', '.join(base.__name__ for base in _PUBLIC_BASES)}.")
    if inspect.isabstract(component):
        raise DenseError(f"{use} must define `{min(component.__abstractmethods__)}`.")
    _check_async(use, component)
    if issubclass(component, ArrayStep):
        base, needed = next(base for base in STAND_INS.values() if issubclass(component, base)), component.method_name
        if getattr(component, needed) is getattr(base, needed):
            raise DenseError(f"{use} is a {base.__name__}, so it must define `{needed}`.")
        for name in ("run", "compute", "screen", "_chooser", "inputs", "output"):
            if getattr(component, name, None) != getattr(base, name, None):
                raise DenseError(
                    f"{use} may not replace `{name}`. Subclass {base.__name__} itself, and define `{needed}`."
                )
    return component


def _check_async(use: str, component: type[Component]) -> None:
    """Refuse a method that is async where it may not be, or the reverse."""
    for base, names in _PLAIN_METHODS.items():
        for name in names:
            if issubclass(component, base) and inspect.iscoroutinefunction(getattr(component, name)):
                raise DenseError(f"`{name}` of {use} may not be async. Write it as a plain `def`.")
    if issubclass(component, Source) and not inspect.isasyncgenfunction(inspect.unwrap(component.fixes)):
        raise DenseError(f"`fixes` of {use} must be an `async def` that gives each batch with `yield`.")


def takes_points(graph: Graph) -> bool:
    """Whether a graph clusters one-off points, so that each row with no id is a point of its own."""
    return any(
        getattr(load_component(part.use), "takes_points", False) for part in graph.parts if is_built_in(part.use)
    )


def component_info(use: str, load: Loader = load_component) -> ComponentInfo:
    component, package = load(use), installed()[use].dist if use in installed() else None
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


def examine(
    use: str, settings: dict[str, Any], files: Mapping[str, bytes], context: Context, load: Loader = load_component
) -> Examined:
    """Check a component's settings, and that it can run here."""
    info, component = component_info(use, load), load(use)
    try:
        built = component.model_validate(settings, context=files)
        spelt = built.model_dump(mode="json", by_alias=True)
        if isinstance(built, ArrayStep) and not is_built_in(use):  # it may have redeclared a setting of its base
            spelt |= stand_in(str(built.output), spelt).model_dump()
    except ValidationError as error:
        return Examined(info, problems=explain(error, component, use))
    try:
        built.check(context)
    except DenseError as error:
        return Examined(info, spelt, [([], str(error))], unable=True)
    return Examined(info, spelt)
