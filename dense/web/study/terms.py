"""What becomes of a participant's data, taken from the settings of every live application that reads the stream."""

from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from dense.core.units import HOUR_US, SECOND_US
from dense.graph.graph import ComponentSpec, Graph, Role
from dense.graph.registry import is_built_in
from dense.node.closing.shard_runner import CHECKPOINT_PERIODS

SOUND = "sound_db"  # the only sensor that the phone page has


class Recipient(NamedTuple):
    """Where a sink sends results. It has no path or credential, since anyone with the poster can read it."""

    use: str
    host: str  # empty if the graph does not say
    variable: str  # that holds its address instead


@dataclass(frozen=True)
class Use:
    """What one application does with the stream."""

    app: str
    study: dict[str, str] | None  # its name, run_by, purpose and contact
    keeps_ids: bool
    keeps_positions: bool  # of those who are chosen to represent an event
    asks_sound: bool
    recipients: list[Recipient]
    packages: list[str]  # third-party components that handle positions or readings

    @classmethod
    def of(cls, graph: Graph) -> "Use":
        return cls(
            graph.name,
            graph.study,
            keeps_ids=graph.keeps_ids,
            keeps_positions=bool(graph.samplers),
            asks_sound=any(part.settings.get("sensor") == SOUND for part in graph.samplers),
            recipients=[_recipient(part) for part in graph.having(Role.SINK)],
            packages=[part.use for part in graph.parts if part.role != Role.SINK and not is_built_in(part.use)],
        )

    def permissions(self) -> list[str]:
        """List what a participant allows by agreeing. Applications of one study may do what any of them may."""
        who = repr(sorted(self.study.items())) if self.study else self.app
        flags = {"ids": self.keeps_ids, "positions": self.keeps_positions, "sound": self.asks_sound}
        given = ["read", *(name for name, wanted in flags.items() if wanted), *self.packages]
        return [f"{what}: {who}" for what in (*given, *map(" ".join, self.recipients))]


@dataclass(frozen=True)
class Terms:
    """The uses of one stream. Each span is the one among them that asks most of a participant."""

    uses: list[Use]
    period_us: int
    ttl_us: int
    journal_us: int  # for which a position outlasts the device's last report, in a shard's journal
    keep_us: int

    @classmethod
    def of(cls, graphs: list[Graph]) -> "Terms":
        return cls(
            [Use.of(graph) for graph in graphs],
            period_us=min(graph.period_us for graph in graphs),
            ttl_us=max(graph.ttl_us for graph in graphs),
            journal_us=max(graph.ttl_us + (CHECKPOINT_PERIODS + 1) * graph.period_us for graph in graphs),
            keep_us=max(graph.keep_us for graph in graphs),
        )

    @property
    def asks_sound(self) -> bool:
        return any(use.asks_sound for use in self.uses)

    def permissions(self) -> list[str]:
        """A participant is asked again if one of these is new."""
        return sorted({permission for use in self.uses for permission in use.permissions()})

    def amounts(self) -> dict[str, float]:
        """A participant is asked again if one of these has grown."""
        spans_us = {"ttl_s": self.ttl_us, "journal_s": self.journal_us, "keep_s": self.keep_us}
        return {"periods_per_hour": HOUR_US / self.period_us} | {name: us / SECOND_US for name, us in spans_us.items()}


def _recipient(sink: ComponentSpec) -> Recipient:
    host = None  # in any other sink's address, even the host may be a secret
    if sink.use in ("webhook", "mqtt-sink"):
        host = urlsplit(sink.settings["url"] or "").hostname
    elif sink.use == "kafka-sink":
        host = urlsplit(f"//{sink.settings['brokers'][0]}").hostname
    return Recipient(sink.use, host or "", str(sink.settings.get("url_env") or ""))
