"""A durable room: its members, record, files and notes (EXT-5 §4, §5, §8).

    open(privacy, suffix)    by the creator, who first reclaims the room that was there
    admit(member), expel(member), leave(), enter()
    say(body, channel, copies), count(), replay(from_seq, limit), peek()
    link(file, ...), attach(file, ...), fetch(file), status()
    note(file, verdict, ...), notes(file)

Only the record may lag. Membership is checked on every call, so the other reads have no view.
The driver numbers what is said, and shows a message that came back unchanged as that number.
"""

import base64
import hashlib
from dataclasses import dataclass, field, replace
from typing import Self

from meshwatch.explore.model import Disagreement, difference, picked
from meshwatch.explore.models.boards import Board
from meshwatch.explore.steps import Answer, Call, key
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule

CREATOR = "a"
NOT_SENT = "not sent"
MEMBERSHIP = ("admit", "expel", "leave", "enter", "say")
"""These need an access-controlled room."""
_CREATORS_OWN = {"admit": rules.ONLY_THE_CREATOR_ADMITS, "expel": rules.ONLY_THE_CREATOR_EXPELS}
_OF_A_FILE = ("name", "version", "digest", "media_type", "size", "origin")
_OF_A_NOTE = ("by", "digest", "verdict", "reason", "source")


def content(file: Json) -> bytes:
    """An attached file's bytes: its text, and then `size` bytes of every value."""
    size: int = file.get("size", 0)
    return str(file["text"]).encode() + (bytes(range(255, -1, -1)) * (size // 256 + 1))[:size]


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@dataclass(frozen=True)
class Room:
    privacy: str | None = None
    members: frozenset[str] = frozenset([key(CREATOR)])
    expelled: frozenset[str] = frozenset()
    record: tuple[str, ...] = ()
    recorded: int = 0
    """How much of the record a read has shown."""
    files: dict[str, Json] = field(default_factory=dict)
    notes: tuple[Json, ...] = ()
    board: Board = field(default_factory=Board)

    def view(self, call: Call) -> str | None:
        return "record" if call.op in ("count", "replay") else None

    def judge(self, call: Call, answer: Answer) -> Disagreement | None:
        if call.op == "open":
            return self._dossier(answer.value)
        if self._is_void(call):
            return difference(rules.RECLAIMING_ENDS_A_ROOM, NOT_SENT, answer.error, "the answer")
        if answer.error == "QUOTA_EXCEEDED":  # Caps are the operator's.
            return None
        if rule := self._forbidding(call):
            return None if answer.error else Disagreement(rule, "the answer", "a refusal", "ok")
        if call.op in Board.VERBS:
            return self.board.judge(call, answer)
        if call.op == "expel" and call.args["member"] not in self.members and answer.error:
            return None
        rule, wanted = self._owed(call)
        if answer.error:
            return Disagreement(rule, "the answer", "ok", answer.error)
        if call.op == "replay":
            return self._page(call.args, answer.value)
        if call.op == "notes":
            return self._notes(call.args.get("file"), list_in(dig(answer.value, "notes")))
        return difference(rule, wanted, picked(answer.value, *wanted), "")

    def after(self, call: Call, answer: Answer) -> Self:
        if call.op == "open":
            return type(self)(call.args["privacy"])
        if answer.error or self._is_void(call):
            return self
        me, member = key(call.by), call.args.get("member", "")
        match call.op:
            case "admit":
                return replace(
                    self, members=self.members | {member}, expelled=self.expelled - {member}
                )
            case "expel":
                return replace(
                    self, members=self.members - {member}, expelled=self.expelled | {member}
                )
            case "leave":
                return replace(self, members=self.members - {me})
            case "say":
                return replace(self, record=(*self.record, *answer.value))
            case "count":
                return replace(self, recorded=int(answer.value["msgs"]))
            case "link" | "attach":
                return replace(self, files=self.files | {call.args["file"]: _described(call)})
            case "note":
                return replace(self, notes=(*self.notes, self._note(call)))
        return (
            replace(self, board=self.board.after(call, answer)) if call.op in Board.VERBS else self
        )

    def _is_void(self, call: Call) -> bool:
        """The driver sends no call that lacks its room or its file, or would repeat a file."""
        held = call.args.get("file") in self.files
        lacking = "file" in call.args and held == (call.op in ("link", "attach"))
        return not self.privacy or lacking or (call.op in MEMBERSHIP and self.privacy != "acl")

    def _forbidding(self, call: Call) -> Rule | None:
        me = key(call.by)
        if call.op in _CREATORS_OWN and call.by != CREATOR:
            return _CREATORS_OWN[call.op]
        if call.op == "leave":
            return rules.THE_CREATOR_CANNOT_LEAVE if call.by == CREATOR else None
        if me in self.members or self.privacy != "acl":
            return None
        if call.op not in ("enter", "say"):
            return rules.ROOMS_SERVE_ONLY_MEMBERS
        if me in self.expelled:
            return rules.EXPELLED_MEMBERS_GET_NO_CREDENTIAL
        return rules.STRANGERS_GET_NO_ROOM_CREDENTIAL

    def _owed(self, call: Call) -> tuple[Rule, Json]:
        """The rule under which a call must succeed, and the members that its answer must have."""
        me, member, given = key(call.by), call.args.get("member"), call.args
        match call.op:
            case "admit":
                count = len(self.members | {member})
                return rules.CREATOR_ADMITS_MEMBERS, {"admitted": member, "members": count}
            case "expel":
                count = len(self.members - {member})
                return rules.CREATOR_EXPELS_A_MEMBER, {"expelled": member, "members": count}
            case "leave" if me in self.members:
                return rules.MEMBERS_CAN_LEAVE, {"left": True, "members": len(self.members) - 1}
            case "leave":
                return rules.LEAVING_TWICE_IS_NO_ERROR, {"left": True, "already": True}
            case "enter" | "say":
                return rules.MEMBERS_GET_A_ROOM_CREDENTIAL, {}
            case "count":
                return rules.STATUS_COUNTS_WHAT_A_ROOM_HOLDS, {"msgs": len(self.record)}
            case "status":
                listed = {
                    name: picked(it, *_OF_A_FILE, "external", "attached_by")
                    for name, it in self.files.items()
                }
                return rules.STATUS_COUNTS_WHAT_A_ROOM_HOLDS, {"files": listed}
            case "link":
                return rules.LINKS_ARE_RECORDED_AS_CLAIMED, picked(
                    _described(call), "digest", "size", "external"
                )
            case "attach":
                return rules.DRIVE_RETURNS_WHAT_WAS_ATTACHED, picked(
                    _described(call), "digest", "size"
                )
            case "fetch":
                return rules.DRIVE_RETURNS_WHAT_WAS_ATTACHED, picked(
                    self.files[given["file"]], *_OF_A_FILE, "data_b64"
                )
            case "note" | "notes":
                return rules.NOTES_ARE_KEPT_SIDE_BY_SIDE, {}
        return rules.RECORD_KEEPS_EVERY_MESSAGE, {}

    def _page(self, asked: Json, page: Json) -> Disagreement | None:
        """It may be short of its limit, but not empty while more is left."""
        first, seen = max(asked.get("from_seq", 1), 1), page["messages"]
        left = list(enumerate(self.record, 1))[first - 1 :][: asked.get("limit")]
        wanted = [f"{seq}: {label}" for seq, label in left[: max(len(seen), 1)]]
        onward = {"next_seq": first + len(seen), "done": first + len(seen) > len(self.record)}
        onward = onward if seen else {"done": True}
        return difference(rules.RECORD_KEEPS_EVERY_MESSAGE, wanted, seen, "messages") or difference(
            rules.REPLAY_STARTS_ANYWHERE, onward, picked(page, *onward), ""
        )

    def _note(self, call: Call) -> Json:
        about = {"by": key(call.by), "digest": self.files[call.args["file"]]["digest"]}
        return _trimmed(picked(call.args, *_OF_A_NOTE) | about)

    def _notes(self, file: str | None, listed: list[object]) -> Disagreement | None:
        """A member's later note on a file may take the place of its earlier one, or join it."""
        rule = rules.NOTES_ARE_KEPT_SIDE_BY_SIDE
        seen = [_trimmed(picked(it, *_OF_A_NOTE)) for it in listed]
        written = [
            it for it in self.notes if not file or it["digest"] == self.files[file]["digest"]
        ]
        latest = {(it["by"], it["digest"]): it for it in written}
        for (by, noted), note in latest.items():
            theirs = [it for it in seen if (it.get("by"), it.get("digest")) == (by, noted)]
            if note not in theirs:
                return difference(rule, note, next(iter(theirs), None), f"the note by {by}")
        unwritten = [it for it in seen if seen.count(it) > written.count(it)]
        return difference(rule, [], unwritten, "notes that nobody wrote")

    def _dossier(self, seen: Json | None) -> Disagreement | None:
        """It is only recommended. What a read has not shown may not be on record yet."""
        if not seen:
            return None
        digests = sorted(it["digest"] for it in self.files.values())
        wanted = {
            "record": list(self.record[: max(self.recorded, len(seen["record"]))]),
            "files": digests,
        }
        return difference(rules.RECLAIMING_RETURNS_THE_DOSSIER, wanted, seen, "dossier")


def _described(call: Call) -> Json:
    given = call.args
    file = picked(given, *_OF_A_FILE) | {"attached_by": key(call.by)}
    if call.op == "link":
        file |= {
            "external": given["location"] + given["file"],
            "digest": digest(given["file"].encode()),
        }
    else:
        data = content(given)
        file |= {
            "digest": digest(data),
            "size": len(data),
            "data_b64": base64.b64encode(data).decode(),
        }
    return file


def _trimmed(note: Json) -> Json:
    """A server may trim a reason, and leave out an empty one."""
    reason = str(note.get("reason", "")).strip("\ufeff \n").strip()
    return {name: it for name, it in (note | {"reason": reason}).items() if it}
