"""Where a host's node listens, and the options that say so."""

from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import PurePosixPath

from dense.core import defaults
from dense.deploy.inventory import Host
from dense_overlay.links.addresses import WILDCARDS, Address


@dataclass(frozen=True)
class NodeAddresses:
    """The addresses that a host's node binds and advertises, and whether it serves TLS."""

    host: Host
    http: Address
    listen: Address
    advertise: Address

    @property
    def self_signed(self) -> bool:
        return self.host.tls and not self.host.tls_cert and not _is_loopback(self.http.host)

    @property
    def tls(self) -> bool:
        return self.self_signed or bool(self.host.tls_cert)

    @property
    def public(self) -> Address:
        return self.http._replace(host=self.advertise.host) if self.http.host in WILDCARDS else self.http

    @property
    def url(self) -> str:
        return self.host.public_url or f"{'https' if self.tls else 'http'}://{self.public}"

    @property
    def local_endpoint(self) -> list[object]:
        """The host, port and use of TLS by which the agent on the host reaches the node."""
        loopback = "::1" if ":" in self.http.host else "127.0.0.1"
        return [loopback if self.http.host in WILDCARDS else self.http.host, self.http.port, self.tls]

    def options(self) -> list[str]:
        host = self.host
        given = {"http": self.http, "listen": self.listen, "advertise": self.advertise, "public-url": self.url}
        more = {"serves": host.serves and ",".join(map(str, host.serves)), "cpu": host.cpu}
        words = [f"--{name}={value}" for name, value in (given | more).items() if value is not None]
        if self.tls:
            words += ["--tls-cert", _path(host.tls_cert, "tls.pem"), "--tls-key", _path(host.tls_key, "tls.key")]
        return words


def addresses_of(host: Host, ssh_address: str) -> NodeAddresses:
    """Fill in a host's addresses. By default it advertises its SSH address, and binds all unless that is loopback."""
    name = _parse(host.advertise, ssh_address, 0).host
    bound = name if _is_loopback(name) else "::" if ":" in name else "0.0.0.0"
    http = _parse(host.http, bound, defaults.HTTP_PORT)
    listen = _parse(host.listen, bound, defaults.link_port(http.port))
    return NodeAddresses(host, http, listen, _parse(host.advertise, name, listen.port))


def _parse(text: str | None, host: str, port: int) -> Address:
    """Read a port, a host, or both."""
    if text is None or text.isdecimal():
        return Address(host, int(text or port))
    return Address.parse(text, port)


def _path(given: str | None, own: str) -> str:
    """Resolve a user's path from the home folder, since the node runs in its own. With none, return `own`."""
    if given is None:
        return own
    return given if given.startswith("~") else str(PurePosixPath("~", given))


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
