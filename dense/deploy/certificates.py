"""A self-signed certificate for a node that is given none, so that nothing crosses a network in the clear."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFE = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=90)


def make(host: str) -> tuple[str, str]:
    """Make a certificate and its private key, as PEM. It is no authority, so trusting it trusts only that host."""
    key, serial, now = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number(), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"DENSE node {serial % 16**12:012x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - timedelta(days=1), now + _LIFE)
        .add_extension(x509.SubjectAlternativeName([_subject(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), private.decode()


def is_valid_for(pem: str, host: str) -> bool:
    certificate = x509.load_pem_x509_certificate(pem.encode())
    subjects = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return _subject(host) in list(subjects) and certificate.not_valid_after_utc > datetime.now(UTC) + _RENEW_BEFORE


def _subject(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
