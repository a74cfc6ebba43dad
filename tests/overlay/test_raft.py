"""The Raft core alone, against its transcripts. Each planted bug shows that a transcript guards that rule."""

import inspect
import textwrap

import pytest

from dense_overlay.raft import core
from tests.overlay.transcript import FOLDER, play


def read(name):
    return (FOLDER / f"{name}.txt").read_text()


def plant(monkeypatch, method, right, wrong):
    source, changed = textwrap.dedent(inspect.getsource(getattr(core.Raft, method))), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), vars(core), changed)
    monkeypatch.setattr(core.Raft, method, changed[method])


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.txt")))
def test_raft_follows_the_transcript(name):
    assert play(read(name)) == read(name)


@pytest.mark.parametrize(
    ("name", "method", "right", "wrong", "violation"),
    [
        (
            "figure_8_overwritten",
            "_advance_commit",
            "self.log.term_at(by_majority) == self.term",
            "True",
            "leader completeness",
        ),
        (
            "figure_8_committed",
            "_on_request_vote",
            "request.last_id < self.log.last_id",
            "False",
            "leader completeness",
        ),
        ("truncation", "_accept", "!= append.previous_term", "is None", "log matching|state machine safety"),
        ("truncation", "_accept", "self._forget_disk_after(index - 1)", "pass", "disk differs from its log"),
    ],
)
def test_a_planted_bug_breaks_a_safety_property(monkeypatch, name, method, right, wrong, violation):
    plant(monkeypatch, method, right, wrong)
    with pytest.raises(AssertionError, match=violation):
        play(read(name))


@pytest.mark.parametrize(
    ("name", "method", "right", "wrong", "symptom"),
    [
        ("pre_vote", "tick", "pre_vote=True", "pre_vote=False", "c candidate     term 4"),
        ("pre_vote", "_on_request_vote", "self._now - self._heard_leader < LEASE_S", "False", "c leader        term 3"),
        (
            "change_of_voters",
            "reconfigure",
            "self.log.configuration_since <= self.commit",
            "True",
            "| 2:{abc+d} 2:{abcd}",
        ),
        ("change_of_voters", "reconfigure", "self.log.term_at(self.commit) == self.term", "True", "1 | 2 2:{abc+d}"),
    ],
)
def test_a_planted_bug_shows_in_the_transcript(monkeypatch, name, method, right, wrong, symptom):
    assert symptom not in read(name)
    plant(monkeypatch, method, right, wrong)
    assert symptom in play(read(name))
