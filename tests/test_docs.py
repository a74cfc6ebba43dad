"""Every `python` and `sh` block of the manual runs as printed, and every link leads somewhere."""

import os
import pkgutil
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest

from dense.deploy.local_cluster import free_ports
from tests.nodes import wait_for

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md"), *ROOT.glob("planetlab/*.md")]
)
GUIDES = ROOT / "docs/guides"


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python", "sh") and page.parent != GUIDES], ids=name
)
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


def test_an_analyst_finds_the_matches_in_a_file_of_trips(tmp_path):
    run_examples(GUIDES / "analyst.md", tmp_path)
    matches, others = (events := pl.read_csv(tmp_path / "trips/events.csv")).head(3), events.slice(3)
    assert sorted(peak[8:10] for peak in matches["peak"]) == ["06", "08", "09"]
    assert matches["place_group"].n_unique() == 1 and matches["score"].min() > 1.5 * others["score"].max()


def test_a_control_room_gets_from_its_history_to_a_message_the_vehicles_and_a_mute(tmp_path):
    guide, printed, (port,) = GUIDES / "control-room.md", tmp_path / "printed", free_ports(1)
    (tmp_path / "fleet.yaml").write_text(blocks(guide, "yaml")[0][1])
    run_examples(guide, tmp_path, {"8762": str(port)}, lambda: "Chat: End of" in printed.read_text())
    test, told, _ = re.findall(r"Chat: (.*)", text := printed.read_text())
    assert len([*filter(None, blocks(guide, "sh")[1][1].splitlines())]) == 10
    assert "This is a test" in test and text.count(told.rpartition("=")[2]) > 2
    assert told.startswith("Unusual crowd: 800 m south of Ringsend, since Wed 2024-05-08 19:0")
    assert set(re.findall(r"cab-\d+", text)) == {f"cab-{n}" for n in range(25)} and "as 'Stadium', until" in text
    assert "Stadium" in pl.read_csv(tmp_path / "dense-results/events.csv")["muted"]
    assert (tmp_path / "fleet.routine").stat().st_size


def test_a_study_gets_its_poster_and_an_estimate(tmp_path):
    (tmp_path / "study.yaml").write_text(blocks(GUIDES / "study.md", "yaml")[0][1])
    run_examples(GUIDES / "study.md", tmp_path)
    truth_db = float(re.findall(r"would give ([\d.]+) dB", (tmp_path / "printed").read_text())[0])
    assert pl.read_csv(tmp_path / "results/estimates.csv")["value"][0] == pytest.approx(truth_db, abs=3)
    assert "How loud is the festival?" in (tmp_path / "phones-poster.html").read_text()


def test_a_researcher_compares_two_clusterers(tmp_path):
    run_examples(GUIDES / "researcher.md", tmp_path)
    own, built_in = (pl.read_csv(tmp_path / use / "clusters.csv") for use in ("full-cells", "dynamic-clustering"))
    assert len(own) and len(built_in) and not own.equals(built_in)


def run_examples(page, tmp_path, filled=None, done=lambda: True):
    """A page's blocks of each language are one program, and the two run in the order in which they first appear.

    Only the default port is changed, and the text that `filled` names. What the page started runs until `done`.
    """
    http, link = free_ports(2)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
        "XDG_DATA_HOME": str(tmp_path / "data"),
        "DENSE_NODE": f"http://127.0.0.1:{http}",
    }
    for language in dict(blocks(page, "python", "sh")):
        code = "\n".join(code for _, code in blocks(page, language))
        code = code.replace("dense node ", f"dense node --http 127.0.0.1:{http} --listen 127.0.0.1:{link} ")
        for placeholder, value in {"127.0.0.1:8750": f"127.0.0.1:{http}", **(filled or {})}.items():
            code = code.replace(placeholder, value)
        command = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", code]
        with (tmp_path / "printed").open("a") as printed:
            process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=printed, stderr=printed, process_group=0)
        try:
            assert process.wait(280) == 0, (tmp_path / "printed").read_text()
            wait_for(done)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_the_metrics_page_names_every_metric():
    source = "".join(path.read_text() for path in (ROOT / "dense/node/status.py", ROOT / "dense/web/metrics.py"))
    names = set(re.findall(r'Metric\(\s*"(\w+)"', source))
    assert len(names) > 30 and names == set(re.findall(r"`([a-z]+_\w+)", (ROOT / "docs/metrics.md").read_text()))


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
