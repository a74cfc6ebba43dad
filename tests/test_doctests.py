"""Every example in a docstring gives what it shows."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "dense", ROOT / "overlay/dense_overlay", ROOT / "components/dense_components"]
MODULES = [
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    for package in PACKAGES
    for path in sorted(package.rglob("*.py"))
    if b">>> " in path.read_bytes()
]


def test_the_search_finds_the_examples():
    assert all(package.is_dir() for package in PACKAGES)
    assert "dense.clustering.dbscan" in MODULES


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted
    assert not failed
