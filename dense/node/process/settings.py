"""What a node is told when it starts, and which key file it then uses."""

import math
import ssl
from dataclasses import dataclass
from pathlib import Path

from dense.core import defaults
from dense.core.errors import InputError
from dense.node.store import FINGERPRINT_FILE, FOLDER_PURPOSE
from dense_overlay import keys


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


def key_file_for(settings: NodeSettings) -> Path:
    """Find the node's key file, and check it against the data. Only a founding node that was given none makes one."""
    path, recorded = settings.key or defaults.key_file(), settings.data / FINGERPRINT_FILE
    if not path.exists():
        if settings.join or recorded.exists():
            raise InputError(f"There is no key file at {path}. Copy the cluster's there, or name it with --key.")
        if settings.key:
            raise InputError(f"There is no key file at {path}. Make one with: dense keygen {path}")
        keys.load_or_create(path)
    keys.check_private(path)
    if recorded.exists() and recorded.read_text() != keys.load(path).fingerprint(FOLDER_PURPOSE):
        raise InputError(
            f"The data in {settings.data} belongs to a cluster with another key file than {path}. "
            "Name that one with --key, or use another --data."
        )
    return path
