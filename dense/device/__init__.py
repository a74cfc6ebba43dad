"""A client for one device. It imports aiohttp and msgpack, and nothing numeric."""

from dense.device.device import Device
from dense.device.link import Refused

__all__ = ["Device", "Refused"]
