"""Agreeing on a protocol version and a link key, and the TLS settings that the key gives."""

import asyncio
import hmac
import socket
import ssl
import struct
import tempfile
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from dense_overlay.errors import Refused

PROTOCOL_VERSION = 1
MAGIC = b"dense\0"
GREETING = struct.Struct("!6sH8s8s")
"""Magic, version, and the labels of the newest and the oldest link key. Every version keeps this layout."""


async def agree_on_key(connection: socket.socket, keys: tuple[bytes, ...], version: int, *, dialled: bool) -> bytes:
    """Return the link key that both sides have. Greetings go in the clear, so that each can explain a mismatch."""
    loop = asyncio.get_running_loop()
    by_label = {_derive(key, b"label")[:8]: key for key in keys}
    ours = list(by_label)
    await loop.sock_sendall(connection, GREETING.pack(MAGIC, version, ours[0], ours[-1]))
    received = b""
    while len(received) < GREETING.size:
        if not (more := await loop.sock_recv(connection, GREETING.size - len(received))):
            raise ConnectionResetError("the connection closed before the greeting")
        received += more
    magic, their_version, *theirs = GREETING.unpack(received)
    if magic != MAGIC:
        raise Refused("that port is not a node's overlay port")
    if their_version != version:
        raise Refused(
            f"it speaks protocol version {their_version} and this node {version}; install one version on both"
        )
    shared = [label for label in (ours if dialled else theirs) if label in ours and label in theirs]
    if not shared:
        raise Refused("the cluster keys differ; copy the key file from a node of the cluster")
    return by_label[shared[0]]


@lru_cache(maxsize=8)
def tls_context(key: bytes, *, dialled: bool) -> ssl.SSLContext:
    """Build TLS settings in which both sides present, and trust only, the certificate derived from the key."""
    private = Ed25519PrivateKey.from_private_bytes(_derive(key, b"certificate"))
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "dense overlay")])
    validity = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, private.public_key(), 1, *validity)
    pem = serialization.Encoding.PEM
    certificate = builder.sign(private, None).public_bytes(pem)
    password = _derive(key, b"file").hex().encode()
    locked = private.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if dialled else ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=certificate.decode())
    with tempfile.NamedTemporaryFile() as file:  # the ssl module reads keys only from files
        file.write(certificate + locked)
        file.flush()
        context.load_cert_chain(file.name, password=password)
    return context


def _derive(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, b"dense overlay link " + purpose, "sha256")
