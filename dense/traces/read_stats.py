"""The counts that are kept while a trace is read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, SupportsInt

from dense.core.fixes import Drop, inaccuracy_note
from dense.traces.roles import Roles
from dense.traces.strays import Stretch

_MOST_NOTES = 12


class FileDates(NamedTuple):
    """A file's header, and its dates that have the year last, each as the three numbers written."""

    header: tuple[str, ...]
    dates: set[tuple[int, int, int]]


class Example(NamedTuple):
    """One position as it was read, and the roles of its file's columns."""

    roles: Roles
    lat: float
    lon: float


@dataclass
class ReadStats:
    """The rows that were accepted and dropped, and the evidence that `check_trace` needs. Those of jobs add up."""

    accepted: int = 0
    dropped: Counter[Drop] = field(default_factory=Counter)
    swappable: int = 0  # rows out of range that would be in range with latitude and longitude exchanged
    wrappable: int = 0  # rows out of range whose longitudes seem to run from 0 to 360
    pairs: int = 0  # rows whose position is a bare pair of numbers, in an order that nobody stated
    pairs_beyond_90: int = 0  # those of them whose longitude could not be a latitude
    pairs_reversed: int = 0  # bare pairs that are in range only in the other order
    positions: dict[str, Example] = field(default_factory=dict)  # the first that is "swappable", and the first "pair"
    stretches: list[Stretch] = field(default_factory=list)
    doubted_id: Roles | None = None  # of the first file whose id column has a name that row numbers have too
    dates: dict[str, FileDates] = field(default_factory=dict)  # by file
    # Dates that are "day_first" (20/03/2021), "month_first" (03/20/2021) or "either_first" (03/04/2021).
    date_orders: Counter[str] = field(default_factory=Counter)
    date_only: int = 0  # rows from columns that hold no time of day
    zoneless: bool = False  # some time was a wall-clock reading, which --tz decides
    where_reads_instants: bool = False  # so which rows are kept depends on --tz
    has_ids: set[bool] = field(default_factory=set)  # whether each file had an id column
    device_rules: dict[str, None] = field(default_factory=dict)  # sentences on who is a device
    accuracy_column: str = ""  # the header that the first accuracies came from
    examples: dict[str, str] = field(default_factory=dict)  # the first value of each troubling kind, and its file
    notes: list[str] = field(default_factory=list)  # what was assumed or skipped, for the user to check
    points: bool = False  # the rows are one-offs with no device

    @property
    def received(self) -> int:
        return self.accepted + self.dropped.total()

    def drop(self, reason: Drop, rows: SupportsInt) -> None:
        if rows:
            self.dropped[reason] += int(rows)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def add(self, other: "ReadStats") -> None:
        self.accepted += other.accepted
        self.dropped += other.dropped
        self.swappable += other.swappable
        self.wrappable += other.wrappable
        self.pairs += other.pairs
        self.pairs_beyond_90 += other.pairs_beyond_90
        self.pairs_reversed += other.pairs_reversed
        self.positions = other.positions | self.positions
        self.stretches += other.stretches
        self.doubted_id = self.doubted_id or other.doubted_id
        for file, (header, dates) in other.dates.items():
            self.dates.setdefault(file, FileDates(header, set())).dates.update(dates)
        self.device_rules |= other.device_rules
        self.accuracy_column = self.accuracy_column or other.accuracy_column
        self.date_orders += other.date_orders
        self.date_only += other.date_only
        self.zoneless |= other.zoneless
        self.where_reads_instants |= other.where_reads_instants
        self.has_ids |= other.has_ids
        self.points |= other.points
        self.examples = other.examples | self.examples
        for text in other.notes:
            self.note(text)

    def reasons(self) -> dict[str, int]:
        """Count the dropped rows by reason, commonest first."""
        return {str(reason): rows for reason, rows in sorted(self.dropped.items(), key=lambda item: (-item[1], item))}

    def inaccuracy_note(self, count: int) -> str:
        """Say how many fixes were too inaccurate to cluster, and which column said so. Empty if there were none."""
        if not count or not self.accuracy_column:
            return inaccuracy_note(count)
        return (
            f"{inaccuracy_note(count)} If the column {self.accuracy_column!r} is no error in metres, "
            "add --columns accuracy=- to ignore it."
        )

    def sentence(self, devices: int) -> str:
        """Say in one sentence what was read and dropped."""
        dropped = ", ".join(f"{rows:,} {reason}" for reason, rows in self.reasons().items())
        fixes = counted(self.accepted, "fix", "fixes")
        kept = counted(self.accepted, "point") if self.points else f"{fixes} of {counted(devices, 'device')}"
        read = f"Read {counted(self.received, 'row')}: {kept}"
        return f"{read}; dropped {dropped}." if dropped else f"{read}."


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
