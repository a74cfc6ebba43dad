"""Random faults against simulated peers, checking Raft's safety properties and the table's promises.

python -m tests.overlay.chaos 1000
"""

import asyncio
import logging
import sys
import traceback
from contextlib import suppress
from unittest.mock import patch

from dense_overlay.errors import Conflict, Unreachable
from dense_overlay.raft.core import Raft, RaftRole
from dense_overlay.simulation import World

FAULTY_S = 60


class Safety:
    """Watches every Raft node. A violation is kept, since a node's tasks would only log an exception."""

    def __init__(self):
        self.leaders, self.stored, self.applied, self.violations = {}, {}, {}, []

    def require(self, holds, name):
        if not holds:
            self.violations.append(name)

    def after_write(self, raft, write):
        first = write.last_id[1] - len(write.entries) + 1
        for index, entry in enumerate(write.entries, first):
            self.require(self.stored.setdefault((index, entry.term), entry) == entry, "log matching")
        first = write.state.applied.at - len(write.committed) + 1
        for index, entry in enumerate(write.committed, first):
            self.require(self.applied.setdefault(index, (entry, raft.term))[0] == entry, "state machine safety")
        if raft.role is RaftRole.LEADER and write.state.term == raft.term:
            if raft.term not in self.leaders:
                owed = [(at, entry) for at, (entry, term) in self.applied.items() if term < raft.term]
                held = all(at <= raft.log.base.at or raft.log.term_at(at) == entry.term for at, entry in owed)
                self.require(held, "leader completeness")
            self.require(self.leaders.setdefault(raft.term, raft.id) == raft.id, "election safety")


class Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = []

    def emit(self, record):
        if record.exc_info:
            self.seen.append(self.format(record))


class Run:
    def __init__(self, seed):
        self.world = World(seed)
        self.random = self.world.random
        self.hosts = [self.world.host(f"h{number}") for number in range(self.random.choice([2, 3, 3, 3, 4, 5, 6, 7]))]
        self.names = [host.name for host in self.hosts]
        self.acknowledged, self.refused, self.problems = set(), set(), []
        self.writing = True
        self.may_wipe = len(self.hosts) >= 3

    def boot(self, host, *, found=False):
        host.disk.set_full(False)
        peer = host.boot(join=[] if found else [name for name in self.names if name != host.name])
        peer.replica.kept_entries = self.random.choice([4, 30, 4096])
        host.spawn(self.serve(peer))

    async def serve(self, peer):
        mirror = dict(peer.table.scan("c/"))
        peer.table.watch("c/", lambda key, value: mirror.pop(key) if value is None else mirror.update({key: value}))
        await peer.start()
        await peer.joined()
        for number in range(10**6):
            await asyncio.sleep(self.random.random() * len(self.hosts) / 3)
            if mirror != dict(peer.table.scan("c/")):
                self.problems.append("watchers missed a change")
            if self.writing:
                peer.spawn(self.count(peer, f"{peer.id}/{peer.incarnation}/{number}"))

    async def count(self, peer, name):
        """Take the next number. If commits are atomic and apply once, the numbers taken have no gap or repeat."""
        seen = peer.table.get("c/count")
        number = int(seen or 0) + 1
        puts = {"c/count": b"%d" % number, f"taken/{name}": b"%d" % number, f"c/last/{number}": b""}
        try:
            await peer.commit(puts, deletes=[f"c/last/{number - 1}"], expect={"c/count": seen})
        except Conflict:
            self.refused.add(f"taken/{name}")
        except Unreachable:
            pass
        else:
            self.acknowledged.add(f"taken/{name}")
            if int(peer.table.get("c/count")) < number:
                self.problems.append("a commit returned before it was visible")

    def restart(self, host):
        if not host.up:
            self.boot(host)

    async def leave(self, host):
        with suppress(Unreachable):
            await host.run(host.peer.leave())
            host.kill()

    def strike(self):
        random, network, later = self.random, self.world.network, self.world.loop.call_later
        leaders = [host for host in self.hosts if host.up and host.peer.leading]
        host = random.choice(leaders if leaders and random.random() < 0.5 else self.hosts)
        lasts_s = random.choice([0.05, 0.5, 2, 5, 15]) * (0.5 + random.random())
        match random.choice(["kill", "kill", "freeze", "split", "cut", "deaf", "weather", "full", "leave", "blackout"]):
            case "kill":
                host.kill()
                later(lasts_s, self.restart, host)
            case "blackout" if random.random() < 0.3:
                for each in self.hosts:
                    each.kill()
                    later(random.random(), self.restart, each)
            case "freeze":
                host.freeze()
                later(lasts_s, host.thaw)
            case "split":
                side = [host.name, *random.sample(self.names, random.randrange(len(self.names) // 2))]
                network.split(side, [name for name in self.names if name not in side])
                later(lasts_s, network.heal)
            case "cut":
                network.cut(*random.sample(self.names, 2))
            case "deaf":
                for name in self.names:
                    network.cut(name, host.name)
                later(lasts_s, network.heal)
            case "weather":
                network.delay_s, network.jitter_s = random.choice([0.001, 0.075]), random.choice([0.001, 0.05, 0.3])
                network.duplication, self.world.offload_s = random.choice([0, 0.3]), random.choice([0.002, 0.2])
                host.skew_s = random.uniform(-3600, 3600)
            case "full":
                host.disk.set_full(True)
                later(lasts_s, host.disk.set_full, False)
            case "leave" if host.up:
                asyncio.ensure_future(self.leave(host)).add_done_callback(lambda _: later(lasts_s, self.restart, host))

    async def play(self):
        for host in self.hosts:
            self.boot(host, found=host is self.hosts[0])
        await asyncio.sleep(2)
        if self.may_wipe and self.random.random() < 0.3:
            victim = self.random.choice(self.hosts)
            victim.kill(wipe=True)
            self.boot(victim)
            await asyncio.sleep(4)
        while self.world.loop.time() < FAULTY_S:
            self.strike()
            await asyncio.sleep(self.random.expovariate(1 / 2))
        await self.calm_down()
        return self.verify()

    async def calm_down(self):
        network = self.world.network
        network.delay_s = network.jitter_s = self.world.offload_s = 0.002
        for _ in range(2):
            network.heal()
            for host in self.hosts:
                host.thaw()
                host.disk.set_full(False)
                self.restart(host)
            self.writing = False
            await asyncio.sleep(11)
        for host in self.hosts:
            await host.run(host.peer.commit({"c/end": host.name.encode()}))
        await asyncio.sleep(1)

    def verify(self):
        peers = [host.peer for host in self.hosts]
        (leader,) = [peer for peer in peers if peer.leading]
        taken = dict(leader.table.scan("taken/"))
        assert not self.problems
        assert self.acknowledged <= taken.keys(), "an acknowledged commit was lost"
        assert not self.refused & taken.keys(), "a commit that conflicted took effect"
        assert sorted(map(int, taken.values())) == list(range(1, int(leader.table.get("c/count")) + 1))
        assert len(leader.voters) == {2: 1, 3: 3, 4: 3}.get(len(peers), 5)
        for peer in peers:
            assert peer.ready.is_set()
            assert leader.members[peer.id].alive
            assert peer.holds_all == (peer.id in leader.voters or len(peers) == 2)
            assert peer.table.scan("") == leader.table.scan("" if peer.holds_all else "c/")
        return leader.term, taken, [peer.traffic.sent for peer in peers]


def check(seed):
    """Play one seed, and return a summary that another run of it must repeat."""
    run, safety, errors, written = Run(seed), Safety(), Errors(), Raft.written

    def watched(raft, write):
        written(raft, write)
        safety.after_write(raft, write)

    logging.getLogger().addHandler(errors)
    try:
        with patch.object(Raft, "written", watched):
            return run.world.run(run.play(), limit_s=300)
    finally:
        logging.getLogger().removeHandler(errors)
        assert not safety.violations, f"seed {seed} breaks {safety.violations[0]}"
        assert not errors.seen, errors.seen[0]


if __name__ == "__main__":
    failures = 0
    for seed in range(int(sys.argv[1])):
        try:
            check(seed)
        except Exception:
            failures += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-1)}", flush=True)
    print(f"{failures} of {sys.argv[1]} seeds failed")
    sys.exit(bool(failures))
