"""A certificate for TLS, without which a browser on another device keeps its camera to itself."""

import datetime
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from upland.backbones.cache import cache_folder
from upland.errors import UsageError
from upland.files import replacing

VALIDITY = datetime.timedelta(days=800)  # Apple's devices accept at most 825.


def checked(file: Path) -> Path:
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(file, password="")
    except OSError as error:
        raise UsageError(
            f"cannot use {file} ({error.strerror}); give one PEM file with the certificate's "
            "chain and its key, without a password"
        ) from None
    return file


def self_signed() -> Path:
    """Made once and kept, so that a browser has to be told only once to accept it."""
    file, now = cache_folder() / "server.pem", datetime.datetime.now(datetime.UTC)
    if file.exists() and now.timestamp() - file.stat().st_mtime < VALIDITY.total_seconds():
        return checked(file)
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Upland")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + VALIDITY)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    with replacing(file) as draft:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(mode=0o600)
        draft.write_bytes(certificate.public_bytes(pem) + secret)
    return file


def fingerprint(file: Path) -> str:
    """SHA-256, as a browser shows it."""
    return x509.load_pem_x509_certificate(file.read_bytes()).fingerprint(hashes.SHA256()).hex(":")
