"""Ed25519 keys in the nkey spelling that NATS and the protocol share.

`nkeys` spells and signs. It checks no checksum and cannot verify by a public key, so we do that.
It is imported on use, since every command needs the patterns here and few need a key at once.
"""

import base64
import binascii
import hashlib
import os
from enum import IntEnum
from functools import lru_cache

PUBLIC_KEY_PATTERN = r"[UAON][A-Z2-7]{55}"
SEED_PATTERN = r"S[UAONX][A-Z2-7]{56}"

_Fingerprint = tuple[str, bytes, bytes]
_MOST_REMEMBERED = 2048
_valid: set[_Fingerprint] = set()
"""Signatures just made or verified. The tap, the audit and the check each verify a message."""


class KeyKind(IntEnum):
    """The first byte, which base32 spells as A, O and U."""

    ACCOUNT = 0
    OPERATOR = 14 << 3
    USER = 20 << 3


class BadKey(ValueError):
    """Text that is not an nkey. The message never quotes it, since it may be a seed."""


class KeyPair:
    def __init__(self, secret: bytes, kind: KeyKind = KeyKind.USER) -> None:
        import nkeys

        self._secret = secret
        self._keys = nkeys.from_seed(nkeys.encode_seed(secret, kind))
        self.public: str = self._keys.public_key.decode()

    @classmethod
    def generate(cls, kind: KeyKind = KeyKind.USER) -> "KeyPair":
        return cls(os.urandom(32), kind)

    @classmethod
    def from_seed(cls, seed: str) -> "KeyPair":
        import nkeys

        _checked_bytes(seed.strip(), 34, "seed")
        try:
            kind, secret = nkeys.decode_seed(seed.strip().encode())
            return cls(secret, KeyKind(kind))
        except (nkeys.NkeysError, ValueError):
            raise BadKey("not the seed of a user, account or operator key") from None

    def reveal_seed(self) -> str:
        return str(self._keys.seed.decode())

    def reveal_raw(self) -> bytes:
        return self._secret

    def sign(self, data: bytes) -> bytes:
        signature = bytes(self._keys.sign(data))
        _remember(_fingerprint(self.public, data, signature))
        return signature

    def __repr__(self) -> str:
        return f"KeyPair({self.public})"


def verify(public: object, data: bytes, signature: bytes) -> bool:
    if not isinstance(public, str):
        return False
    if (fingerprint := _fingerprint(public, data, signature)) in _valid:
        return True
    from nacl.exceptions import BadSignatureError
    from nacl.signing import VerifyKey

    try:
        VerifyKey(public_bytes(public)).verify(data, signature)
    except (BadSignatureError, ValueError):
        return False
    _remember(fingerprint)
    return True


def _fingerprint(public: str, data: bytes, signature: bytes) -> _Fingerprint:
    return public, hashlib.sha256(data).digest(), signature


def _remember(fingerprint: _Fingerprint) -> None:
    if len(_valid) >= _MOST_REMEMBERED:
        _valid.clear()
    _valid.add(fingerprint)


def public_bytes(public: object) -> bytes:
    """The 32 bytes of a public key of any kind."""
    if not isinstance(public, str):
        raise BadKey("not a public key: it is not text")
    raw = _known_public_bytes(public, 33, "public key")
    if public[0] not in "UAON" or raw[0] & 7:
        raise BadKey("not a public key: it is of no known kind")
    return raw[1:]


def is_public_key(text: object) -> bool:
    try:
        public_bytes(text)
    except BadKey:
        return False
    return True


def _checked_bytes(text: str, size: int, what: str) -> bytes:
    try:
        raw = base64.b32decode(text + "=" * (-len(text) % 8))
    except ValueError:
        raise BadKey(f"not a {what}: it is not base32") from None
    if len(raw) != size + 2:
        raise BadKey(f"not a {what}: it has the wrong length")
    if binascii.crc_hqx(raw[:size], 0).to_bytes(2, "little") != raw[size:]:
        raise BadKey(f"not a {what}: its checksum is wrong")
    return raw[:size]


_known_public_bytes = lru_cache(1024)(_checked_bytes)
