"""JSON Web Tokens from outside identity systems, and evidence of acting for a person (§4.16)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.protocol.signing import from_base64url, to_base64url

ALGORITHMS = (*(f"{it}{bits}" for it in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")


@dataclass(frozen=True)
class Token:
    header: Json
    claims: Json
    signed: bytes
    signature: bytes


def make(header: Json, claims: Json, sign: Callable[[bytes], bytes]) -> str:
    signed = f"{to_base64url(encode(header))}.{to_base64url(encode(claims))}"
    return f"{signed}.{to_base64url(sign(signed.encode()))}"


def read(text: object) -> Token | None:
    """Its parts, unverified."""
    try:
        first, second, signature = map(from_base64url, str(text).split("."))
    except ValueError:
        return None
    header, claims = parse_object(first), parse_object(second)
    if header is None or claims is None:
        return None
    return Token(header, claims, str(text).rpartition(".")[0].encode(), signature)


def judge_evidence(
    evidence: object, receiver: str, trusted: Mapping[str, list[Json]], now: float
) -> Literal["verified", "refused", "unverifiable"]:
    """What `meta.on_behalf_of` is worth to `receiver`, which holds the `trusted` issuers' keys.
    Only Ed25519 keys can be used, so a token under any other is unverifiable."""
    issuer, token = dig(evidence, "issuer"), read(dig(evidence, "token"))
    if not isinstance(issuer, str) or issuer not in trusted:
        return "unverifiable"
    if token is None or token.header.get("alg") not in ALGORITHMS:
        return "refused"
    key = next((it for it in trusted[issuer] if it.get("kid") == token.header.get("kid")), None)
    if key is None or (key.get("crv"), token.header["alg"]) != ("Ed25519", "EdDSA"):
        return "unverifiable"
    try:
        VerifyKey(from_base64url(key.get("x"))).verify(token.signed, token.signature)
    except (CryptoError, ValueError):
        return "refused"
    audience, expiry = token.claims.get("aud"), token.claims.get("exp")
    for_us = receiver in (audience if isinstance(audience, list) else [audience])
    in_force = isinstance(expiry, int | float) and expiry > now
    return "verified" if token.claims.get("iss") == issuer and for_us and in_force else "refused"
