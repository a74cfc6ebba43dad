"""Files on other systems, in other kinds of process, and under limits."""

import asyncio
import signal
import subprocess
import sys

import pytest

import dense
from dense.client.client import Client
from dense.client.credentials import connect
from dense.core.cores import usable_cores
from dense.core.proxy import proxy_for
from dense.node.process.settings import NodeSettings, key_file_for
from dense.results.folder import replacing_results
from dense_overlay import keys
from dense_overlay.errors import SetupError
from tests.replay.crowds import SETTINGS, crowd, frame

WITHOUT_POSIX = """
import asyncio, os, signal, subprocess, sys, uuid
import psutil  # which has a build of its own for each system
for module in "fcntl grp pwd pty resource termios tty uvloop".split():
    sys.modules[module] = None
for name in "fork getuid killpg pread preadv pwrite sched_getaffinity setsid statvfs".split():
    delattr(os, name)
os.process_cpu_count = os.cpu_count
for name in "SIGHUP SIGKILL SIGCONT alarm".split():
    delattr(signal, name)
import dense.traces.runs
from dense.cli import main
dense.traces.runs.MEMORY_ROWS = 1
for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as stop:
        print("Exit:", stop.code)
print("Loaded:", *{"fastexcel", "pyogrio", "pyproj"} & {*sys.modules})
"""
GRAPH = """
name: town
period: 10m
components:
  gps: {use: gps-ingest}
  clusters: {use: dynamic-clustering, input: gps, eps: 150m, min_points: 4}
  events: {use: event-tracking, input: clusters}
  hook: {use: webhook, input: events, url: "https://hook.invalid/"}
"""
FORKED = f"""
import multiprocessing, dense, polars
def events(_):
    try:
        return len(dense.detect("trace.csv", **{SETTINGS}).events)
    except dense.DenseError as error:
        return str(error)
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(events, [0]).get(200))
    polars.read_csv("trace.csv").lazy().unique().collect()
"""
TERMINATED = """
import pathlib, signal
from dense.results.folder import replacing_results
from dense.core.atomic import replacing
with replacing_results(pathlib.Path("out")) as draft, replacing(pathlib.Path("usual.routine")):
    (draft / "members.csv").write_text("positions")
    signal.raise_signal(signal.SIGTERM)
"""


def python(folder, code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], cwd=folder, capture_output=True, text=True)


def test_files_need_nothing_of_posix_and_nodes_say_that_they_do(tmp_path):
    frame(crowd()).write_csv(tmp_path / "trace.csv")
    (tmp_path / "app.yaml").write_text(GRAPH)
    commands = "detect trace.csv --eps 150m --min-points 4", "run app.yaml trace.csv", "node", "up", "demo --live"
    done = python(tmp_path, WITHOUT_POSIX, *commands)
    assert done.stdout.count("Events: 1 unknown") == done.stdout.count("Exit: 0") == 2, done.stderr
    assert done.stdout.count("Nodes need POSIX") == 3
    assert done.stdout.endswith("Loaded:\n")


def test_a_forked_worker_works_or_says_how_to_make_the_pool(tmp_path):
    frame(crowd()).write_csv(tmp_path / "trace.csv")
    before_polars_ran, after = python(tmp_path, FORKED).stdout.splitlines()
    assert before_polars_ran == "[1]"
    assert after == "[1]" or 'get_context("spawn")' in after


def test_sigterm_while_writing_leaves_nothing(tmp_path):
    assert python(tmp_path, TERMINATED).returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_of_two_runs_to_one_new_folder_the_later_result_stands_whole(tmp_path):
    with replacing_results(tmp_path / "out") as draft:
        (draft / "summary.json").write_text("later")
        dense.detect(frame(crowd()), **SETTINGS, members=True).write(tmp_path / "out")
    assert [(path.name, path.read_text()) for path in tmp_path.rglob("*.*")] == [("summary.json", "later")]


@pytest.mark.parametrize("bad", [{"min_points": 10**20}, {"tz": "localtime"}, {"tz": "posix/Europe/Rome"}])
def test_settings_that_only_look_valid_are_refused(bad):
    with pytest.raises(dense.InputError):
        dense.detect(frame(crowd()), **SETTINGS | bad)


def test_a_key_file_that_all_can_read_is_refused(tmp_path):
    keys.load_or_create(key := tmp_path / "cluster.key")
    settings = NodeSettings(tmp_path / "data", "127.0.0.1:0", key=key)
    key.chmod(0o644)
    for use in (lambda: key_file_for(settings), lambda: connect(key=key)):
        with pytest.raises(SetupError, match="chmod 600"):
            use()
    key.chmod(0o640)
    assert key_file_for(settings) == key


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000\n"},
        {"a/cpu.max": "50000 100000\n", "a/b/cpu.max": "max 100000\n"},
        {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"},
    ],
)
def test_a_containers_cpu_limit_counts(tmp_path, files):
    assert usable_cores(tmp_path) >= 1
    for name, text in (files | {"../../../proc/self/cgroup": "0::/a/b\n"}).items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert usable_cores(tmp_path) == 0.5


async def test_https_goes_through_the_proxy_but_loopback_and_plain_http_do_not(monkeypatch):
    asked = asyncio.Queue()

    async def proxy(reader, writer):
        asked.put_nowait(await reader.readline())
        writer.close()

    async with await asyncio.start_server(proxy, "127.0.0.1") as server:
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "inner.invalid")
        assert proxy_for("https://node.invalid")
        assert not any(map(proxy_for, ["https://a.inner.invalid", "https://[::1]:1", "http://node.invalid"]))
        async with Client(["https://node.invalid"], lambda: "token") as client:
            calling = asyncio.create_task(client.call("GET", "/v1/status"))
            assert (await asked.get()).startswith(b"CONNECT node.invalid:443")
            calling.cancel()
