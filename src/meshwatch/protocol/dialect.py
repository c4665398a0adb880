"""Everything that differs between the wires. Ask a dialect; never ask which one it is."""

from dataclasses import dataclass, replace
from typing import Any

from meshwatch.protocol.a2a import objects
from meshwatch.protocol.jsontext import Json, dig

OFFERING_MEMBERS = ("offering", "skill")
"""What a request may call the thing that it asks for. Receivers take either."""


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
    default_visibility: str = "private"
    renames_skills: bool = True
    """Whether the registry stores a manifest's `skills` as `offerings`."""
    lists_endpoints: bool = True
    """Whether stored manifests and the mesh object have `endpoints`."""
    filters_by_id: bool = True
    """Whether discovery takes `agent_ids`."""
    has_credential_doors: bool = True
    """Whether the mesh's HTTP address issues, renews and revokes credentials."""
    known: bool = True
    """False for a version that we have never seen. Its other members are then guesses."""

    @property
    def for_services(self) -> "Dialect":
        """The dialect in which to address the services of a mesh that reports this one."""
        return self

    def wrote(self, envelope: Json) -> bool:
        return envelope.get("v") == self.version

    def request(self, offering: str, given: Any, config: Json | None = None) -> Json:
        """The members of an envelope that asks an agent for `offering`."""
        options = {} if config is None else {"config": config}
        return {"payload": {self.offering: offering, "input": given, **options}}

    def input_of(self, request: Json) -> Any:
        return dig(request, "payload", "input")

    def accept_payload(self) -> Json:
        return {"status": "accepted"}

    def answer_payload(self, output: Any) -> Json:
        return {"status": "completed", "output": output}

    def output_of(self, answer: Json) -> Any:
        return dig(answer, "payload", "output")


class A2aDialect(Dialect):
    """Calls between agents are A2A operations. All else is as on wire 0.3."""

    @property
    def for_services(self) -> Dialect:
        return V0_3  # Services take it whether or not the 0.3 window is open.

    @staticmethod
    def operation(method: str, params: Json, *extensions: str) -> Json:
        """The members of an envelope that calls `method`."""
        activated = {"A2A-Extensions": ",".join(extensions)} if extensions else {}
        return {
            "payload": {"a2a": {"method": method, "params": params}},
            "meta": {"a2a": {"A2A-Version": "1.0", **activated}},
        }

    def request(self, offering: str, given: Any, config: Json | None = None) -> Json:
        method = "SendStreamingMessage" if dig(config, "stream") else "SendMessage"
        params = {"message": objects.message(given, offering=offering)}
        return self.operation(method, params, objects.OFFERING)

    def input_of(self, request: Json) -> Any:
        parts = dig(request, "payload", "a2a", "params", "message", "parts")
        return super().input_of(request) if parts is None else objects.content_of(parts)

    def accept_payload(self) -> Json:
        return {"accepted": {}}

    def answer_payload(self, output: Any) -> Json:
        return {"a2a": {"result": {"message": objects.message(output, "ROLE_AGENT")}}}

    def output_of(self, answer: Json) -> Any:
        parts = dig(answer, "payload", "a2a", "result", "message", "parts")
        return super().output_of(answer) if parts is None else objects.content_of(parts)


V0_2 = Dialect(
    "0.2",
    "0.2.0",
    "skill",
    "skills",
    "SKILL_NOT_FOUND",
    answers_at_inbox=False,
    tolerates_untagged=True,
    default_visibility="public",
    renames_skills=False,
    lists_endpoints=False,
    filters_by_id=False,
    has_credential_doors=False,
)
V0_3 = Dialect("0.3", "0.3.0", "offering", "offerings", "OFFERING_NOT_FOUND", True, False)
V0_4 = A2aDialect("0.4", "0.4.0", "offering", "offerings", "InvalidParamsError", True, False)
DIALECTS = {dialect.name: dialect for dialect in (V0_2, V0_3)}
"""Those in which a mesh's services can be addressed."""
_KNOWN = DIALECTS | {V0_4.name: V0_4}


def dialect_of(version: object) -> Dialect:
    """The dialect for a version. One that we do not know keeps its name, and is not `known`."""
    name = ".".join(str(version).split(".")[:2])
    return _KNOWN.get(name) or replace(V0_3, name=name, known=False)


def requested_offering(payload: object) -> object:
    """What a request asks for, on any wire."""
    named = dig(payload, "a2a", "params", "message", "metadata", objects.OFFERING, "offering")
    return next(filter(None, (dig(payload, name) for name in OFFERING_MEMBERS)), named)
