"""A deploy that changes the engine, on hosts that only pretend to run nodes."""

from types import SimpleNamespace

import pytest

from dense.deploy import health
from dense.deploy.hosts import ConnectedHost, HostGroup
from dense.deploy.plan import HostPlan
from dense.deploy.rollout import Rollout
from dense.node.roster import ENGINE, UPGRADE_WAIT


class PretendHost(ConnectedHost):
    def __init__(self, name, everyone, breaks):
        self.host, self.addresses = SimpleNamespace(name=name), SimpleNamespace(advertise=name)
        self.session, self.state = self, {"has_data": True}
        self.everyone, self.breaks, self.engine = everyone, breaks, ENGINE - 1

    async def ask(self, request, **_):
        engines = {"switch": None if self.breaks else ENGINE, "switch_back": ENGINE - 1, "disable": None}
        self.engine = engines.get(request, self.engine)
        return []

    async def call(self, keys):
        running = [host for host in self.everyone if host.engine]
        member = {"alive": True, "leaving": False, "voter": True}
        nodes = [member | {"id": one.host.name, "address": one.host.name, "engine": one.engine} for one in running]
        error = UPGRADE_WAIT if len({host.engine for host in running}) > 1 else None
        body = {"node": self.host.name, "problem": None, "nodes": nodes, "streams": [{"stream": "s", "error": error}]}
        return {"running": bool(self.engine), "exits": 0, "digest": "any", "status": 200, "body": body}


@pytest.mark.parametrize(
    ("broken", "engines"),
    [(None, [ENGINE] * 3), ("a", [ENGINE - 1] * 3), ("b", [ENGINE - 1] * 3), ("c", [ENGINE, ENGINE, None])],
)
async def test_it_ends_with_one_engine_running(broken, engines, monkeypatch):
    monkeypatch.setattr(health, "_STEADY_S", -1)
    monkeypatch.setattr(health, "WAIT_S", 0)
    hosts = []
    hosts += [PretendHost(name, hosts, name == broken) for name in "abc"]
    group, plans = HostGroup(print, hosts), dict.fromkeys("abc", HostPlan([], False, False, True, {}, {}))
    await Rollout(group, SimpleNamespace(manifest={}), None, "", plans)._upgrade_in_turn(hosts, healthy=True)
    assert [host.engine for host in hosts] == engines
    assert list(group.failed) == ([broken] if broken else [])
