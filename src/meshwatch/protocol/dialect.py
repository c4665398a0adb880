"""Everything that differs between wire 0.2 and wire 0.3."""

from dataclasses import dataclass

from meshwatch.protocol.jsontext import dig


@dataclass(frozen=True)
class Dialect:
    name: str
    version: str
    offering: str
    """The request member that names what is asked for."""
    offerings: str
    """The manifest member that lists what an agent offers."""
    not_offered: str
    answers_at_inbox: bool
    """Whether an agent answers at the sender's inbox rather than on the reply subject."""
    tolerates_untagged: bool


V0_2 = Dialect("0.2", "0.2.0", "skill", "skills", "SKILL_NOT_FOUND", False, True)
V0_3 = Dialect("0.3", "0.3.0", "offering", "offerings", "OFFERING_NOT_FOUND", True, False)
DIALECTS = {dialect.name: dialect for dialect in (V0_2, V0_3)}


def dialect_of(version: object) -> Dialect:
    """The dialect for a reported version. Only 0.2 itself selects 0.2."""
    return V0_2 if str(version).split(".")[:2] == ["0", "2"] else V0_3


def requested_offering(payload: object) -> object:
    """What a request asks for. Receivers take either dialect's name for it."""
    return dig(payload, V0_3.offering) or dig(payload, V0_2.offering)
