"""The lab's throw-away certificate authority, and kubeconfigs signed by it."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gpuvet_lab.state import PKI

CA = PKI / "ca.crt"
CA_KEY = PKI / "ca.key"
CA_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "gpuvet-lab")])


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem, layout = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    path.write_bytes(key.private_bytes(pem, layout, serialization.NoEncryption()))
    return key


def _sign(
    path: Path, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extensions: Sequence[x509.ExtensionType]
) -> None:
    signer = serialization.load_pem_private_key(CA_KEY.read_bytes(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder(CA_NAME, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        # Python 3.13 refuses a chain without these two.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    path.write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def create_authority() -> None:
    PKI.mkdir()
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    _sign(CA, CA_NAME, _new_key(CA_KEY), [x509.BasicConstraints(ca=True, path_length=0), usage])


def issue(stem: Path, user: str, group: str, ips: Sequence[str] = (), hosts: Sequence[str] = ()) -> None:
    """Write STEM.crt and STEM.key, good for a client and, at these addresses, for a server."""
    subject = x509.Name(
        [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group), x509.NameAttribute(NameOID.COMMON_NAME, user)]
    )
    extensions: list[x509.ExtensionType] = [
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH])
    ]
    if names := [*(x509.IPAddress(ip_address(ip)) for ip in ips), *map(x509.DNSName, hosts)]:
        extensions.append(x509.SubjectAlternativeName(names))
    _sign(stem.with_suffix(".crt"), subject, _new_key(stem.with_suffix(".key")), extensions)


def write_kubeconfig(path: Path, server: str, stem: Path) -> None:
    def embed(file: Path) -> str:
        return base64.b64encode(file.read_bytes()).decode()

    name = "gpuvet-lab"
    user = {
        "client-certificate-data": embed(stem.with_suffix(".crt")),
        "client-key-data": embed(stem.with_suffix(".key")),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": embed(CA)}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))
