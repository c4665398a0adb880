"""Asking the old registrar whether it gave a handle up, and gave it up to us."""

from meshwatch.lab.faults import fault
from meshwatch.lab.registrar.records import Records, Refusal
from meshwatch.model.target import is_loopback
from meshwatch.protocol import naming
from meshwatch.protocol.jsontext import Json
from meshwatch.wire.errors import WireError
from meshwatch.wire.http import Http

TRUSTS_ANY_PEER = fault(
    "registrar-trusts-any-peer", "The caller may name any registrar to vouch for a move.", ["t13"]
)
IGNORES_DESTINATION = fault(
    "registrar-ignores-referral-destination", "A referral to another registrar counts.", ["t13"]
)
OVERLOOKS = {
    "unsigned": fault("registrar-takes-unsigned-referral", "An unsigned referral counts.", ["t13"]),
    "signature": fault(
        "registrar-skips-referral-signature", "A referral's signature need only be there.", ["t13"]
    ),
    "key": fault(
        "registrar-trusts-declared-key", "A referral is verified by the key beside it.", ["t13"]
    ),
    "expiry": fault("registrar-takes-expired-referral", "An expired referral counts.", ["t13"]),
    "issuer": fault(
        "registrar-ignores-referral-issuer", "A referral in another's name counts.", ["t13"]
    ),
    "handle": fault(
        "registrar-ignores-referral-handle", "A referral for another handle counts.", ["t13"]
    ),
}


class Peers:
    def __init__(self, records: Records, http: Http) -> None:
        self.configured: list[str] = []
        self._records = records
        self._broken = records.broken
        self._http = http

    async def referral(self, peer: str, handle: str) -> Json:
        """The peer's verified word that `handle` was released to this registrar."""
        if peer not in self.configured and not self._trusts_unlisted(peer):
            raise Refusal(400, "the old registrar is not a configured peer")
        answer = await self._fetch(naming.resolve_url(peer, handle))
        keys = naming.published_keys(await self._fetch(peer + naming.KEYS_PATH))
        for rule, reason in naming.flaws(answer, "referral", handle, peer, keys).items():
            if rule not in OVERLOOKS or not self._broken(OVERLOOKS[rule]):
                raise Refusal(400, f"the old registrar does not agree: {reason}")
        destination = naming.normal_url(answer["referral"].get("registrar"))
        if destination != self._records.url and not self._broken(IGNORES_DESTINATION):
            raise Refusal(400, "the old registrar refers the handle elsewhere")
        return dict(answer["referral"])

    def _trusts_unlisted(self, peer: str) -> bool:
        # Even broken, the lab stays on loopback.
        return self._broken(TRUSTS_ANY_PEER) and is_loopback(peer)

    async def _fetch(self, url: str) -> Json:
        try:
            return (await self._http.request("GET", url, limit=naming.MAX_DOCUMENT_BYTES)).json
        except WireError as error:
            raise Refusal(400, f"the old registrar gave no answer: {error}") from None
