"""What tracking remembers between periods."""

from dataclasses import dataclass, field

from dense.codec import storable
from dense.events.tracker import OpenEvents


@storable
@dataclass(frozen=True, eq=False)
class Local:
    """A region's part."""


@storable
@dataclass(frozen=True, eq=False)
class Shared:
    """The coordinator's part."""

    open: OpenEvents = field(default_factory=OpenEvents.none)
