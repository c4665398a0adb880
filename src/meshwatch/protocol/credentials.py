"""NATS credentials: a user JWT, the key it was issued to, and what it permits."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, encode, list_in, parse_object
from meshwatch.protocol.keys import BadKey, KeyPair, is_public_key
from meshwatch.protocol.signing import from_base64url, to_base64url

Operation = Literal["publish", "subscribe"]
JWT_PATTERN = r"eyJ[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]++\.[A-Za-z0-9_-]++"
LAB_CLAIM = "meshwatch_lab_presence_timeout"
"""In the lab's credentials, so that its short timeout is known however the lab is named."""
_CLAIM_NAMES = {"publish": "pub", "subscribe": "sub"}
_LATEST_EXPIRY = 253_402_214_400  # The end of year 9999, past which no date can be written.


class BadCredential(ValueError):
    """A credential that cannot be used. The message names the cause and quotes no secret."""


@dataclass(frozen=True)
class Credential:
    jwt: str = field(repr=False)
    key: KeyPair

    @classmethod
    def parse(cls, text: str) -> "Credential":
        """Read a `.creds` file by its two values; the lines around them vary by tool."""
        words = text.split()
        if not words:
            raise BadCredential("it is empty")
        jwt = next((word for word in words if re.fullmatch(JWT_PATTERN, word)), None)
        seed = next((word for word in words if re.fullmatch(r"SU[A-Z2-7]{20,}", word)), None)
        if jwt is None:
            raise BadCredential("it holds a seed but no JWT" if seed else "it holds no user JWT")
        if seed is None:
            raise BadCredential("it holds a JWT but no user seed")
        return cls.from_parts(jwt, seed)

    @classmethod
    def from_parts(cls, jwt: object, seed: object) -> "Credential":
        try:
            credential = cls(str(jwt), KeyPair.from_seed(str(seed)))
        except BadKey as error:
            raise BadCredential(f"its seed is damaged ({error})") from None
        if not credential.claims:
            raise BadCredential("its JWT is damaged")
        if credential.claims.get("sub") != credential.key.public:
            raise BadCredential("its JWT was issued to another key than its seed")
        return credential

    def reveal_file(self) -> str:
        return (
            f"-----BEGIN NATS USER JWT-----\n{self.jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{self.key.reveal_seed()}\n"
            "------END USER NKEY SEED------\n"
        )

    @cached_property
    def claims(self) -> Json:
        try:
            return parse_object(from_base64url(self.jwt.split(".")[1])) or {}
        except (IndexError, ValueError):
            return {}

    @property
    def account(self) -> str | None:
        """The key of the account that it belongs to, whichever key signed it."""
        account = dig(self.claims, "nats", "issuer_account") or self.claims.get("iss")
        return account if is_public_key(account) else None

    @property
    def issued_at(self) -> float | None:
        return self._moment("iat")

    @property
    def expires_at(self) -> float | None:
        return self._moment("exp")

    def permits(self, operation: Operation, subject: str) -> bool:
        """What the JWT says. An allow list is exhaustive, and deny wins."""
        allowed, denied = self._rules[operation, "allow"], self._rules[operation, "deny"]
        return not _any_covers(denied, subject) and (not allowed or _any_covers(allowed, subject))

    def rules(self, operation: Operation, effect: Literal["allow", "deny"]) -> list[str]:
        listed = dig(self.claims, "nats", _CLAIM_NAMES[operation], effect)
        # A subscribe rule may name a queue group after a space.
        return [str(rule).split(" ")[0] for rule in list_in(listed)]

    @cached_property
    def _rules(self) -> dict[tuple[Operation, str], dict[str, str]]:
        """Each rule with its text up to the first wildcard: a pool's JWT has hundreds."""
        return {
            (operation, effect): {
                rule: re.split(r"[*>]", rule)[0] for rule in self.rules(operation, effect)
            }
            for operation in get_args(Operation)
            for effect in ("allow", "deny")
        }

    def _moment(self, claim: str) -> float | None:
        value = self.claims.get(claim)
        return value if isinstance(value, int | float) and 0 < value < _LATEST_EXPIRY else None


def _any_covers(rules: dict[str, str], subject: str) -> bool:
    return any(
        subject.startswith(stem) and subjects.covers(rule, subject) for rule, stem in rules.items()
    )


def mint_jwt(issuer: KeyPair, subject: str, nats: Json, **claims: object) -> str:
    """A NATS JWT. The broker takes an omitted limit as zero, so `nats` must state them."""
    header = to_base64url(encode({"typ": "JWT", "alg": "ed25519-nkey"}))
    body = {"iss": issuer.public, "sub": subject, "nats": {**nats, "version": 2}, **claims}
    signed = f"{header}.{to_base64url(encode(body))}"
    return f"{signed}.{to_base64url(issuer.sign(signed.encode()))}"
