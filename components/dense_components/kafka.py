"""The components `kafka-source` and `kafka-sink`, which read fixes from a topic and write notices to one."""

import asyncio
import json
import logging
import re
import ssl
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from dense.core.errors import DenseError, import_extra
from dense.graph.component import Component, Context, Notice, Sink, Source
from dense.graph.settings import SecretName
from dense.ingest.stamps import stamp_us

_TIMEOUT_S = 10
_SESSION_S = 6  # the least that brokers allow: how long a dead node's partitions wait
_CHECK_S = 3  # of silence, after which the brokers are asked for a sign of life
_RECORDS = 10_000
_FETCH_BYTES = 8 << 20


def _check_address(address: str) -> str:
    found = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", address.strip())
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValueError("Give each broker as HOST:PORT, such as kafka.example.org:9092")
    return found[0]


class _Kafka(Component):
    """The settings that say how to reach a topic."""

    brokers: Annotated[
        list[Annotated[str, AfterValidator(_check_address)]],
        BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given),
    ] = Field(min_length=1, max_length=100, description="HOST:PORT of one or more")
    topic: str = Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")
    tls: bool = False
    username: str | None = Field(None, max_length=500, description="For SASL")
    password_env: SecretName | None = Field(None, description="The node's environment variable that holds the password")
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"

    @model_validator(mode="after")
    def _whole_credentials(self) -> Self:
        if (self.username is None) != (self.password_env is None):
            raise ValueError("Give both username and password_env, or neither.")
        return self

    def check(self, context: Context) -> None:
        import_extra("aiokafka", "kafka")
        if self.password_env:
            context.secret(self.password_env)

    async def _options(self, context: Context) -> dict[str, Any]:
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs ten lines a second while a broker is away
        return {
            "bootstrap_servers": self.brokers,
            "client_id": "dense",
            "request_timeout_ms": _TIMEOUT_S * 1000,
            "security_protocol": ("SASL_" if self.username else "") + ("SSL" if self.tls else "PLAINTEXT"),
            "ssl_context": await asyncio.to_thread(ssl.create_default_context) if self.tls else None,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": context.secret(self.password_env) if self.password_env else None,
        }

    async def _require_topic(self, context: Context) -> None:
        """Raise unless the topic exists. It is looked for among all topics, since asking by name may create it."""
        onlooker = import_extra("aiokafka", "kafka").AIOKafkaConsumer(**await self._options(context))
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await onlooker.start()
                await self._check_topic(onlooker)
        finally:
            await _stop(onlooker)

    async def _check_topic(self, consumer: Any) -> None:
        if self.topic not in await consumer.topics():
            raise DenseError(
                f"Kafka has no topic {self.topic}, or hides it from this user. Create it, or check the name."
            )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        from aiokafka.errors import KafkaError

        try:
            yield
        except (KafkaError, OSError) as error:
            cause = "it does not answer" if isinstance(error, TimeoutError) else error
            raise DenseError(f"Kafka at {', '.join(self.brokers)}, topic {self.topic}, failed: {cause}") from None


class KafkaSource(_Kafka, Source):
    """Takes fixes from a Kafka topic, and commits its offsets once they are stored."""

    group: str | None = Field(None, max_length=249, description="The consumer group: dense-STREAM, if absent")
    start: Literal["earliest", "latest"] = Field("earliest", description="Where a new group begins")
    key_is_id: bool = Field(False, description="Whether a record's key, as UTF-8 text, is its device's id")

    async def fixes(self, context: Context) -> AsyncGenerator[object, None]:
        from dense.ingest.sources import BrokerMessage, ParsedItems, read_messages

        with self._failures():
            await self._require_topic(context)
        consumer = import_extra("aiokafka", "kafka").AIOKafkaConsumer(
            self.topic,
            group_id=self.group or f"dense-{context.stream}",
            enable_auto_commit=False,
            auto_offset_reset=self.start,
            isolation_level="read_committed",
            session_timeout_ms=_SESSION_S * 1000,
            heartbeat_interval_ms=1000,
            fetch_max_bytes=_FETCH_BYTES,
            **await self._options(context),
        )
        try:
            with self._failures():
                await asyncio.wait_for(consumer.start(), 3 * _TIMEOUT_S)
                if self.start == "latest":
                    await asyncio.wait_for(_commit_positions(consumer), 3 * _TIMEOUT_S)
                while True:
                    fetched = await self._fetch(consumer)
                    messages = [
                        BrokerMessage(
                            one.value or b"", _time_us(one.timestamp), _text(one.key) if self.key_is_id else None
                        )
                        for records in fetched.values()
                        for one in records
                    ]
                    yield ParsedItems(await read_messages(messages, self._receiver(context).keys))
                    await _commit(consumer, fetched)
        finally:
            await _stop(consumer)

    async def _fetch(self, consumer: Any) -> dict[Any, list[Any]]:
        """Wait for records, and return them by partition. The consumer alone would not notice absent brokers."""
        while True:
            async with asyncio.timeout(_CHECK_S + 3 * _TIMEOUT_S):
                if fetched := await consumer.getmany(timeout_ms=_CHECK_S * 1000, max_records=_RECORDS):
                    return dict(fetched)
            await asyncio.wait_for(self._check_topic(consumer), _CHECK_S)


class KafkaSink(_Kafka, Sink):
    """Writes each notice to a Kafka topic as a CloudEvent, keyed by its event, and waits for all replicas."""

    _producer: Any = PrivateAttr(None)

    async def deliver(self, notices: list[Notice], context: Context) -> None:
        headers = [("content-type", b"application/cloudevents+json; charset=utf-8")]
        try:
            with self._failures():
                async with asyncio.timeout(2 * _TIMEOUT_S):
                    if self._producer is None:
                        await self._require_topic(context)
                        options = await self._options(context)
                        self._producer = import_extra("aiokafka", "kafka").AIOKafkaProducer(acks="all", **options)
                        await self._producer.start()
                    receipts = [
                        await self._producer.send(
                            self.topic, json.dumps(notice).encode(), key=notice["subject"].encode(), headers=headers
                        )
                        for notice in notices
                    ]
                    await asyncio.gather(*receipts)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await _stop(producer)


async def _commit(consumer: Any, stored: dict[Any, list[Any]]) -> None:
    from aiokafka.errors import CommitFailedError, IllegalStateError

    offsets = {partition: records[-1].offset + 1 for partition, records in stored.items()}
    with suppress(CommitFailedError, IllegalStateError):  # the partition's new reader gets them again
        await asyncio.wait_for(consumer.commit(offsets), _TIMEOUT_S)


async def _commit_positions(consumer: Any) -> None:
    """Commit where each partition begins, or one with no record yet would skip to the latest at each restart."""
    if positions := {partition: await consumer.position(partition) for partition in consumer.assignment()}:
        await consumer.commit(positions)


_stopping: set[asyncio.Task[None]] = set()


async def _stop(client: Any) -> None:
    """Stop a client, and wait only briefly. With the brokers away this is slow, and cancelling it leaks connections."""

    async def stop() -> None:
        with suppress(Exception):
            await client.stop()

    _stopping.add(task := asyncio.create_task(stop()))
    task.add_done_callback(_stopping.discard)
    await asyncio.wait([task], timeout=2)


def _time_us(timestamp_ms: int | None) -> int:
    """A record's time, or now if it has none. A fix that states no time takes it, however late it is read."""
    return timestamp_ms * 1000 if timestamp_ms and 0 < timestamp_ms < 10**14 else stamp_us(time.time())


def _text(key: bytes | None) -> str:
    return (key or b"").decode(errors="backslashreplace")
