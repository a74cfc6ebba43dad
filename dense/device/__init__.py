"""A client for one device. It imports aiohttp and msgpack, and nothing numeric."""

from dense.client.failover import Refused
from dense.device.device import Device

__all__ = ["Device", "Refused"]
