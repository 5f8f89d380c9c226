"""A replica's own certificate. Its key never leaves the process, so there is no Secret to guard."""

import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_CLOCKS_DIFFER = timedelta(hours=1)
# The chart allows 20 replicas, and each has two while it renews.
_MOST_IN_BUNDLE = 50


@dataclass(frozen=True)
class Certificate:
    public: x509.Certificate
    context: ssl.SSLContext  # which serves it
    renewal: datetime


def new_certificate(host: str, use: timedelta) -> Certificate:
    """It stays valid for as long again, in case the next cannot be published at once."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    serial = x509.random_serial_number()
    # Clients look an issuer up by its name, so no two in the bundle may share one.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"ociwrap {serial:x}")])
    public = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCKS_DIFFER)
        .not_valid_after(now + 2 * use)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # ssl reads only files. This one has no name, and is in memory.
    with tempfile.TemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(key.private_bytes(_PEM, *plain) + public.public_bytes(_PEM))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return Certificate(public, context, now + use)


def bundle_with(bundle: bytes, own: list[Certificate]) -> bytes:
    """Add these to the other replicas' certificates, and drop those that have expired."""
    try:
        present = x509.load_pem_x509_certificates(bundle)
    except ValueError:  # as when it is empty
        present = []
    now = datetime.now(UTC)
    wanted = dict.fromkeys([*present, *(one.public for one in own)])
    valid = [one for one in wanted if one.not_valid_after_utc > now]
    return b"".join(one.public_bytes(_PEM) for one in valid[-_MOST_IN_BUNDLE:])
