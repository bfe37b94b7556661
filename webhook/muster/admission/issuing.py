"""muster's own certificates.

Each serving certificate is signed by a CA that was made, and published, one renewal earlier. So the API server
trusts a certificate long before it first sees it, and every renewal replaces the CA as well.
"""

import ipaddress
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LEAF, KEY, BUNDLE, NEXT_KEY = "tls.crt", "tls.key", "ca.crt", "next-ca.key"
_CA_NAME = "muster-webhook-ca"
_CLOCK_SKEW = timedelta(minutes=5)
_CAS_KEPT = 3
Files = Mapping[str, bytes]


def certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def as_pem(chain: Iterable[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in chain)


def is_foreign(files: Files) -> bool:
    """Whether cert-manager or an administrator put the certificate there. Then muster only serves it."""
    return any(_CA_NAME not in leaf.issuer.rfc4514_string() for leaf in certificates(files.get(LEAF, b""))[:1])


def fault(files: Files, hosts: Collection[str], now: datetime) -> str:
    """Returns why muster's own certificate cannot be served, or an empty string if it can."""
    leaves, key = certificates(files.get(LEAF, b"")), _key(files.get(KEY, b""))
    if leaves and not (key and key.public_key() == leaves[0].public_key()):
        return "it does not match its key"
    if leaves and not any(ca.subject == leaves[0].issuer for ca in certificates(files.get(BUNDLE, b""))):
        return "its CA is missing"
    return leaf_fault(files, hosts, now)


def leaf_fault(files: Files, hosts: Collection[str], now: datetime) -> str:
    """Like `fault`, with only the checks that apply to a certificate from any issuer."""
    if not (leaves := certificates(files.get(LEAF, b""))):
        return "it is missing"
    extensions = (each.value for each in leaves[0].extensions)
    named = {name for each in extensions if isinstance(each, x509.SubjectAlternativeName) for name in each}
    if not set(map(_name, hosts)) <= named:
        return f"it does not name {', '.join(sorted(hosts))}"
    return "it has expired" if leaves[0].not_valid_after_utc <= now else ""


def is_due(files: Files, now: datetime, lifetime: timedelta) -> bool:
    leaf = certificates(files[LEAF])[0]
    age = now - leaf.not_valid_before_utc - _CLOCK_SKEW
    return age >= min(lifetime / 2, leaf.not_valid_after_utc - now)


def renew(files: Files, hosts: Collection[str], now: datetime, lifetime: timedelta) -> Files:
    trusted = [ca for ca in certificates(files.get(BUNDLE, b"")) if ca.not_valid_after_utc > now]
    ca_key = _key(files.get(NEXT_KEY, b""))
    usable = (ca for ca in trusted if ca.not_valid_after_utc >= now + lifetime / 2)
    ca = next((ca for ca in usable if ca_key and ca.public_key() == ca_key.public_key()), None)
    if not (ca and ca_key):
        ca, ca_key = _new_ca(now, lifetime)
        trusted.append(ca)
    key = ec.generate_private_key(ec.SECP256R1())
    leaf = (
        _builder(_subject("muster-webhook"), ca.subject, key, ca_key, now, min(now + lifetime, ca.not_valid_after_utc))
        .add_extension(x509.SubjectAlternativeName(map(_name, sorted(hosts))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    next_ca, next_key = _new_ca(now, lifetime)
    bundle = as_pem([*trusted, next_ca][-_CAS_KEPT:])
    return {LEAF: as_pem([leaf]), KEY: _key_pem(key), BUNDLE: bundle, NEXT_KEY: _key_pem(next_key)}


def _new_ca(now: datetime, lifetime: timedelta) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _subject(f"{_CA_NAME}-{x509.random_serial_number() % 10**9}")
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    builder = _builder(name, name, key, key, now, now + 2 * lifetime).add_extension(signs_certificates, critical=True)
    return builder.add_extension(x509.BasicConstraints(True, 0), critical=True).sign(key, hashes.SHA256()), key


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer_key: ec.EllipticCurvePrivateKey,
    now: datetime,
    until: datetime,
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key(pem: bytes) -> ec.EllipticCurvePrivateKey | None:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except (ValueError, TypeError):
        return None
    return key if isinstance(key, ec.EllipticCurvePrivateKey) else None


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
