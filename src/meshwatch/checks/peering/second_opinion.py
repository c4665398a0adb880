"""Judging a signature without any of meshwatch's protocol code, so that a mistake there cannot
agree with itself. Nothing of ours may be imported here."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey


def known_answer(name: str) -> tuple[bytes, dict[str, Any]]:
    """A secret, and a document that Node signed with it (scripts/make-known-answers.mjs)."""
    entry = json.loads(Path(__file__).with_name("known_answers.json").read_bytes())[name]
    return hashlib.sha256(entry["key_label"].encode()).digest(), entry["document"]


def verifies(document: dict[str, Any], signer: str, prefix: str) -> bool:
    """Right for documents with ASCII member names and no fractions, where the standard library's
    sorted, compact JSON is the canonical form."""
    unsigned = {name: value for name, value in document.items() if name != "sig"}
    text = json.dumps(unsigned, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    try:
        signature = base64.urlsafe_b64decode(f"{document.get('sig')}==")
        VerifyKey(base64.b32decode(signer)[1:33]).verify((prefix + text).encode(), signature)
    except (BadSignatureError, ValueError):
        return False
    return base64.urlsafe_b64encode(signature).decode().rstrip("=") == str(document["sig"])
