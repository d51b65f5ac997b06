"""Seal a message for a carrier that is not trusted: encrypt it to its recipient (HPKE, RFC 9180), and then sign it.

Both steps cover a `context`, which says who sends what to whom, so that a sealed text is valid in no other place.
"""

import hashlib
import json
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey, EllipticCurvePublicKey

from fbhelpers.errors import InputError
from fbhelpers.sites import keys
from fbhelpers.sites.messages import MAX_MESSAGE_BYTES

FORMAT = "fbhelpers sealed message 1"
MAX_SEALED_BYTES = MAX_MESSAGE_BYTES * 3 // 2
_SHORTEST = 4096  # bytes
_SUITE = hpke.Suite(hpke.KEM.P384, hpke.KDF.HKDF_SHA384, hpke.AEAD.AES_256_GCM)


def _statement(context: str, ciphertext: bytes) -> str:
    return json.dumps([FORMAT, context, hashlib.sha384(ciphertext).hexdigest()])


def seal(content: bytes, context: str, sender: EllipticCurvePrivateKey, recipient: EllipticCurvePublicKey) -> str:
    """Seal JSON. It is padded with spaces to a power of two, since its length tells of the totals' digits."""
    padded = content.ljust(max(1 << (len(content) - 1).bit_length(), _SHORTEST))
    ciphertext = _SUITE.encrypt(padded, recipient, info=context.encode())
    signature = keys.sign(sender, _statement(context, ciphertext))
    return json.dumps({"format": FORMAT, "signature": signature, "ciphertext": b64encode(ciphertext).decode()})


def signed_ciphertext(sealed: bytes, context: str, sender: EllipticCurvePublicKey) -> bytes | None:
    """Return the ciphertext, or None unless this sender has sealed all of it, in this context."""
    try:
        fields = json.loads(sealed)
        ciphertext = b64decode(fields["ciphertext"])
        return ciphertext if keys.is_signed(sender, _statement(context, ciphertext), fields["signature"]) else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def decrypted(ciphertext: bytes, context: str, recipient: EllipticCurvePrivateKey) -> bytes:
    try:
        return _SUITE.decrypt(ciphertext, recipient, info=context.encode()).rstrip(b" ")
    except InvalidTag:
        raise InputError(
            "A message in the folder is encrypted to another key than this party's. Compare the fingerprints of the "
            "study files."
        ) from None
