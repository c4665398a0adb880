"""Faults of the artifact store."""

import secrets
from base64 import b64decode, b64encode
from itertools import count

from meshwatch.lab.faults import (
    fault,
    fault_for,
)
from meshwatch.lab.services.artifacts import Artifacts
from meshwatch.protocol import subjects
from meshwatch.protocol.documents import named_digest
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, without
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_numbers = count()

fault_for(
    rules.STORE_TAKES_REGISTERED_WRITERS_ONLY,
    "artifacts-take-anyone",
    "An unregistered key may write.",
).skips()
fault_for(
    rules.STORE_REFUSES_EMPTY_WRITES, "artifacts-take-nothing", "A write with no bytes succeeds."
).skips()
fault_for(
    rules.STORED_BYTES_ARE_COUNTED, "artifacts-count-the-gone", "A removed object still counts."
).skips()
fault_for(
    rules.ONLY_ITS_OWNER_REMOVES_AN_OBJECT,
    "artifacts-any-remover",
    "Any owner can remove an object.",
).skips()
fault_for(
    rules.DECLARED_RETENTION_KEPT, "artifacts-one-lifetime", "`retain_days` is ignored."
).hears(subjects.artifacts("put"), lambda it, _: without(it, "retain_days"))
fault_for(
    rules.REFERENCE_GIVES_ITS_BYTES, "artifacts-truncate", "A fetch lacks the last byte."
).answers(
    subjects.artifacts("fetch"),
    lambda it, _: it | {"data_b64": b64encode(b64decode(it["data_b64"])[:-1]).decode()},
)
fault("deploy-tightens-artifacts", "An owner may store 16 MiB, where it was 256.").answers(
    subjects.artifacts("usage"), lambda it, _: it | {"max_bytes": 16 * 2**20}
)
fault_for(
    rules.STORED_BYTES_DESCRIBED, "artifacts-digest-of-base64", "A digest covers the encoded bytes."
).amends(Artifacts._describe, lambda it, data, _: it | {"digest": named_digest(b64encode(data))})
fault_for(
    rules.REFERENCES_ARE_UNGUESSABLE, "artifacts-count-references", "References are numbered."
).amends(Artifacts._describe, lambda it, *_: it | {"ref": f"mesh:artifacts:{next(_numbers):024}"})


@fault_for(rules.STORE_HAS_A_QUOTA, "artifacts-no-quota")
class NoQuota(Artifacts):
    """A file of any size may be begun."""

    async def _begin(self, request: Json, _: Delivery) -> Json:
        self._owner(request)
        return {"object_id": secrets.token_urlsafe(24), "method": "PUT"}


@fault_for(rules.UNKNOWN_REFERENCE_NOT_FOUND, "artifacts-all-gone")
class AllGone(Artifacts):
    """What never existed is said to be gone."""

    def _known(self, request: Json) -> Json:
        try:
            return super()._known(request)
        except ProtocolError:
            raise ProtocolError("ARTIFACT_GONE", "its bytes were reclaimed") from None


@fault_for(rules.RECLAIMED_OBJECT_IS_GONE, "artifacts-forget")
class Forgets(Artifacts):
    """A removed object is not found."""

    def _known(self, request: Json) -> Json:
        if (found := super()._known(request))["gone"]:
            raise ProtocolError("NOT_FOUND", "there is no such object")
        return found


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


fault_for(
    rules.REFERENCE_GIVES_ITS_BYTES,
    "artifacts-cut-large-files",
    "A fetch gives only a file's first 192 KiB.",
    "x08",
).answers(subjects.artifacts("fetch"), lambda it, _: it | {"data_b64": it["data_b64"][: 2**18]})


@fault_for(rules.REFERENCE_GIVES_ITS_BYTES, "artifacts-share-bytes", "", "x08")
class SharesBytes(Artifacts):
    """Objects with the same bytes share them, so removing one empties the others."""

    async def _remove(self, request: Json, delivery: Delivery) -> Json:
        data = self._owned(request)["data"]
        for it in self._objects.values():
            it["data"] = None if it["data"] == data else it["data"]
        return await super()._remove(request, delivery)
