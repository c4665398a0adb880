"""An owner's signed limit on what their own agent may spend (EXT-8)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from meshwatch.protocol import budget
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import is_public_key
from meshwatch.protocol.signing import ALLOWANCE_TAG, document_verifies

SCOPES = ("task", "context", "day")
POLICIES = ("refuse", "ask_owner")


@dataclass(frozen=True)
class Ceiling:
    scope: str
    amount_micro: int
    spent_micro: int
    task_id: str | None = None
    context_id: str | None = None

    @property
    def remaining_micro(self) -> int:
        return self.amount_micro - self.spent_micro

    def admits(self, estimate_micro: int) -> bool:
        return estimate_micro <= self.remaining_micro


def flaw(document: Json) -> str | None:
    """What makes an allowance malformed, its signature aside."""
    ceilings, model = document.get("ceilings"), document.get("cost_model")
    rules = {
        "`v` is not 1": budget.is_count(document.get("v")) and document["v"] == 1,
        "`agent` is not a public key": is_public_key(document.get("agent")),
        "`owner_key` is not a public key": is_public_key(document.get("owner_key")),
        "`cost_model` has no whole rate": budget.is_count(dig(model, "per_1k_tokens_micro")),
        "`cost_model` has no currency": budget.is_currency(dig(model, "currency")),
        "`ceilings` is not a list of scopes with whole amounts": isinstance(ceilings, list)
        and all(map(_is_ceiling, ceilings)),
        "`on_exhausted` is neither refuse nor ask_owner": document.get("on_exhausted") in POLICIES,
        "`updated_at` is not an instant": parse_instant(document.get("updated_at")) is not None,
    }
    return next((broken for broken, holds in rules.items() if not holds), None)


def verifies(document: Json) -> bool:
    return document_verifies(document, document.get("owner_key"), ALLOWANCE_TAG)


def cost_micro(tokens: int, per_1k_tokens_micro: int) -> int:
    """Rounded down, in integers, so that every node agrees to the micro-unit."""
    return tokens * per_1k_tokens_micro // 1000


def binding(
    ceilings: Iterable[Ceiling], task_id: str | None = None, context_id: str | None = None
) -> Ceiling | None:
    """Of the ceilings that cover this work, the one with the least left, however specific."""
    covering = (
        ceiling
        for ceiling in ceilings
        if ceiling.task_id in (None, task_id) and ceiling.context_id in (None, context_id)
    )
    return min(covering, key=lambda ceiling: ceiling.remaining_micro, default=None)


def when_exhausted(on_exhausted: str, estimate: Json) -> ProtocolError | None:
    """The refusal to send, or None if the work is held while the owner is asked."""
    return None if on_exhausted == "ask_owner" else budget.insufficient(estimate)


def _is_ceiling(ceiling: Any) -> bool:
    return (
        dig(ceiling, "scope") in SCOPES
        and budget.is_count(ceiling.get("amount_micro"))
        and all(isinstance(ceiling.get(name, ""), str) for name in ("task_id", "context_id"))
    )
