"""A package's component in its subprocess, with no node."""

import msgpack
import pandas as pd
import polars as pl
import psutil
import pytest

from dense.core.errors import DenseError
from dense.graph.component import Context, Sink, Source
from dense.node.hosting import instance
from dense.node.hosting.runners import Subprocess
from tests.apps import unruly
from tests.nodes import wait_for


def hosted(component, monkeypatch, folder):
    monkeypatch.setattr(instance, "load_component", lambda use: component)
    return instance.Instance("mine", {}, Context("app", "mine", "stream", folder))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_an_exit_and_a_crash_are_explained_and_a_hung_components_workers_end_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", unruly.install(tmp_path / "site"))
    runner = Subprocess("burn", {}, Context("app", "burn", "stream", tmp_path))
    try:
        applied = await runner.call("apply", [{"exit": 1}, {"worker": 1}], timeout=60)
        assert applied.failed == [0] and "SystemExit: no licence" in applied.error
        with pytest.raises(DenseError, match="did not answer"):
            await runner.call("apply", [{"hang": 60}], timeout=0.1)
        wait_for(lambda: is_gone(applied.readings[1]["pid"]))
        for wish, words in [("crash", "exit status 3"), ("abort", "Killed")]:
            with pytest.raises(DenseError, match=rf"burn crashed \({words}"):
                await runner.call("apply", [{wish: 1}], timeout=60)
    finally:
        await runner.close()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
async def test_a_source_may_yield_a_data_frame(frame, tmp_path, monkeypatch):
    columns = {"id": ["a", "b"], "lat": [1.0, 2.0], "lon": [3.0, 4.0]}

    class Frames(Source):
        async def fixes(self, context):
            yield frame(columns)

    source = hosted(Frames, monkeypatch, tmp_path)
    assert msgpack.unpackb(await source.next_batch()) == columns
    await source.close()


async def test_a_sink_that_is_not_async_succeeds_so_that_its_notices_do_not_come_again(tmp_path, monkeypatch):
    got = []

    class Plain(Sink):
        def deliver(self, notices, context):
            got.extend(notices)

    await hosted(Plain, monkeypatch, tmp_path).deliver([{"id": "1"}])
    assert got == [{"id": "1"}]
