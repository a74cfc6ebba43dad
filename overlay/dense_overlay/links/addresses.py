"""Addresses as users write them: `host:port`, with an IPv6 host in brackets."""

import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from dense_overlay.errors import SetupError

WILDCARDS = ("0.0.0.0", "::")


class Address(NamedTuple):
    """A host's name or IP address, and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> "Address":
        try:
            parts = urlsplit(f"//{text.strip()}")
            port = default_port if parts.port is None else parts.port
            if parts.hostname and port is not None and parts.netloc == text.strip() and parts.username is None:
                parts.hostname.encode("idna")
                return cls(parts.hostname, port)
        except ValueError:
            pass
        raise SetupError(f"{text!r} is not an address. Write host:port, or [::1]:port for IPv6.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def bind(address: Address) -> socket.socket:
    try:
        family, *_, target = min(socket.getaddrinfo(*address, type=socket.SOCK_STREAM), key=lambda found: found[0])
        listener = socket.create_server(target, family=family, backlog=512, dualstack_ipv6=address.host == "::")
    except OSError as error:
        raise SetupError(f"Cannot listen on {address}: {error.strerror or error}.") from None
    listener.setblocking(False)
    return listener
