"""What a node is told when it starts."""

import math
import ssl
from dataclasses import dataclass
from pathlib import Path

from dense.core.errors import InputError


@dataclass(frozen=True)
class NodeSettings:
    """The options of `dense node`, checked."""

    data: Path
    http: str
    listen: str | None = None
    key: Path | None = None
    join: tuple[str, ...] = ()
    serves: tuple[float, ...] | None = None  # west, south, east, north
    advertise: str | None = None
    public_url: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    cpu: float | None = None  # cores

    def __post_init__(self) -> None:
        if self.cpu is not None and not 0 < self.cpu < math.inf:
            raise InputError(f"--cpu {self.cpu} is not a number of cores. Give one above zero, such as 0.5.")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InputError("Give both --tls-cert and --tls-key, or neither.")

    def tls(self) -> ssl.SSLContext | None:
        if self.tls_cert is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            cause = "they must be PEM files that match, with no password" if isinstance(error, ssl.SSLError) else None
            raise InputError(f"Cannot use {self.tls_cert} and {self.tls_key}: {cause or error.strerror}.") from None
        return context


def parse_area(text: str) -> tuple[float, ...]:
    """Read W,S,E,N. West is greater than east for an area across the antimeridian."""
    try:
        west, south, east, north = map(float, text.split(","))
        if -90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 180 and west != east:
            return west, south, east, north
    except ValueError:
        pass
    raise InputError(f"{text!r} is not an area. Give west,south,east,north in degrees: 115.4,39.4,117.5,41.1")
