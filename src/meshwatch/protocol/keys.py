"""Ed25519 keys in the nkey spelling that NATS and the protocol share."""

import base64
import binascii
import os
from enum import IntEnum

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

PUBLIC_KEY_PATTERN = r"[UAON][A-Z2-7]{55}"
SEED_PATTERN = r"S[UAONX][A-Z2-7]{56}"
_SEED_PREFIX = 18 << 3


class KeyKind(IntEnum):
    ACCOUNT = 0
    OPERATOR = 14 << 3
    USER = 20 << 3


class BadKey(ValueError):
    """Text that is not an nkey. The message never quotes it, since it may be a seed."""


class KeyPair:
    def __init__(self, secret: bytes, kind: KeyKind = KeyKind.USER) -> None:
        self._signer = SigningKey(secret)
        self._kind = kind
        self.public = _spell(bytes([kind]) + bytes(self._signer.verify_key))

    @classmethod
    def generate(cls, kind: KeyKind = KeyKind.USER) -> "KeyPair":
        return cls(os.urandom(32), kind)

    @classmethod
    def from_seed(cls, seed: str) -> "KeyPair":
        raw = _unspell(seed.strip(), 34, "seed")
        kind = (raw[0] & 7) << 5 | raw[1] >> 3
        if raw[0] & 0xF8 != _SEED_PREFIX or kind not in set(KeyKind):
            raise BadKey("not the seed of a user, account or operator key")
        return cls(raw[2:], KeyKind(kind))

    def reveal_seed(self) -> str:
        prefix = bytes([_SEED_PREFIX | self._kind >> 5, (self._kind & 31) << 3])
        return _spell(prefix + bytes(self._signer))

    def sign(self, data: bytes) -> bytes:
        return self._signer.sign(data).signature

    def __repr__(self) -> str:
        return f"KeyPair({self.public})"


def verify(public: object, data: bytes, signature: bytes) -> bool:
    try:
        VerifyKey(public_bytes(public)).verify(data, signature)
    except (BadSignatureError, ValueError):
        return False
    return True


def public_bytes(public: object) -> bytes:
    """The 32 bytes of a public key of any kind."""
    if not isinstance(public, str):
        raise BadKey("not a public key: it is not text")
    raw = _unspell(public, 33, "public key")
    if public[0] not in "UAON" or raw[0] & 7:
        raise BadKey("not a public key: it is of no known kind")
    return raw[1:]


def is_public_key(text: object) -> bool:
    try:
        public_bytes(text)
    except BadKey:
        return False
    return True


def _checksum(raw: bytes) -> bytes:
    return binascii.crc_hqx(raw, 0).to_bytes(2, "little")


def _spell(raw: bytes) -> str:
    return base64.b32encode(raw + _checksum(raw)).decode().rstrip("=")


def _unspell(text: str, size: int, what: str) -> bytes:
    try:
        raw = base64.b32decode(text + "=" * (-len(text) % 8))
    except ValueError:
        raise BadKey(f"not a {what}: it is not base32") from None
    if len(raw) != size + 2:
        raise BadKey(f"not a {what}: it has the wrong length")
    if _checksum(raw[:size]) != raw[size:]:
        raise BadKey(f"not a {what}: its checksum is wrong")
    return raw[:size]
