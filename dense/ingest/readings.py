"""Requests for readings and the answers to them, as our own API spells them."""

import base64
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from dense.core.errors import DenseError, InputError
from dense.ingest import limits
from dense.ingest.bodies import Batch, Id
from dense.ingest.receiver import Receiver
from dense.ingest.shapes import STRICT, checked
from dense.node.readings.devices import DeviceRequests, Request
from dense.web.failures import failure_of


@with_config(STRICT)
class Reading(TypedDict):
    """The answer to one request."""

    request: Annotated[str, Field(max_length=200, description="As the request gave it.")]
    id: NotRequired[Annotated[Id, Field(description="The device. Leave out with a device's token.")]]
    value: Annotated[Any, Field(description='A number, binary (in JSON: {"base64": "..."}), or an object of those.')]


class Asking(TypedDict):
    """A request for a reading."""

    request: str
    id: Annotated[str | None, Field(description="The device, as the sender named it.")]
    sensor: str
    expires_at: Annotated[float, Field(description="Unix seconds.")]


class Refusal(TypedDict):
    request: str
    code: str
    error: str


class ReadingsReceipt(TypedDict):
    accepted: int
    refused: list[Refusal]


_ONE = TypeAdapter(Reading)
_MANY = TypeAdapter(Annotated[list[Reading], Field(max_length=limits.BATCH_READINGS, fail_fast=True)])


def asking(request: Request, name: str | None) -> Asking:
    return {"request": request.id, "id": name, "sensor": request.sensor, "expires_at": request.expires_at}


def waiting_for(devices: DeviceRequests, stream: str, batch: Batch) -> list[Asking]:
    """The requests for the devices that a batch names."""
    waiting = devices.requests_for(stream, batch.keys)
    names = dict(zip(batch.keys.tolist(), batch.ids, strict=True)) if waiting else {}
    return [asking(request, names[key]) for key, requests in waiting.items() for request in requests]


def take_readings(
    devices: DeviceRequests, inlet: Receiver, stream: str, message: object, device: int | None = None
) -> ReadingsReceipt:
    """Take one reading, and raise if it is refused; or a list, in which a refused one harms only itself."""

    def take(reading: Reading) -> None:
        key = inlet.key(str(reading.get("id", "")), device)
        if key is None:
            raise InputError("Give the id of the device that made the reading.")
        devices.accept(stream, key, reading["request"], _with_binary(reading["value"], nested=False))

    if not isinstance(message, list):
        take(checked(_ONE, message))
        return {"accepted": 1, "refused": []}
    refused: list[Refusal] = []
    for reading in checked(_MANY, message):
        try:
            take(reading)
        except DenseError as error:
            refused.append({"request": reading["request"], "code": failure_of(error).code, "error": str(error)})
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
