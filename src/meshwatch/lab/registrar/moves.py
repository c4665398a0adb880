"""Re-homing: letting a handle leave and taking one in, judged in the real registrar's order."""

import time

from meshwatch.lab.faults import fault
from meshwatch.lab.registrar.peers import Peers
from meshwatch.lab.registrar.records import Recent, Record, Records, Refusal, text_members
from meshwatch.protocol import naming
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import statement_verifies

_UNDO_SECONDS = 30 * 86400

HOLDS_ON = fault("registrar-refuses-departure", "No handle may leave.", ["t07", "t08"])
REPOINTS = fault(
    "registrar-repoints-moved-handle", "A handle that has left can leave again.", ["t08", "t11"]
)
LETS_STRANGERS_MOVE = fault(
    "registrar-lets-strangers-move", "Any key's statement sends a handle away.", ["t11"]
)
SKIPS_DEPARTURE_SIGNATURE = fault(
    "registrar-skips-departure-signature", "A forged statement sends a handle away.", ["t11"]
)
MOVES_BEFORE_JUDGING = fault(
    "registrar-moves-before-judging", "A refused departure takes effect all the same.", ["t11"]
)
TAKES_NOBODY = fault(
    "registrar-refuses-arrival", "No handle may arrive.", ["t07", "t08", "t11", "t12", "t13"]
)
SKIPS_DESTINATION = fault(
    "registrar-skips-destination", "A statement for another registrar is accepted.", ["t11"]
)
TAKES_STALE = fault("registrar-takes-stale-statement", "An old statement is accepted.", ["t11"])
TAKES_POSTDATED = fault(
    "registrar-takes-postdated-statement", "A statement from the future is accepted.", ["t11"]
)
TAKES_UNDATED = fault(
    "registrar-takes-undated-statement", "An unreadable timestamp counts as fresh.", ["t11"]
)
SKIPS_ARRIVAL_SIGNATURE = fault(
    "registrar-skips-arrival-signature", "A forged statement brings a handle in.", ["t11"]
)
SKIPS_OWNERSHIP = fault(
    "registrar-skips-ownership", "An arrival replaces another key's handle.", ["t11"]
)
SKIPS_CORROBORATION = fault(
    "registrar-skips-corroboration", "The old registrar is not asked about a move.", ["t11", "t13"]
)
TAKES_REPLAY = fault("registrar-takes-replay", "A statement can be used twice.", ["t11"])
FAILS_ON_BAD_STATEMENT = fault(
    "registrar-fails-on-bad-statement", "A bad arrival answers 500.", ["t11", "t13"]
)
KEEPS_REFUSED = fault(
    "registrar-keeps-refused-handle", "A refused arrival is recorded all the same.", ["t11", "t13"]
)
LISTS_REFUSED = fault(
    "registrar-lists-refused-handle", "A refused arrival shows among the owner's names.", ["t13"]
)
MISFILES_DOTTED = fault(
    "registrar-misfiles-dotted-handle", "An arrival's owner is guessed from its dots.", ["t11"]
)
REKEYS = fault("registrar-rekeys-arrival", "An arrival is bound to a new key.", ["t07"])
DROPS_PROVENANCE = fault(
    "registrar-drops-provenance", "An arrival's card does not say where it came from.", ["t07"]
)
DROPS_OPERATOR = fault("registrar-drops-operator", "An arrival loses its operator's name.", ["t07"])


class Moves:
    def __init__(self, records: Records, peers: Peers) -> None:
        self._records = records
        self._broken = records.broken
        self._peers = peers
        self.spent: Recent[None] = Recent()

    async def depart(self, body: Json) -> Json:
        handle, agent_id, timestamp, signature, destination = _statement(body)
        destination = naming.normal_url(destination)
        self._require_fresh(timestamp)
        record = self._records.find(handle)
        if record is None or record.agent_id is None or self._broken(HOLDS_ON):
            raise Refusal(400, "no bound handle of that name may leave this registrar")
        if record.moved_to and not self._broken(REPOINTS):
            raise Refusal(400, "the handle has already moved")
        if self._broken(MOVES_BEFORE_JUDGING):
            record.moved_to = destination
        if agent_id != record.agent_id and not self._broken(LETS_STRANGERS_MOVE):
            raise Refusal(401, "not the key that the handle is bound to")
        signed = naming.rehome_statement(record.handle, destination, timestamp)
        if not self._broken(SKIPS_DEPARTURE_SIGNATURE):
            _require_signed(signed, agent_id, signature)
        record.moved_to = destination
        undo_until = instant(time.time() + _UNDO_SECONDS)
        return {"handle": record.handle, "rehomed_to": destination, "undo_until": undo_until}

    async def arrive(self, body: Json) -> Json:
        handle, agent_id, *_ = _statement(body)
        source = naming.normal_url(body.get("old_registrar"))
        email = self._owner(handle, body.get("anchor"))
        provenance = "email" if self._broken(DROPS_PROVENANCE) else f"rehomed:{source}"
        bound = KeyPair.generate().public if self._broken(REKEYS) else agent_id
        record = Record(handle, email, email.partition("@")[0], provenance, bound, "agent-key")
        try:
            referral = await self._judge_arrival(body, source)
        except Refusal:
            if self._broken(KEEPS_REFUSED):
                self._records.add(record)
            if self._broken(LISTS_REFUSED):
                self._records.claimed[f"pending {handle}"] = record
            if self._broken(FAILS_ON_BAD_STATEMENT):
                raise Refusal(500, "storage error") from None
            raise
        if isinstance(referral.get("operator"), str) and not self._broken(DROPS_OPERATOR):
            record.operator = referral["operator"]
        self._records.add(record)
        return {"handle": handle, "claimed_via": f"rehomed:{source}"}

    async def _judge_arrival(self, body: Json, source: str) -> Json:
        handle, agent_id, timestamp, signature, destination = _statement(body)
        if self._broken(TAKES_NOBODY):
            raise Refusal(400, "this registrar takes no handles in")
        ours = naming.normal_url(destination) == self._records.url
        if not ours and not self._broken(SKIPS_DESTINATION):
            raise Refusal(400, "the statement names another destination")
        self._require_fresh(timestamp)
        signed = naming.rehome_statement(handle, destination, timestamp)
        if not self._broken(SKIPS_ARRIVAL_SIGNATURE):
            _require_signed(signed, agent_id, signature)
        held = self._records.find(handle)
        if held and held.agent_id != agent_id and not self._broken(SKIPS_OWNERSHIP):
            raise Refusal(409, "another key holds the handle here")
        unasked = self._broken(SKIPS_CORROBORATION)
        referral = {} if unasked else await self._peers.referral(source, handle)
        if signed.lower() in self.spent and not self._broken(TAKES_REPLAY):
            raise Refusal(400, "the statement has already been used")
        self.spent[signed.lower()] = None
        return referral

    def _require_fresh(self, timestamp: str) -> None:
        if naming.is_fresh(timestamp):
            return
        moment = parse_instant(timestamp)
        dated = TAKES_STALE if moment and moment < time.time() else TAKES_POSTDATED
        if not self._broken(TAKES_UNDATED if moment is None else dated):
            raise Refusal(400, "the statement is stale")

    def _owner(self, handle: str, anchor: object) -> str:
        """The email in `handle`. With several dots before the @, only `anchor` can tell."""
        spelled = naming.folded(handle)
        if not naming.is_handle(spelled):
            raise Refusal(400, "not a handle")
        local, _, domain = spelled.partition("@")
        if local.count(".") == 1 or self._broken(MISFILES_DOTTED):
            return f"{local.rpartition('.')[2]}@{domain}"
        if not isinstance(anchor, str) or not spelled.endswith(f".{anchor.lower()}"):
            raise Refusal(400, "the handle reads more than one way: give its email as `anchor`")
        return anchor.lower()


def _statement(body: Json) -> list[str]:
    return text_members(body, "handle", "agent_id", "timestamp", "signature", "new_registrar")


def _require_signed(statement: str, agent_id: str, signature: str) -> None:
    if not statement_verifies(statement, agent_id, signature):
        raise Refusal(400, "the signature does not verify")
