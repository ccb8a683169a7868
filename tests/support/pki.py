"""Certificates, as files."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

PEM = serialization.Encoding.PEM


def _alternative(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _sign(draft, key):
    """Wine 8 refuses a signature in which a number starts with a zero byte, as one in 128 does."""
    while True:
        certificate = draft.sign(key, hashes.SHA256())
        if min(utils.decode_dss_signature(certificate.signature)) >= 2 ** 248:
            return certificate


class Identity:
    """STEM.crt and STEM.key. With no issuer, it is a CA. `days` are its first and last, from today."""

    def __init__(self, stem, subject, names=(), issuer=None, days=(-1, 30), key_id=False):
        self.subject = subject
        self.crt, self.key = Path(f"{stem}.crt"), Path(f"{stem}.key")
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._subject = x509.Name.from_rfc4514_string(subject)
        signer = issuer or self
        first, last = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=day) for day in days)
        draft = x509.CertificateBuilder(signer._subject, self._subject, self._key.public_key(),
                                        x509.random_serial_number())
        draft = draft.not_valid_before(first).not_valid_after(last)
        draft = draft.add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        if key_id:
            identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer._key.public_key())
            draft = draft.add_extension(identifier, critical=False)
        if names:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(_alternative, names)), critical=False)
        self.crt.write_bytes(_sign(draft, signer._key).public_bytes(PEM))
        self.key.write_bytes(self._key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL,
                                                     serialization.NoEncryption()))

    def issue(self, name, subject, *names, **options):
        return Identity(self.crt.parent / name, subject, names, self, **options)


def kubeconfig(server, authority="ca.crt", user=(("token", "secret"),), **cluster):
    return {"apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": authority, **cluster}}],
            "users": [{"name": "admin", "user": dict(user)}]}
