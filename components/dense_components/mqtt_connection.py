"""A connection to an MQTT 5 broker. aiomqtt acknowledges a message on arrival and overlooks a refused one and the
broker's limits, so this reaches through it to paho for all three."""

import asyncio
import logging
import math
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from dense.core.errors import DenseError
from dense.ingest import limits

log = logging.getLogger(__name__)

SESSION_S = 24 * 3600  # how long the broker is asked to keep messages for a source that is away
UNACKNOWLEDGED = 1_000
_BACKLOG_BYTES = 64 << 20  # past this, messages at QoS 0 are let go, since the broker cannot be made to wait for those
_OVERHEAD_BYTES = 500
_KEEP_ALIVE_S = 10
_UNSPECIFIED = 128
_CLOUD_EVENT = "application/cloudevents+json; charset=utf-8"
_HEADER_BYTES = 15 + len(_CLOUD_EVENT)  # of a published packet, at most


class _Inbox(asyncio.Queue[aiomqtt.Message]):
    """A queue of received messages, which drops those at QoS 0 once it holds too many bytes."""

    _bytes = 0
    _warned = False

    def put_nowait(self, item: aiomqtt.Message) -> None:
        if item.qos or self._bytes < _BACKLOG_BYTES:
            self._bytes += len(item.payload) + _OVERHEAD_BYTES
            super().put_nowait(item)
        elif not self._warned:
            self._warned = True
            log.warning("Messages at QoS 0 come faster than they can be stored, and some are lost. Publish at QoS 1.")

    def get_nowait(self) -> aiomqtt.Message:
        item = super().get_nowait()
        self._bytes -= len(item.payload) + _OVERHEAD_BYTES
        return item


class Connection(aiomqtt.Client):
    """A client that acknowledges messages only when told to, and raises if the broker refuses one."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._client.manual_ack_set(True)
        self._client.disable_logger()
        self.pending_calls_threshold = 2**16
        self._refusal: ReasonCode | None = None
        self._terms: Properties | None = None  # the broker's

    async def receive(self) -> list[aiomqtt.Message]:
        """Wait for a message, and take with it those that are there already."""
        first = await anext(self.messages)
        return [first, *(self._queue.get_nowait() for _ in range(self._queue.qsize()))]

    def acknowledge(self, messages: Sequence[aiomqtt.Message]) -> None:
        for message in messages:
            self._client.ack(message.mid, message.qos)

    async def subscribe_all(self, topics: Sequence[str]) -> None:
        for topic, outcome in zip(topics, await self.subscribe([(topic, 1) for topic in topics]), strict=True):
            if isinstance(outcome, ReasonCode) and outcome.is_failure:
                raise aiomqtt.MqttError(f"it refuses a subscription to {topic} ({outcome})")

    def push(self, topic: str, body: bytes, *, life_s: float) -> None:
        """Publish without waiting. The broker keeps it no longer than it is of use."""
        expiry = _properties(PacketTypes.PUBLISH, MessageExpiryInterval=max(1, math.ceil(life_s)))
        self._client.publish(topic, body, qos=1, properties=expiry)

    async def publish_all(self, messages: Sequence[tuple[str, str]]) -> None:
        """Publish CloudEvents in structured mode, and return once the broker has taken every one."""
        if getattr(self._terms, "MaximumQoS", 1) < 1:
            raise aiomqtt.MqttError("it allows only QoS 0, at which a notice could be lost")
        largest = max((len(f"{topic}{body}".encode()) for topic, body in messages), default=0) + _HEADER_BYTES
        if largest > (allowed := getattr(self._terms, "MaximumPacketSize", largest)):
            raise aiomqtt.MqttError(f"it takes packets of {allowed:,} bytes, and a notice needs {largest:,}")
        about = _properties(PacketTypes.PUBLISH, ContentType=_CLOUD_EVENT, PayloadFormatIndicator=1)
        await asyncio.gather(*(self.publish(topic, body, qos=1, properties=about) for topic, body in messages))
        if self._refusal is not None:
            raise aiomqtt.MqttError(f"it refuses the message ({self._refusal})")

    def _on_connect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None) -> None:
        """Keep no more messages unacknowledged than the broker allows. Nothing has been published yet."""
        self._terms = properties
        client._max_inflight_messages = min(client.max_inflight_messages, getattr(properties, "ReceiveMaximum", 65535))
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_publish(self, client: Any, userdata: Any, mid: int, reason_code: ReasonCode, properties: Any) -> None:
        if reason_code.is_failure:
            self._refusal = reason_code
        super()._on_publish(client, userdata, mid, reason_code, properties)

    async def close(self) -> None:
        """Disconnect. It never raises, and leaves no socket open, whatever state the connection is in."""
        with suppress(aiomqtt.MqttError, OSError):
            async with asyncio.timeout(1):
                await self.__aexit__(None, None, None)
        self._client._sock_close()


@dataclass(frozen=True)
class Broker:
    """A broker's address and credentials."""

    url: str
    username: str | None
    password: str | None = field(repr=False)

    @asynccontextmanager
    async def connection(self, session: str | None = None) -> AsyncIterator[Connection]:
        """Connect. A named session outlives the connection: whoever resumes it is sent what was not acknowledged."""
        address = urlsplit(self.url)
        secure = address.scheme == "mqtts"
        terms = _properties(
            PacketTypes.CONNECT,
            SessionExpiryInterval=SESSION_S if session else 0,
            ReceiveMaximum=UNACKNOWLEDGED,
            MaximumPacketSize=limits.SMALL_BODY_BYTES,
        )
        connection = Connection(
            address.hostname,
            address.port or (8883 if secure else 1883),
            username=self.username,
            password=self.password,
            identifier=session,
            protocol=aiomqtt.ProtocolVersion.V5,
            clean_start=session is None,
            properties=terms,
            keepalive=_KEEP_ALIVE_S,
            queue_type=_Inbox,
            tls_context=await asyncio.to_thread(ssl.create_default_context) if secure else None,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        try:
            yield await connection.__aenter__()
        finally:
            await connection.close()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except aiomqtt.MqttError as error:
            cause = error.__cause__ or error
            vague = isinstance(cause, aiomqtt.MqttCodeError) and cause.rc == _UNSPECIFIED
            reason = "the connection was lost" if vague else cause
            raise DenseError(f"The MQTT broker at {self.url} failed: {reason}") from None


def _properties(packet: int, **values: int | str) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
