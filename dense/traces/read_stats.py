"""The counts that are kept while a trace is read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import SupportsInt

from dense.core.fixes import Drop

_MOST_NOTES = 12


@dataclass
class ReadStats:
    """The rows that were accepted and dropped, and the evidence that `check_trace` needs. Those of jobs add up."""

    accepted: int = 0
    dropped: Counter[Drop] = field(default_factory=Counter)
    swappable: int = 0  # rows out of range that would be in range with latitude and longitude exchanged
    # Dates that are "day_first" (20/03/2021), "month_first" (03/20/2021) or "either_first" (03/04/2021).
    date_orders: Counter[str] = field(default_factory=Counter)
    date_only: int = 0  # rows from columns that hold no time of day
    has_ids: set[bool] = field(default_factory=set)  # whether each file had an id column
    examples: dict[str, str] = field(default_factory=dict)  # the first value of each troubling kind, and its file
    notes: list[str] = field(default_factory=list)  # what was assumed or skipped, for the user to check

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
        self.date_orders += other.date_orders
        self.date_only += other.date_only
        self.has_ids |= other.has_ids
        self.examples = other.examples | self.examples
        for text in other.notes:
            self.note(text)

    def reasons(self) -> dict[str, int]:
        """Count the dropped rows by reason, commonest first."""
        return {str(reason): rows for reason, rows in sorted(self.dropped.items(), key=lambda item: (-item[1], item))}

    def sentence(self, devices: int | None) -> str:
        """Say in one sentence what was read and dropped. `devices` is None if the rows are points."""
        dropped = ", ".join(f"{rows:,} {reason}" for reason, rows in self.reasons().items())
        fixes = counted(self.accepted, "fix", "fixes")
        kept = counted(self.accepted, "point") if devices is None else f"{fixes} of {counted(devices, 'device')}"
        read = f"Read {counted(self.received, 'row')}: {kept}"
        return f"{read}; dropped {dropped}." if dropped else f"{read}."


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
