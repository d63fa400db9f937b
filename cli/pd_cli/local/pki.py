"""A cluster's certificate authority, and the credentials that it issues."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

CONTEXT = "pdcluster-local"
LIFETIME = timedelta(days=3650)
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Credential:
    certificate: Path
    key: Path


class Authority:
    """Its key is never written down: every credential is issued while the cluster starts."""

    def __init__(self, directory: Path) -> None:
        self.certificate = directory / "ca.crt"
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, CONTEXT)])
        draft = (
            self._draft(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(SIGNS_CERTIFICATES, critical=True)
        )
        self._sign(draft, self.certificate)

    def new_key(self, name: str) -> Path:
        return self._write_key(name, ec.generate_private_key(ec.SECP256R1()))

    def issue(
        self, name: str, user: str, group: str = "", address: str = "", alias: str = ""
    ) -> Credential:
        """A client credential, which with `address` also serves there, and at the IP `alias`."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = [x509.NameAttribute(NameOID.COMMON_NAME, user)]
        if group:
            subject.append(x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
        draft = self._draft(x509.Name(subject), key)
        if address:
            ips = [x509.IPAddress(ip_address(each)) for each in (address, alias) if each]
            names = x509.SubjectAlternativeName(ips)
            draft = draft.add_extension(names, critical=False)
        certificate = self._directory / f"{name}.crt"
        self._sign(draft, certificate)
        return Credential(certificate, self._write_key(name, key))

    def write_kubeconfig(self, path: Path, server: str, credential: Credential) -> None:
        # By path: Python's client copies embedded keys to temporary files, which a kill strands.
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        user = {
            "client-certificate": str(credential.certificate),
            "client-key": str(credential.key),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": CONTEXT, "user": user}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
            "current-context": CONTEXT,
        }
        _write_private(path, yaml.safe_dump(config).encode())

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        # Python 3.13 verifies strictly, and wants both key identifiers.
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + LIFETIME)
            .add_extension(own_id, critical=False)
            .add_extension(issuer_id, critical=False)
        )

    def _sign(self, draft: x509.CertificateBuilder, path: Path) -> None:
        signed = draft.sign(self._key, hashes.SHA256())
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))

    def _write_key(self, name: str, key: ec.EllipticCurvePrivateKey) -> Path:
        path = self._directory / f"{name}.key"
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        _write_private(path, pem)
        return path


def _write_private(path: Path, content: bytes) -> None:
    path.touch(0o600)
    path.write_bytes(content)
