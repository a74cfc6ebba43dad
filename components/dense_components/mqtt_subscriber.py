"""An MQTT source at work.

PREFIX/ID/fixes       from a device, as for POST /v1/fixes
PREFIX/ID/requests    to a device that has been chosen
PREFIX/ID/readings    from that device, as for POST /v1/readings
PREFIX/USER/DEVICE    from OwnTracks
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import aiomqtt

from dense.core.errors import DenseError
from dense.graph.component import Context
from dense.ingest import broker_messages, limits, wire
from dense.ingest.bodies import NO_TIME
from dense.ingest.readings import asking, take_readings
from dense.ingest.receiver import now_us
from dense.node.readings.devices import Request
from dense.presence.settle import Reach
from dense_components.mqtt_connection import Broker, Connection

log = logging.getLogger(__name__)

MAX_ASKABLE = 500_000  # the devices heard most recently


class Subscriber:
    def __init__(self, context: Context, prefix: str, *, own_format: bool, asking: bool) -> None:
        self._context, self._prefix, self._own_format, self._asking = context, prefix, own_format, asking
        self._askable: OrderedDict[str, Callable[[], None]] = OrderedDict()  # by id: how to stop its pushes

    async def run(self, broker: Broker) -> None:
        """The session's name is the same on every node of a cluster, and on no other cluster."""
        topics = [f"{self._prefix}/+/{last}" for last in (("fixes", "readings") if self._own_format else "+")]
        session = self._context.inlet.keys.one(f"mqtt {self._context.stream} {topics}") % 2**64
        try:
            with broker.failures():
                async with broker.connection(f"dense{session:016x}") as connection:
                    await connection.listen_to(topics)
                    while True:
                        messages = await connection.arrivals()
                        await self._take(connection, messages)
                        connection.acknowledge(messages)
        finally:
            for disconnect in self._askable.values():
                disconnect()

    async def _take(self, connection: Connection, messages: list[aiomqtt.Message]) -> None:
        """A retained message may be of any age, so a fix in one needs a time of its own."""
        letters, now = [], now_us()
        for message in messages:
            sender = message.topic.value[len(self._prefix) + 1 :]
            if self._own_format:
                sender, _, kind = sender.partition("/")
                if kind == "readings":
                    self._take_readings(sender, message.payload)
                    continue
                if self._asking and 0 < len(sender) <= limits.ID_CHARS:
                    self._connect(connection, sender)
            letters.append(broker_messages.BrokerMessage(message.payload, NO_TIME if message.retain else now, sender))
        read = broker_messages.own_format if self._own_format else broker_messages.owntracks
        await broker_messages.store_messages(self._context, letters, read, Reach.PUSHED if self._asking else Reach.NONE)

    def _take_readings(self, sender: str, body: bytes) -> None:
        context = self._context
        try:
            take_readings(
                context.devices,
                context.inlet,
                context.stream,
                broker_messages.decode(body),
                context.inlet.keys.one(sender),
            )
        except DenseError as error:
            log.debug("A reading over MQTT is refused: %s", error)

    def _connect(self, connection: Connection, name: str) -> None:
        if name in self._askable:
            self._askable.move_to_end(name)
            return
        context, push = self._context, partial(self._push, connection, name)
        self._askable[name] = context.devices.connect(context.stream, context.inlet.keys.one(name), push)
        if len(self._askable) > MAX_ASKABLE:
            self._askable.popitem(last=False)[1]()

    def _push(self, connection: Connection, name: str, request: Request) -> None:
        body = wire.encode(asking(request, name), packed=False)
        connection.push(f"{self._prefix}/{name}/requests", body, life_s=request.expires_at - time.time())
