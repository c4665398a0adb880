"""The artifact store, as one owner and any holder of its references see it (§7.5).

    put(file, text, size, name, media_type), remove(file), fetch(file), stat(file)
    usage()    beyond what the owner held before, or None if others share the owner

The driver sends no call that lacks its file, or would repeat one.
"""

import base64
from dataclasses import dataclass, field, replace
from typing import Self

from meshwatch.explore.model import Disagreement, difference, picked
from meshwatch.explore.models.rooms import content, digest
from meshwatch.explore.steps import Answer, Call
from meshwatch.protocol.jsontext import Json, without
from meshwatch.spec import rules

_OPERATORS_LIMITS = ("QUOTA_EXCEEDED", "PAYLOAD_TOO_LARGE")


@dataclass(frozen=True)
class Store:
    files: dict[str, Json] = field(default_factory=dict)
    gone: frozenset[str] = frozenset()

    def view(self, call: Call) -> str | None:
        return None

    def judge(self, call: Call, answer: Answer) -> Disagreement | None:
        file, gone = self.files.get(name := call.args.get("file", "")), name in self.gone
        if call.op == "usage" and answer.value:
            sizes = [it["size"] for name, it in self.files.items() if name not in self.gone]
            rule = rules.STORED_BYTES_ARE_COUNTED
            wanted = {"bytes": sum(sizes), "objects": len(sizes)}
        elif call.op == "put" and not file and answer.error not in _OPERATORS_LIMITS:
            rule, wanted = rules.STORED_BYTES_DESCRIBED, without(_described(call), "data_b64")
        elif call.op == "stat" and file:
            rule, wanted = rules.STORED_BYTES_DESCRIBED, without(file, "data_b64") | {"gone": gone}
        elif call.op == "fetch" and gone:
            seen = answer.error or "the bytes"
            return difference(rules.RECLAIMED_OBJECT_IS_GONE, "ARTIFACT_GONE", seen, "the answer")
        elif call.op == "fetch" and file:
            rule, wanted = rules.REFERENCE_GIVES_ITS_BYTES, file
        elif call.op == "remove" and file and not gone:
            rule, wanted = rules.RECLAIMED_OBJECT_IS_GONE, {"removed": True}
        else:
            return None
        if answer.error:
            return Disagreement(rule, "the answer", "ok", answer.error)
        return difference(rule, wanted, picked(answer.value, *wanted), "")

    def after(self, call: Call, answer: Answer) -> Self:
        if answer.error or call.op not in ("put", "remove"):
            return self
        if call.op == "remove":
            return replace(self, gone=self.gone | {call.args["file"]})
        return replace(self, files=self.files | {call.args["file"]: _described(call)})


def _described(call: Call) -> Json:
    data = content(call.args)
    measures = {"size": len(data), "digest": digest(data)}
    return (
        picked(call.args, "name", "media_type")
        | measures
        | {"data_b64": base64.b64encode(data).decode()}
    )
