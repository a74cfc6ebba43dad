"""Requests for readings and the answers to them, as our own API spells them."""

import base64
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from dense.core.errors import DenseError, InputError
from dense.ingest import limits
from dense.ingest.bodies import STRICT, Id, Item, ParsedBatch, ParsedFix, checked
from dense.ingest.receiver import Receiver, Request
from dense.ingest.refusals import status_and_code


@with_config(STRICT)
class ReadingBody(TypedDict):
    """The answer to one request."""

    request: Annotated[str, Field(max_length=200, description="As the request gave it.")]
    id: NotRequired[Annotated[Id, Field(description="The device. Leave out with a device's token.")]]
    value: Annotated[Any, Field(description='A number, binary (in JSON: {"base64": "..."}), or an object of those.')]


class ReadingRequest(TypedDict):
    """A request for a reading."""

    request: str
    id: Annotated[str | None, Field(description="The device, as the sender named it.")]
    sensor: str
    expires_at: Annotated[float, Field(description="Unix seconds.")]


class RefusedReading(TypedDict):
    """Why one reading of a list was not taken."""

    request: str
    code: str
    error: str


class ReadingsReceipt(TypedDict):
    """What a sender is told about its readings."""

    accepted: int
    refused: list[RefusedReading]


_ONE = TypeAdapter(ReadingBody)
_MANY = TypeAdapter(Annotated[list[ReadingBody], Field(max_length=limits.BATCH_READINGS, fail_fast=True)])


def request_body(request: Request, name: str | None) -> ReadingRequest:
    return {"request": request.id, "id": name, "sensor": request.sensor, "expires_at": request.expires_at}


def waiting_requests(receiver: Receiver, stream: str, item: Item, device: int | None) -> list[ReadingRequest]:
    """The requests that wait for the sender's own device, or for the devices that its message names."""
    if device is None and isinstance(item, ParsedBatch):
        waiting = receiver.dispatcher.requests_for(stream, item.keys)
        names = dict(item.named()) if waiting else {}
        return [request_body(request, names[key]) for key, requests in waiting.items() for request in requests]
    name = item.id if isinstance(item, ParsedFix) else None
    key = receiver.key(name, device)
    return [] if key is None else [request_body(request, name) for request in receiver.dispatcher.requests(stream, key)]


def take_readings(receiver: Receiver, stream: str, message: object, device: int | None = None) -> ReadingsReceipt:
    """Take one reading, and raise if it is refused; or a list, in which a refused one harms only itself."""

    def take(reading: ReadingBody) -> None:
        key = receiver.key(str(reading.get("id", "")), device)
        if key is None:
            raise InputError("Give the id of the device that made the reading.")
        receiver.dispatcher.accept(stream, key, reading["request"], _with_binary(reading["value"], nested=False))

    if not isinstance(message, list):
        take(checked(_ONE, message))
        return {"accepted": 1, "refused": []}
    refused: list[RefusedReading] = []
    for reading in checked(_MANY, message):
        try:
            take(reading)
        except DenseError as error:
            refused.append({"request": reading["request"], "code": status_and_code(error)[1], "error": str(error)})
    return {"accepted": len(message) - len(refused), "refused": refused}


def _with_binary(value: Any, *, nested: bool) -> Any:
    if isinstance(value, dict) and list(value) == ["base64"]:
        try:
            return base64.b64decode(value["base64"], validate=True)
        except (TypeError, ValueError):
            raise InputError("The reading's base64 cannot be decoded.") from None
    if isinstance(value, dict) and not nested:
        return {name: _with_binary(part, nested=True) for name, part in value.items()}
    return value
