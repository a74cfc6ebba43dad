"""The options that say how to read a trace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dense.core.errors import InputError
from dense.core.times import check_zone

DAY_FIRST, MONTH_FIRST, SPREADSHEET = "day-first", "month-first", "spreadsheet"
EPOCH_UNITS_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a trace: its columns, its times, and which rows to keep."""

    columns: str | None = None  # by position, `id,time,-,lon,lat`, or by name, `id=MMSI,time=BaseDateTime`
    tz: str = "UTC"  # the zone of times that carry none
    where: str | None = None  # an SQL condition that rows must meet
    time_format: str | None = None  # the order of dates, the unit of numbers, or a strftime pattern
    guessed_columns: str | None = None  # stands in for `columns` in files with no header
    points: bool = False  # with no id column, each row is a point of its own, and the file is not a device
    sensor: str | None = None  # a column whose values are kept too, for `read_sensor`

    def __post_init__(self) -> None:
        check_zone(self.tz, "--tz ")
        words = (DAY_FIRST, MONTH_FIRST, *EPOCH_UNITS_NS, SPREADSHEET)
        if self.time_format is not None and self.time_format not in words and "%" not in self.time_format:
            raise InputError(
                f"{self.time_format!r} is not a time format. Give --time-format one of {', '.join(words)}, "
                "or a pattern such as '%d/%m/%Y %H:%M'."
            )
        if self.columns is not None and len({"=" in name for name in self.columns.split(",")}) > 1:
            raise InputError(
                f"--columns {self.columns} mixes two forms. Name all by position, as in id,time,-,lon,lat, "
                "or all by header, as in id=MMSI,time=BaseDateTime."
            )

    @classmethod
    def of(
        cls,
        columns: str | Sequence[str] | Mapping[str, str] | None,
        tz: object,
        where: str | None,
        time_format: str | None,
        *,
        points: bool = False,
    ) -> "ReadOptions":
        """Build the options from a Python caller's arguments."""
        if isinstance(columns, Mapping):
            columns = [f"{role}={name}" for role, name in columns.items()]
        spelt = columns if columns is None or isinstance(columns, str) else ",".join(columns)
        return cls(spelt, str(tz or "UTC"), where, time_format, points=points)

    def by_position(self, *, has_header: bool) -> list[str]:
        columns = self.columns or (None if has_header else self.guessed_columns)
        return [name.strip() for name in columns.split(",")] if columns and "=" not in columns else []

    @property
    def by_name(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in (self.columns or "").split(",") if "=" in pair)
        return {role.strip().lower(): name.strip() for role, _, name in pairs}
