"""The components `mqtt-source` and `mqtt-sink`, which take fixes from a broker and publish notices to one."""

import json
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PrivateAttr

from dense.core.errors import import_extra
from dense.graph.component import Component, Context, Notice, Sink, Source
from dense.graph.settings import SecretName

if TYPE_CHECKING:
    from dense_components.mqtt_connection import Broker


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("Keep credentials out of the address. Give username and password_env.")
    if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.port == 0 or parts.path.strip("/"):
        raise ValueError("Give the broker's address, such as mqtts://broker.example.org:8883")
    return url


def _check_topic(topic: str) -> str:
    if not topic.strip("/") or not topic.isprintable() or set(topic) & {"+", "#"} or topic.startswith("$"):
        raise ValueError("Give the first levels of the topics, without wildcards, such as fleet/north")
    return topic.rstrip("/")


Topic = Annotated[str, Field(max_length=500), AfterValidator(_check_topic)]


class _Mqtt(Component):
    """The settings that say how to reach a broker."""

    url: Annotated[str, AfterValidator(_check_url)] = Field(
        max_length=500, description="mqtt://HOST:PORT, or mqtts:// for TLS. The broker must speak MQTT 5"
    )
    username: str | None = Field(None, max_length=500)
    password_env: SecretName | None = Field(None, description="The node's environment variable that holds the password")

    def check(self, context: Context) -> None:
        self._broker(context)

    def _broker(self, context: Context) -> "Broker":
        import_extra("aiomqtt", "mqtt")
        from dense_components.mqtt_connection import Broker

        return Broker(self.url, self.username, context.secret(self.password_env) if self.password_env else None)


class MqttSource(_Mqtt, Source):
    """Takes fixes from an MQTT broker, in our own format or OwnTracks'. A device's id is in its topic."""

    format: Literal["dense", "owntracks"] = "dense"
    topic: Topic | None = Field(None, description="What the topics start with: dense/STREAM, or owntracks, if absent")
    requests: bool = Field(True, description="Whether these devices answer requests for readings. OwnTracks never does")

    def fixes(self, context: Context) -> AsyncGenerator[object, None]:
        broker = self._broker(context)
        from dense_components.mqtt_subscriber import Subscriber

        own = self.format == "dense"
        prefix = self.topic or (f"dense/{context.stream}" if own else "owntracks")
        subscriber = Subscriber(self._receiver(context), context.stream, prefix, own_format=own, requests=self.requests)
        return subscriber.fixes(broker)


class MqttSink(_Mqtt, Sink):
    """Publishes each notice as a CloudEvent, at QoS 1, to TOPIC/event/started and so on, or TOPIC/estimate."""

    topic: Topic | None = Field(None, description="What the topics start with: dense-notices/APP, if absent")
    _client: Any = PrivateAttr(None)
    _open: AsyncExitStack = PrivateAttr(default_factory=AsyncExitStack)

    async def deliver(self, notices: list[Notice], context: Context) -> None:
        broker, prefix = self._broker(context), self.topic or f"dense-notices/{context.app}"
        messages = [(prefix + one["type"].removeprefix("dense").replace(".", "/"), json.dumps(one)) for one in notices]
        try:
            with broker.failures():
                self._client = self._client or await self._open.enter_async_context(broker.connection())
                await self._client.publish_all(messages)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        self._client = None
        await self._open.aclose()
