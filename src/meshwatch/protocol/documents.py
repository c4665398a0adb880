"""Agent descriptors and evaluation records, which the registry stores as exact bytes (§9.2)."""

import hashlib
from dataclasses import dataclass

from meshwatch.protocol.jsontext import BadJson, Json, canonical, dig, without
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import sign_statement, statement_verifies


@dataclass(frozen=True)
class DocumentKind:
    token: str
    """Its part of a subject."""
    member: str
    """The payload member that holds one, in base64."""
    tag: str
    event: str

    @property
    def put(self) -> str:
        return f"mesh.registry.{self.token}.put"

    def current(self, agent: str) -> str:
        return f"mesh.registry.{self.token}.get.{agent}"

    def by_digest(self, digest: str) -> str:
        return f"mesh.registry.{self.token}.digest.{digest}"

    def signed(self, document: Json, key: KeyPair) -> Json:
        signature = sign_statement(self._covered(document), key)
        return document | {"signatures": [{"tag": self.tag, "by": key.public, "sig": signature}]}

    def verifies(self, document: Json, signature: object) -> bool:
        """Whether an entry of `signatures` is that of the key in its `by`."""
        try:
            covered = self._covered(document)
        except BadJson:
            return False
        return statement_verifies(covered, dig(signature, "by"), dig(signature, "sig"))

    def _covered(self, document: Json) -> bytes:
        body = without(document, "signatures")
        return f"{self.tag}\n".encode() + canonical(body)


DESCRIPTORS = DocumentKind(
    "descriptor", "descriptor", "descriptor-statement-v1", "descriptor_updated"
)
EVALUATIONS = DocumentKind("eval", "record", "agent-eval-record-v1", "eval_record_updated")


def named_digest(data: bytes) -> str:
    """As artifacts and a room's files give it."""
    return f"sha256:{digest(data)}"


def digest(document: bytes) -> str:
    return hashlib.sha256(document).hexdigest()
