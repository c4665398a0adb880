"""The artifact store (§7.5), as the real one is when its storage cannot sign links."""

import base64
import secrets
import time

from meshwatch.lab.part import Handler, Service
from meshwatch.lab.recent import Recent
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.protocol import subjects
from meshwatch.protocol.documents import named_digest
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_QUOTA = {"max_bytes": 256 * 2**20, "max_objects": 500}
_DEFAULT_DAYS, _MOST_DAYS = 14, 90
_OWNER_SECONDS = 60


class Artifacts(Service):
    shapes = ("full", "server")

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._objects: Recent[Json] = Recent()
        self._owners: Recent[tuple[float, object]] = Recent()

    def handlers(self) -> dict[str, Handler]:
        verbs: dict[str, Handler] = {
            "put": self._put,
            "put.begin": self._begin,
            "put.commit": self._commit,
            "fetch": self._fetch,
            "stat": self._stat,
            "link": self._link,
            "keep": self._keep,
            "hold": self._hold,
            "remove": self._remove,
            "usage": self._usage,
        }
        return {subjects.artifacts(verb): handler for verb, handler in verbs.items()}

    def census(self) -> dict[str, int]:
        return {"artifacts": sum(not it["gone"] for it in self._objects.values())}

    def stopped(self) -> None:
        self._owners.clear()

    async def _put(self, request: Json, _: Delivery) -> Json:
        text, days = dig(request, "payload", "data_b64"), dig(request, "payload", "retain_days")
        self.require(
            rules.STORE_REFUSES_EMPTY_WRITES,
            isinstance(text, str) and text,
            ProtocolError("INPUT_INVALID", "there are no bytes to store"),
        )
        try:
            data = base64.b64decode(str(text or ""))
        except ValueError:
            raise ProtocolError("INPUT_INVALID", "`data_b64` is not base64") from None
        owner = self._owner(request)
        if self._used(owner)["objects"] >= _QUOTA["max_objects"]:
            raise ProtocolError("QUOTA_EXCEEDED", f"at most {_QUOTA['max_objects']} objects")
        if not isinstance(days, int | float) or days <= 0:
            days = _DEFAULT_DAYS
        described = self._describe(data, request)
        expiry = {"expires_at": instant(time.time() + min(days, _MOST_DAYS) * 86400)}
        kept = {"described": described, "expiry": expiry, "created_at": instant()}
        self._objects[described["ref"]] = kept | {"owner": owner, "data": data, "gone": False}
        return described | expiry

    def _describe(self, data: bytes, request: Json) -> Json:
        return {
            "ref": f"mesh:artifacts:{secrets.token_urlsafe(24)}",
            "media_type": dig(request, "payload", "media_type") or "application/octet-stream",
            "size": len(data),
            "digest": named_digest(data),
            **({"name": name} if (name := dig(request, "payload", "name")) else {}),
        }

    async def _begin(self, request: Json, _: Delivery) -> Json:
        self._owner(request)
        raise ProtocolError("PAYLOAD_TOO_LARGE", "a file must fit in a message here")

    async def _commit(self, request: Json, _: Delivery) -> Json:
        self._owner(request)
        raise ProtocolError("NOT_FOUND", "no such upload was begun")

    async def _fetch(self, request: Json, _: Delivery) -> Json:
        if (found := self._live(request))["data"] is None:
            raise ProtocolError("NOT_FOUND", "there is no such object")
        return {**found["described"], "data_b64": base64.b64encode(found["data"]).decode()}

    async def _stat(self, request: Json, _: Delivery) -> Json:
        found = self._known(request)
        times = found["expiry"] | {"created_at": found["created_at"]}
        return {**found["described"], **times, "gone": found["gone"]}

    async def _link(self, request: Json, _: Delivery) -> Json:
        self._live(request)
        raise ProtocolError("INPUT_INVALID", "no links are made here: fetch it")

    async def _keep(self, request: Json, _: Delivery) -> Json:
        self._owner(request)
        found = self._live(request)
        return {**found["described"], **found["expiry"], "kept": False, "why": "no copies here"}

    async def _hold(self, request: Json, _: Delivery) -> Json:
        found = self._owned(request)
        return {"ref": found["described"]["ref"], **found["expiry"], "held_until": None}

    async def _remove(self, request: Json, _: Delivery) -> Json:
        self._owned(request).update(gone=True, data=b"")
        return {"removed": True}

    async def _usage(self, request: Json, _: Delivery) -> Json:
        return self._used(self._owner(request)) | _QUOTA

    def _used(self, owner: str) -> dict[str, int]:
        sizes = [
            it["described"]["size"]
            for it in self._objects.values()
            if it["owner"] == owner and self.passes(rules.STORED_BYTES_ARE_COUNTED, not it["gone"])
        ]
        return {"bytes": sum(sizes), "objects": len(sizes)}

    def _owner(self, request: Json) -> str:
        """Where the real limits apply, an answer is remembered for a minute, even "none"."""
        until, owner = self._owners.get(request["from"], (0.0, None))
        if time.monotonic() >= until or not self.lab.rate_limited:
            owner = dig(self.lab.part(Registry).manifests, request["from"], "owner")
            self._owners[request["from"]] = time.monotonic() + _OWNER_SECONDS, owner
        self.require(
            rules.STORE_TAKES_REGISTERED_WRITERS_ONLY,
            owner is not None,
            ProtocolError("UNAUTHORIZED", "only a registered agent has an owner to charge"),
        )
        return str(owner)

    def _known(self, request: Json) -> Json:
        if (found := self._objects.get(str(dig(request, "payload", "ref")))) is None:
            raise ProtocolError("NOT_FOUND", "there is no such object")
        return found

    def _live(self, request: Json) -> Json:
        if (found := self._known(request))["gone"]:
            raise ProtocolError("ARTIFACT_GONE", "its bytes were reclaimed")
        return found

    def _owned(self, request: Json) -> Json:
        owner, found = self._owner(request), self._known(request)
        self.require(
            rules.ONLY_ITS_OWNER_REMOVES_AN_OBJECT,
            found["owner"] == owner,
            ProtocolError("UNAUTHORIZED", "that object has another owner"),
        )
        return found
