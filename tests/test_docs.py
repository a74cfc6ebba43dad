"""Every `python` and `sh` block of the manual runs as printed, and every link leads somewhere."""

import os
import pkgutil
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from dense.deploy.local_cluster import free_ports

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md"), *ROOT.glob("planetlab/*.md")]
)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "sh")], ids=name)
def test_examples_run(page, tmp_path):
    """A page's Python blocks are one program, which runs before its shell blocks. Only the default port is changed."""
    http, link = free_ports(2)
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
        "XDG_DATA_HOME": str(tmp_path / "data"),
        "DENSE_NODE": f"http://127.0.0.1:{http}",
    }
    for language, command in (("python", [sys.executable, "-c"]), ("sh", ["bash", "-ec"])):
        code = "\n".join(code for _, code in blocks(page, language))
        code = code.replace("dense node ", f"dense node --http 127.0.0.1:{http} --listen 127.0.0.1:{link} ")
        if not code:
            continue
        with (tmp_path / "printed").open("w") as printed:
            arguments = [*command, code.replace("127.0.0.1:8750", f"127.0.0.1:{http}")]
            process = subprocess.Popen(
                arguments, cwd=tmp_path, env=env, stdout=printed, stderr=printed, process_group=0
            )
        try:
            assert process.wait(280) == 0, (tmp_path / "printed").read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_architecture_names_real_functions():
    names = re.findall(r"`((?:[a-z_]+\.)+\w+(?:\.\w+)?)`", (ROOT / "docs/architecture.md").read_text())
    functions = [name for name in names if not name.endswith((".py", ".sqlite"))]
    assert len(functions) > 20 and all(pkgutil.resolve_name(f"dense.{name}") for name in functions)


def test_the_layers_contract_covers_every_package():
    layers = set(re.findall(r"dense\.[\w.]+", (ROOT / ".importlinter").read_text().split("[importlinter:")[1]))
    for package in ("dense", "dense.node"):
        inside = {f"{package}.{module.name}" for module in pkgutil.iter_modules([ROOT / package.replace(".", "/")])}
        assert inside - {"dense.node"} <= layers
