"""The vehicles in a GTFS-realtime message. Every field may be absent, and an absent one reads as zero."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError
from google.transit import gtfs_realtime_pb2

from dense.core.errors import InputError
from dense.core.fixes import Drop
from dense.ingest import limits
from dense.ingest.bodies import ParsedFix
from dense.ingest.tracking_apps import unix_time_us


def read_vehicles(body: bytes, fetched_at: float) -> list[ParsedFix | Drop]:
    """Parse a feed into one item per vehicle. Trip updates, alerts and deletions are passed over."""
    feed = gtfs_realtime_pb2.FeedMessage()
    try:
        feed.MergeFromString(body)
    except DecodeError:
        feed.Clear()
    if not feed.HasField("header"):
        raise InputError("This is not a GTFS-realtime feed. Give the address of its VehiclePositions, in protobuf.")
    if len(feed.entity) > limits.BATCH_FIXES:
        raise InputError(f"The feed has {len(feed.entity):,} entities, and may have {limits.BATCH_FIXES:,}.")
    feed_time = feed.header.timestamp or fetched_at
    return [_fix(entity, feed_time) for entity in feed.entity if entity.HasField("vehicle") and not entity.is_deleted]


def unseen(items: Sequence[ParsedFix | Drop], known: set[object]) -> tuple[list[ParsedFix | Drop], set[object]]:
    """Leave out the fixes that the last poll gave. Also returns what this one makes known."""
    fresh = [item for item in items if isinstance(item, Drop) or item[:4] not in known]
    return fresh, {item[:4] for item in items if isinstance(item, ParsedFix)}


def _fix(entity: Any, feed_time: float) -> ParsedFix | Drop:
    vehicle = entity.vehicle
    name, position = vehicle.vehicle.id or vehicle.vehicle.label or entity.id, vehicle.position
    time_us = unix_time_us(vehicle.timestamp or feed_time)
    if not name or len(name) > limits.ID_CHARS:
        return Drop.NO_DEVICE
    if time_us is None:
        return Drop.NO_TIME
    if not (position.HasField("latitude") and position.HasField("longitude")):
        return Drop.NO_POSITION
    text = name.decode(errors="backslashreplace") if isinstance(name, bytes) else name  # bytes, if it is not UTF-8
    speed = position.speed if position.HasField("speed") else None
    return ParsedFix.of(text, time_us, position.latitude, position.longitude, speed)
