"""A root, an intermediate and a certificate for loopback. Like older clusters' own, they have no key IDs."""

import functools
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Chain(NamedTuple):
    root: bytes
    intermediate: bytes
    leaf: bytes
    key: bytes


@functools.cache
def chain():
    authority = x509.BasicConstraints(ca=True, path_length=None)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("api.test")])
    made, signer, issuer, now = [], None, None, datetime.now(UTC)
    for name, extension in (("root", authority), ("intermediate", authority), ("leaf", hosts)):
        key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        builder = x509.CertificateBuilder(issuer or subject, subject, key.public_key(), len(made) + 1)
        builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=1))
        signed = builder.add_extension(extension, critical=False).sign(signer or key, hashes.SHA256())
        made.append(signed.public_bytes(serialization.Encoding.PEM))
        signer, issuer = key, subject
    layout = serialization.PrivateFormat.PKCS8
    return Chain(*made, key.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption()))
