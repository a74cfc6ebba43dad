"""`dense stream`, and the experiments of `dense paper`."""

import csv
import gzip
import signal
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from dense import InputError, RTDBStream
from dense.cli import app
from dense.paper import rtdbstream

POINTS = (np.resize([[0, 0], [20, 0], [0, 20]], (4000, 2)) + np.random.default_rng(0).normal(0, 1, (4000, 2))).round(3)
ROWS = [f"{x},{y},{'abc'[row % 3]}\n" for row, (x, y) in enumerate(POINTS)]
CLEAN = "x,y,kind\n" + "".join(ROWS)
ARFF = "% 1, 2, 3\n@RELATION r\n@attribute 'x' real\n@ATTRIBUTE y REAL\n@attribute kind {a,b,c}\n\n@DATA\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean.csv").write_text(CLEAN)
    return tmp_path


def stream(*arguments):
    return CliRunner().invoke(app, ["stream", *arguments], catch_exceptions=False)


def test_labels_are_the_librarys_window_by_window():
    model = RTDBStream(eps=1)
    labels = np.concatenate([model.partial_fit(part).predict(part) for part in np.split(POINTS, 2)])
    result = stream("clean.csv", "--eps", "1", "--label", "kind", "--out", "-")
    assert result.stdout.split() == ["row,cluster", *(f"{row + 1},{label}" for row, label in enumerate(labels))]
    assert "purity 100.0%, adjusted Rand index 0.99" in result.stderr
    assert f"clustered {np.mean(labels >= 0):.1%}" in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        ("My points\n\n" + CLEAN.upper()).replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n").encode(),
        "".join(ROWS).replace(",", "  ").encode(),
        gzip.compress(CLEAN.encode()),
        (ARFF + "".join(ROWS) + "%\n% the end\n").encode(),
        (",x,y,kind\n" + "".join(f"{number},{row}" for number, row in enumerate(ROWS))).encode(),
    ],
    ids=["spreadsheet", "blanks", "gzip", "arff", "row numbers"],
)
def test_any_spelling_gives_the_clean_result(content, folder):
    (folder / "other").write_bytes(content)
    other, clean = (stream(name, "--label", "-1", "--out", "-") for name in ("other", "clean.csv"))
    assert other.stdout == clean.stdout
    assert other.stderr.splitlines()[-6:] == clean.stderr.splitlines()[-6:]


@pytest.mark.parametrize("algorithm", ["rtdbstream", "denstream", "dstream"])
def test_a_resumed_model_ends_as_an_unbroken_one(algorithm, folder):
    (folder / "first.csv").write_text("x,y,kind\n" + "".join(ROWS[:1234]))
    (folder / "rest.csv").write_text("Y,X\n" + "".join(f"{y},{x}\n" for x, y in POINTS[1234:]))
    for name, model in ("clean.csv", "whole"), ("first.csv", "parts"):
        stream(name, "--algorithm", algorithm, "--eps", "1", "--model", model)
    stream("rest.csv", "--model", "parts")
    assert (folder / "parts").read_bytes() == (folder / "whole").read_bytes()
    with pytest.raises(InputError, match="Leave the settings out"):
        stream("rest.csv", "--model", "parts", "--eps", "2")
    with pytest.raises(InputError, match="has learnt the columns"):
        stream("rest.csv", "--model", "parts", "--log")
    assert (folder / "parts").read_bytes() == (folder / "whole").read_bytes()


def test_dates_and_numbers_are_both_times(folder):
    seconds = np.arange(len(ROWS))
    for name, times in ("dates", np.datetime64("2024-01-01") + seconds.astype("m8[s]")), ("numbers", seconds):
        (folder / name).write_text("at,x,y,kind\n" + "".join(map("{},{}".format, times, ROWS)))
    dates, numbers = (stream(name, "--time", "at").stdout for name in ("dates", "numbers"))
    assert dates == numbers
    assert "decay=0.0005" in dates


def test_rows_with_gaps_are_skipped_and_counted(folder):
    (folder / "gaps.csv").write_text("x,y\n1,1\n,1\n1,NaN\n1,1\n")
    result = stream("gaps.csv", "--eps", "1", "--mu", "1", "--out", "-")
    assert result.stdout == "row,cluster\n1,0\n4,0\n"
    assert "Skipped 2 row(s)" in result.stderr


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "does not start with a table"),
        (CLEAN + "1,oops,a\n", [], "Row 4001 of bad has 'oops' in the column 'y'"),
        (CLEAN + "1,inf,a\n", [], "not a finite number"),
        (CLEAN + "1,2,3,4\n", [], "over 3 fields: '1,2,3,4'"),
        (CLEAN, ["--label", "class"], "no column 'class'. Give one of x, y, kind"),
        (CLEAN, ["--ignore", "x,y"], "no column of numbers"),
        (CLEAN, ["--beta", "2"], "beta must be"),
        (CLEAN, ["--horizon", "0"], "--horizon must be"),
        (CLEAN, ["--model", "bad"], "different files"),
        (CLEAN, ["--model", "clean.csv"], "cannot be resumed"),
        (ARFF + "{0 1, 1 2}\n", [], "dense ARFF"),
        ("x,y\n1,1\n", [], "Give --eps"),
        ("at,x\n03/04/2021 10:00,1\n", ["--time", "at"], "month first"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_input_is_named_and_loses_nothing(content, options, message, folder):
    (folder / "bad").write_text(content)
    (folder / "out.csv").write_text("earlier")
    with pytest.raises(InputError, match=message):
        stream("bad", "--out", "out.csv", *options)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "bad": content,
        "clean.csv": CLEAN,
        "out.csv": "earlier",
    }


def test_an_open_pipe_is_answered_and_saved_when_stopped(folder):
    command = [sys.executable, "-m", "dense", "stream", "--eps", "1", "--horizon", "0.1", "--out", "-", "--model", "m"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.write("".join(ROWS[:150]))
        process.stdin.flush()
        assert [process.stdout.readline() for _ in range(101)][-1].startswith("100,")
        process.send_signal(signal.SIGTERM)
        assert len(process.stdout.readlines()) == 50
    assert process.returncode == 0
    assert RTDBStream.from_bytes((folder / "m").read_bytes()).n_samples_seen_ == 150


def test_the_papers_experiments_are_plotted(folder):
    traffic = np.random.default_rng(0).integers(0, 2, (10_000, 1)) * np.full(41, 100)
    (folder / "kdd").write_text("".join(f"{','.join(map(str, row))},attack{row[0]}.\n" for row in traffic.tolist()))
    *plots, numbers = rtdbstream.run(folder, chameleon=None, kdd=folder / "kdd")
    assert [plot.read_bytes()[:4] for plot in plots] == [b"\x89PNG"] * 5
    rows = [row for row in csv.DictReader(numbers.read_text().splitlines()) if row["model"] == "RTDBStream"]
    index = {row["x"]: float(row["value"]) for row in rows if row["plot"] == "decay" and "Rand" in row["measure"]}
    assert index["1"] > 0.85 > 0.5 > index["0.0065"]
    assert {row["value"] for row in rows if row["plot"] == "purity-kdd"} == {"1.0"}
