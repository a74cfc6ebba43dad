"""Drives Raft cores by hand, with no network, clock or disk, from a transcript of commands and their effects.

Each command is a method of `Driver`. The indented lines after it are what it must print: the messages, if it traces
them, and each node whose state changed. In a log, `2:x` is the command x of term 2, a bare term is a leader's first
entry, `3:{abc+d}` makes a, b and c the voters and d a learner, and the entries before `|` are committed.

`python -m tests.overlay.transcript` rewrites the indented lines. Read the difference before keeping it.
"""

from collections import deque
from itertools import combinations
from pathlib import Path
from random import Random
from unittest.mock import patch

from dense_overlay.raft import state
from dense_overlay.raft.core import HEARTBEAT_S, Raft
from dense_overlay.raft.log import Configuration, Position
from dense_overlay.raft.messages import AppendEntries, RequestVote, Vote
from tests.overlay.chaos import Safety

FOLDER = Path(__file__).with_name("transcripts")
LONG_S = 5  # longer than any lease or election timeout


class Driver:
    """Nodes have one-letter names, so `abc` names three of them. Every write reaches the disk at once."""

    def __init__(self):
        self.nodes, self.disks, self.clocks, self.shown = {}, {}, {}, {}
        self.snapshots = {}
        self.in_flight, self.safety, self.printed = deque(), Safety(), []

    def start(self, voters, spares=""):
        """Start a cluster whose first entry is committed. Spare nodes have that entry too, but no part yet."""
        base = Position(1, 1, Configuration(tuple(voters)))
        for name in voters + spares:
            self.disks[name], self.clocks[name] = (state.PersistentState(1, None, base, base, True), []), 0
        self.restart(voters + spares)

    def crash(self, name):
        del self.nodes[name], self.shown[name]
        self.in_flight = deque(sent for sent in self.in_flight if name not in sent[:2])

    def restart(self, names):
        for name in names:
            self.nodes[name] = Raft(name, *self.disks[name], Random(0), self.clocks[name])

    def snapshot(self, name):
        self.snapshots[name] = self.disks[name]

    def roll_back(self, name):
        self.disks[name] = self.snapshots[name]

    def timeout(self, name, alone=None):
        """Let a long time pass, for every node or for this one `alone`, and have this one notice first."""
        for each in name if alone else self.clocks:
            self.clocks[each] += LONG_S
        self.nodes[name].tick(self.clocks[name])

    def heartbeat(self, name):
        self.clocks[name] += 1.01 * HEARTBEAT_S
        self.nodes[name].tick(self.clocks[name])

    def propose(self, name, *commands):
        for command in commands:
            self.nodes[name].propose(command.encode())

    def reconfigure(self, name, members):
        voters, _, learners = members.partition("+")
        try:
            if not self.nodes[name].reconfigure(Configuration(tuple(voters), tuple(learners))):
                self.printed.append("refused for now")
        except ValueError as error:
            self.printed.append(f"refused: {error}")

    def campaign(self, name, among):
        """Time a node out, and deliver only what concerns its election, among some nodes."""
        self.timeout(name)
        self._exchange(among, held=lambda message: not isinstance(message, RequestVote | Vote))

    def deliver(self, among, through=None):
        """Deliver messages among some nodes until none is left. The rest are lost, as are entries past `through`."""

        def lost(message):
            has_entries = isinstance(message, AppendEntries) and message.entries
            return through and has_entries and message.previous + len(message.entries) > int(through)

        self._exchange(among, lost=lost)

    def trace(self, among):
        """Deliver, and print each message."""
        self._exchange(among, traced=True)

    def run(self, line):
        """Carry out one command, and return what it prints."""
        command, *arguments = line.replace(" among ", " ").replace(" through ", " ").split()
        self.printed = []
        getattr(self, command)(*arguments)
        self._flush()
        for name, node in sorted(self.nodes.items()):
            if self.shown.get(name) != (text := describe(node)):
                self.shown[name] = text
                self.printed.append(text)
        return self.printed

    def _exchange(self, among, *, held=lambda message: False, lost=lambda message: False, traced=False):
        self._flush()
        kept = deque()
        while self.in_flight:
            sender, receiver, message = sent = self.in_flight.popleft()
            if held(message):
                kept.append(sent)
            elif sender in among and receiver in among and not lost(message):
                if traced:
                    self.printed.append(f"{sender} -> {receiver} {spell(message)}")
                self.nodes[receiver].step(sender, message, self.clocks[receiver])
                self._flush()
        self.in_flight = kept

    def _flush(self):
        """Store every node's writes, collect its messages, and check Raft's safety properties."""
        for name, node in self.nodes.items():
            while write := node.write(0):
                kept = self.disks[name][1][: write.keep_through - write.state.base.at]
                self.disks[name] = write.state, kept + write.entries
                node.written(write)
                self.safety.after_write(node, write)
            assert self.disks[name][1] == node.log.between(1, node.log.last), f"{name}'s disk differs from its log"
            self.in_flight += [(name, *addressed) for addressed in node.messages()]
        for (_, one), (_, other) in combinations(self.disks.values(), 2):
            alike = [at for at, pair in enumerate(zip(one, other, strict=False), 1) if pair[0].term == pair[1].term]
            self.safety.require(not alike or one[: alike[-1]] == other[: alike[-1]], "log matching")
        assert not self.safety.violations, f"breaks {self.safety.violations[0]}"


def spell_entry(entry):
    if entry.configuration:
        return f"{entry.term}:{{{'+'.join(filter(None, map(''.join, entry.configuration)))}}}"
    return f"{entry.term}:{entry.command.decode()}".rstrip(":")


def spell(message):
    fields = message._asdict()
    if "entries" in fields:
        fields["entries"] = f"[{' '.join(map(spell_entry, message.entries))}]"
    shown = [name if value is True else f"{name}={value}" for name, value in fields.items() if value is not False]
    return " ".join([type(message).__name__, *shown])


def describe(node):
    log = ["1", *map(spell_entry, node.log.between(1, node.log.last))]
    log.insert(node.commit, "|")
    return f"{node.id} {node.role.name.lower():13} term {node.term}  log {' '.join(log)}"


def play(text):
    """Run a transcript's commands, and return it with the effects that they had."""
    driver, lines = Driver(), []
    with patch.object(state, "BATCH_BYTES", 1):  # so that no append carries two commands
        for line in text.splitlines():
            if not line.startswith(" "):
                lines.append(line)
            if line[:1].isalpha():
                lines += [f"    {printed}" for printed in driver.run(line)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for path in FOLDER.glob("*.txt"):
        path.write_text(play(path.read_text()))
