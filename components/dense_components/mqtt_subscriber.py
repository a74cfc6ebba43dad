"""What an MQTT source does with each of its topics.

PREFIX/ID/fixes       from a device, as for POST /v1/fixes
PREFIX/ID/requests    to a device that has been chosen
PREFIX/ID/readings    from that device, as for POST /v1/readings
PREFIX/USER/DEVICE    from OwnTracks
"""

import logging
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable
from functools import partial

import aiomqtt

from dense.core.errors import DenseError
from dense.ingest import limits, sources, wire
from dense.ingest.bodies import NO_TIME
from dense.ingest.readings import request_body, take_readings
from dense.ingest.receiver import Receiver, Request
from dense.presence.settle import Reach
from dense_components.mqtt_connection import Broker, Connection

log = logging.getLogger(__name__)

MAX_CONNECTED = 500_000  # the devices heard most recently


class Subscriber:
    """Takes one stream's fixes and readings from a broker, and publishes the requests for the devices that it hears."""

    def __init__(self, receiver: Receiver, stream: str, prefix: str, *, own_format: bool, requests: bool) -> None:
        self._receiver, self._stream, self._prefix, self._own_format = receiver, stream, prefix, own_format
        self._reach = Reach.PUSHED if own_format and requests else Reach.NONE
        self._connected: OrderedDict[str, Callable[[], None]] = OrderedDict()  # by id: how to stop its pushes

    async def fixes(self, broker: Broker) -> AsyncGenerator[sources.ParsedItems, None]:
        """Yield what arrives, and acknowledge it once it is stored.

        The session's name is the same on every node of a cluster, and on no other cluster.
        """
        last_levels = ["fixes", "readings"] if self._own_format else ["+"]
        topics = [f"{self._prefix}/+/{last}" for last in last_levels]
        session = self._receiver.keys.one(f"mqtt {self._stream} {topics}") % 2**64
        try:
            with broker.failures():
                async with broker.connection(f"dense{session:016x}") as connection:
                    await connection.subscribe_all(topics)
                    while True:
                        messages = await connection.receive()
                        yield await self._read(connection, messages)
                        connection.acknowledge(messages)
        finally:
            for disconnect in self._connected.values():
                disconnect()

    async def _read(self, connection: Connection, messages: list[aiomqtt.Message]) -> sources.ParsedItems:
        """Hand over the readings, and parse the fixes. A retained fix may be of any age, so it must state its time."""
        with_fixes, now = [], self._receiver.writer.stamp_us()
        for message in messages:
            sender = message.topic.value[len(self._prefix) + 1 :]
            if self._own_format:
                sender, _, kind = sender.partition("/")
                if kind == "readings":
                    self._take_readings(sender, message.payload)
                    continue
                if self._reach is Reach.PUSHED and 0 < len(sender) <= limits.ID_CHARS:
                    self._connect(connection, sender)
            with_fixes.append(sources.BrokerMessage(message.payload, NO_TIME if message.retain else now, sender))
        read = sources.own_format if self._own_format else sources.owntracks
        return sources.ParsedItems(await sources.read_messages(with_fixes, self._receiver.keys, read), self._reach)

    def _take_readings(self, sender: str, body: bytes) -> None:
        try:
            take_readings(self._receiver, self._stream, sources.decode(body), self._receiver.keys.one(sender))
        except DenseError as error:
            log.debug("A reading over MQTT is refused: %s", error)

    def _connect(self, connection: Connection, name: str) -> None:
        if name in self._connected:
            self._connected.move_to_end(name)
            return
        key, push = self._receiver.keys.one(name), partial(self._push, connection, name)
        self._connected[name] = self._receiver.dispatcher.connect(self._stream, key, push)
        if len(self._connected) > MAX_CONNECTED:
            self._connected.popitem(last=False)[1]()

    def _push(self, connection: Connection, name: str, request: Request) -> None:
        body = wire.encode(request_body(request, name), packed=False)
        connection.push(f"{self._prefix}/{name}/requests", body, life_s=request.expires_at - time.time())
