"""Each party's own key. The private half stays in its folder, and the public half goes into the study file."""

import base64
import ipaddress
import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unicodedata import normalize
from urllib.parse import quote, unquote

from bs4 import UnicodeDammit
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from fbhelpers.errors import InputError, listing
from fbhelpers.folders import create_private_file, make_private_folder, write_whole, writing_to
from fbhelpers.sites.study_file import NAME_RULE, StudyFile, is_site_name

CERTIFICATE = "coordinator.crt"
KEY = "private.key"
_OF_SITE = "fbhelpers-site="  # begins the comment of a public key
_CERTIFICATE_LIFETIME = timedelta(days=3650)
_SIGNATURE = ec.ECDSA(hashes.SHA384())
_BAD_KEY = (ValueError, TypeError, UnsupportedAlgorithm)


def file_name(site: str) -> str:
    """Escape a site's name so that it is safe as the name of a file. Letters of other scripts stay as they are."""
    return re.sub(r"(?a)[^\w~\x80-\U0010ffff-]", lambda found: f"%{ord(found[0]):02X}", normalize("NFC", site))


def site_folder(home: Path, site: str) -> Path:
    """A home of version 0.1 has the folder under a name in which all but ASCII is escaped."""
    escaped = home / "sites" / quote(site, safe="").replace(".", "%2E")
    is_there = os.path.isdir(escaped)  # noqa: PTH112  (pathlib raises an error for a name that is too long)
    return escaped if is_there else home / "sites" / file_name(site)


def site_name(folder: Path) -> str:
    return unquote(folder.name)


def coordinator_folder(home: Path) -> Path:
    return home / "coordinator"


def secure_home(home: Path) -> None:
    """Make the home, and close it and every party's files in it to all but their owner."""
    make_private_folder(home)
    with writing_to(home):
        for top in (home / "sites", coordinator_folder(home)):
            for path in [top, *top.rglob("*")]:
                with suppress(FileNotFoundError):  # another site on this machine may be replacing a file
                    if not path.is_symlink():
                        path.chmod(path.stat().st_mode & 0o700)


def _make_key(home: Path, folder: Path, key_format: PrivateFormat) -> None:
    """Make a private key unless the folder has one, since study files may refer to that."""
    for level in (home, folder.parent, folder):
        make_private_folder(level)
    with writing_to(folder):
        if not (folder / KEY).exists():
            text = ec.generate_private_key(ec.SECP384R1()).private_bytes(Encoding.PEM, key_format, NoEncryption())
            with create_private_file(folder / KEY) as file:
                file.write(text)


def _private_key(folder: Path, command: str) -> ec.EllipticCurvePrivateKey:
    """Read the key in a folder. `command` is what the error suggests if there is none."""
    try:
        text = (folder / KEY).read_bytes()
        load = serialization.load_ssh_private_key if b"OPENSSH" in text else serialization.load_pem_private_key
        key = load(text, None)
    except FileNotFoundError:
        raise InputError(f"There is no key in {folder}. Make one with `{command}`, or say where with --home.") from None
    except (OSError, *_BAD_KEY) as error:
        raise InputError(f"Cannot read the key in {folder}: {error}") from None
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _public_text(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def make_site_key(home: Path, site: str, out: Path) -> Path:
    """Make a site's key if it has none, write the public half into `out`, and return that file's path.

    The file names its site inside too, since its own name may not survive the mail.
    """
    if not is_site_name(site):
        raise InputError(f"{site!r} cannot be used: {NAME_RULE}.")
    folder = site_folder(home, site)
    _make_key(home, folder, PrivateFormat.OpenSSH)
    key = _private_key(folder, "fbhelpers keys")
    path = out / f"{file_name(site)}.pub"
    write_whole(path, f"{_public_text(key.public_key())} {_OF_SITE}{quote(site)}\n")
    return path


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not host.isascii() or not host.replace(".", "").replace("-", "").isalnum():
            raise InputError(f"{host!r} is not a host's name or address. Give it without a port.") from None
        return x509.DNSName(host)


def make_certificate(home: Path, hosts: list[str], out: Path) -> Path:
    """Write a self-signed TLS certificate. A site trusts it, and no other, because the study file contains it."""
    names = [_host_name(host) for host in dict.fromkeys([*hosts, "localhost", "127.0.0.1"])]
    _make_key(home, coordinator_folder(home), PrivateFormat.PKCS8)
    key = _private_key(coordinator_folder(home), "fbhelpers keys")
    with suppress(OSError, ValueError, x509.ExtensionNotFound):  # a new one would change the study's fingerprint
        earlier = x509.load_pem_x509_certificate((out / CERTIFICATE).read_bytes())
        listed = earlier.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if earlier.public_key() == key.public_key() and set(names) == set(listed):
            return out / CERTIFICATE
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "fbhelpers coordinator")])
    start = datetime.now(UTC) - timedelta(days=1)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), start, start + _CERTIFICATE_LIFETIME
    )
    certificate = builder.add_extension(x509.SubjectAlternativeName(names), False).sign(key, hashes.SHA384())
    write_whole(out / CERTIFICATE, certificate.public_bytes(Encoding.PEM).decode())
    return out / CERTIFICATE


def with_keys(study: StudyFile, folder: Path) -> StudyFile:
    """Add the public keys and the certificate in this folder to the study."""
    values = study.terms | {"sites": dict(study.sites)}
    names = {file_name(site): site for site in study.sites}
    found: dict[str, Path] = {}
    for path in sorted(filter(Path.is_file, folder.glob("*.pub"))):
        text = UnicodeDammit(path.read_bytes()).unicode_markup or ""
        comment = text.partition(_OF_SITE)[2].strip()
        site = names.get(file_name(unquote(comment or path.stem)))
        if site is None:
            continue
        key = _public_text(_public_key(text.encode(), str(path)))
        if site in found and key != values["sites"][site]:
            raise InputError(f"{found[site]} and {path} have different keys for {site!r}. Ask the site which is its.")
        found[site], values["sites"][site] = path, key
    path = folder / CERTIFICATE
    if path.is_file():
        try:
            der = x509.load_pem_x509_certificate(path.read_bytes()).public_bytes(Encoding.DER)
        except ValueError:
            raise InputError(f"{path} is not a certificate from `fbhelpers keys`.") from None
        values["coordinator"] = base64.b64encode(der).decode()
    return StudyFile.of(values)


def parties_without_key(study: StudyFile) -> list[str]:
    keys = {**study.sites, "the coordinator": study.coordinator}
    return [party for party, key in keys.items() if not key]


def _public_key(text: bytes, source: str) -> ec.EllipticCurvePublicKey:
    with suppress(*_BAD_KEY):
        key = serialization.load_ssh_public_key(text.strip())
        if isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1):
            return key
    raise InputError(f"{source} is not a public key from `fbhelpers keys`. Ask the site to send it again.")


def public_keys(study: StudyFile) -> dict[str, ec.EllipticCurvePublicKey]:
    lacking = parties_without_key(study)
    if lacking:
        raise InputError(
            f"The study has no key for {listing(lacking)}, so they cannot be authenticated. Each makes one with "
            "`fbhelpers keys`, and `fbhelpers keys --study FILE` adds them."
        )
    return {site: _public_key(str(key).encode(), f"The study's key for {site!r}") for site, key in study.sites.items()}


def _certificate(study: StudyFile) -> x509.Certificate:
    try:
        return x509.load_der_x509_certificate(base64.b64decode(str(study.coordinator)))
    except ValueError:
        raise InputError("The study's coordinator is not a certificate from `fbhelpers keys`.") from None


def certificate_text(study: StudyFile) -> str:
    return _certificate(study).public_bytes(Encoding.PEM).decode()


def site_key(home: Path, study: StudyFile, site: str) -> ec.EllipticCurvePrivateKey:
    """Read a site's private key, and check that the study has its public half."""
    expected = public_keys(study)[site]
    key = _private_key(site_folder(home, site), f"fbhelpers keys --name {site}")
    if key.public_key() != expected:
        raise InputError(
            f"The key in {site_folder(home, site)} is not the study's key for {site!r}, so this site cannot be "
            f"authenticated. Send the file that `fbhelpers keys --name {site}` writes to the coordinator."
        )
    return key


def coordinator_public_key(study: StudyFile) -> ec.EllipticCurvePublicKey:
    key = _certificate(study).public_key()
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError("The study's coordinator is not a certificate from `fbhelpers keys`.")
    return key


def coordinator_key(home: Path, study: StudyFile) -> ec.EllipticCurvePrivateKey:
    """Read the coordinator's private key, and check that the study has its public half and every site's."""
    public_keys(study)
    key = _private_key(coordinator_folder(home), "fbhelpers keys --coordinator HOST")
    if key.public_key() != coordinator_public_key(study):
        raise InputError(f"The key in {coordinator_folder(home)} is not that of the study's coordinator.")
    return key


def sign(key: ec.EllipticCurvePrivateKey, statement: str) -> str:
    return key.sign(statement.encode(), _SIGNATURE).hex()


def is_signed(key: ec.EllipticCurvePublicKey, statement: str, signature: str) -> bool:
    try:
        key.verify(bytes.fromhex(signature), statement.encode(), _SIGNATURE)
    except (InvalidSignature, ValueError):
        return False
    return True
