"""What is shipped: this very DENSE, the user's packages, and the versions of their dependencies that run here."""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dense.core.errors import InputError
from dense.deploy import wheels
from dense.deploy.inventory import Inventory
from dense.graph.document import suggest

_PROJECT = "dense-events"
_PACKAGES = ("dense", "dense_overlay", "dense_components")
_NODE_EXTRAS = ("gtfs", "kafka", "mqtt")


@dataclass(frozen=True)
class Release:
    """The wheels that a deploy ships, and the requirements that hosts install for them."""

    packages: list[wheels.Wheel]  # ours first
    requirements: list[str]

    @property
    def manifest(self) -> dict[str, Any]:
        """The release's names and requirements, as `remote.software.Software` takes them."""
        return {"packages": [wheel.name for wheel in self.packages], "requirements": self.requirements}

    def wheels_for(self, missing: Collection[str]) -> dict[str, tuple[str, str]]:
        """Encode the wheels that a host lacks, and pip, which many hosts' Python comes without."""
        lacking = {wheel.name: wheel.for_sending() for wheel in self.packages if wheel.name in missing}
        return lacking | ({"pip": self._pip.for_sending()} if missing else {})

    @cached_property
    def _pip(self) -> wheels.Wheel:
        return wheels.repack("pip", ["pip"])


def build_release(inventory: Inventory) -> Release:
    for extra in inventory.settings.extras:
        if extra not in _NODE_EXTRAS:
            raise InputError(f"{inventory.path}: Nodes have no extra {extra!r}. {suggest(extra, _NODE_EXTRAS)}")
    ours = wheels.repack(_PROJECT, _PACKAGES)
    theirs = [wheels.build(_source(inventory, package)) for package in inventory.settings.packages]
    shipped = [wheel.project for wheel in (ours, *theirs)]
    if len(set(shipped)) < len(shipped):
        raise InputError(f"{inventory.path}: packages would ship {max(shipped, key=shipped.count)} twice.")
    needed = [need for wheel in theirs for need in _needs(wheel.requirements(), ())]
    extras = set(inventory.settings.extras).union(*(need.extras for need in needed if _name(need) == _PROJECT))
    needed = [need for need in (*_needs(ours.requirements(), extras), *needed) if _name(need) not in shipped]
    return Release([ours, *theirs], sorted({*map(str, needed), *_pins(needed, shipped)}))


def _source(inventory: Inventory, package: str) -> Path | str:
    if (path := inventory.local(package)).exists():
        return path.resolve()
    if "://" not in package and ("/" in package or not any(mark in package for mark in "=<>")):
        # A mistyped folder must not install a stranger's package of that name.
        raise InputError(f"{inventory.path}: There is no {path}. For a published package, give a version: name==1.0")
    return package


def _needs(texts: Iterable[str], extras: Collection[str]) -> Iterator[Requirement]:
    """Parse the requirements that apply with these extras. Other markers are left for the host to evaluate."""
    for need in map(Requirement, texts):
        if need.marker is None or "extra" not in str(need.marker):
            yield need
        elif any(need.marker.evaluate({"extra": extra}) for extra in extras):
            need.marker = None
            yield need


def _pins(needed: list[Requirement], shipped: Collection[str]) -> list[str]:
    """Pin the versions that are installed here, for hosts with this Python. Another Python resolves its own."""
    versions: dict[str, str] = {}
    unfit, seen, waiting = set(shipped), set(), list(needed)
    while waiting:
        need = waiting.pop()
        if need in seen or (need.marker and not need.marker.evaluate()):
            continue
        seen.add(need)
        with suppress(PackageNotFoundError):
            installed = distribution(need.name)
            published = installed.read_text("direct_url.json") is None and "+" not in installed.version
            if published and not need.url and need.specifier.contains(installed.version, prereleases=True):
                versions[_name(need)] = installed.version
                waiting += _needs(installed.requires or (), need.extras)
            else:
                unfit.add(_name(need))
    same = f'python_version == "{sys.version_info.major}.{sys.version_info.minor}"'
    return [f"{name}=={version}; {same}" for name, version in versions.items() if name not in unfit]


def _name(need: Requirement) -> str:
    return canonicalize_name(need.name)
