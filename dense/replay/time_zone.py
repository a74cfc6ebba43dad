"""A replay's time zone, where the user gave none."""

from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from zoneinfo import ZoneInfo

from dense.period import StepChain
from dense.presence.time_zone import agree_on_zone
from dense.regions.exchange import Region, run_alone
from dense.replay.base import Replay
from dense.replay.periods import ClosedPeriod
from dense.traces.read_stats import ReadStats


def find_zone(replay: Replay, period_us: int, ttl_us: int, min_points: int) -> str | None:
    """Find the zone that a node would take, from presence alone. None if there are never `min_points` devices."""
    periods = replay.periods(StepChain(period_us, ttl_us, []), partial(_zone, least=min_points), lambda share: None)
    with closing(periods):
        zone = next(filter(None, periods), None)
    replay.rewind()
    return zone


def _zone(closed: ClosedPeriod, least: int) -> str | None:
    return run_alone(agree_on_zone(Region(), closed.present, least)) if len(closed.present) >= least else None


def zone_note(stats: ReadStats, zone: str | None) -> str:
    """Say which zone is used, given that of the devices' position. Empty if that is as good as UTC."""
    year = datetime.now(UTC).year
    if zone is None or not any(ZoneInfo(zone).utcoffset(datetime(year, month, 1)) for month in (1, 7)):
        return ""
    if stats.zoneless:
        return f"The times carry no zone, so they are read and shown as UTC. If they are local, add --tz {zone}."
    return (
        f"The time zone is {zone}, from where the {'points' if stats.points else 'devices'} are. Give --tz for another."
    )
