"""The calls of the models of a room and its board, on the wire."""

import asyncio
import base64

from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Driver, answer_in, label_of
from meshwatch.checks.explore.roles import Roles
from meshwatch.checks.support.minting import own_agents
from meshwatch.checks.support.rooms import OurRoom, provision
from meshwatch.explore.model import picked
from meshwatch.explore.models.boards import Board
from meshwatch.explore.models.rooms import CREATOR, MEMBERSHIP, NOT_SENT, content, digest
from meshwatch.explore.steps import Answer, Call
from meshwatch.protocol.jsontext import Json, count_in, dig, encode, list_in, without
from meshwatch.store import secrets
from meshwatch.wire.link import Link

_LISTED = ("name", "version", "digest", "media_type", "size", "origin", "external", "attached_by")


class RoomDriver(Driver):
    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        if ctx.target.rooms_creator and not own_agents(ctx.session):
            roles.leased = [secrets.read_seed(ctx.target.rooms_creator)]
        self._room: OurRoom | None = None
        self._links: dict[str, Link] = {}
        """By room, one connection for all who speak, so that their order is known."""
        self._sent: dict[str, tuple[str, Json]] = {}
        self._files: dict[str, Json] = {}
        self._items: dict[str, object] = {}

    async def reset(self) -> None:
        await self._reclaim()
        # Opening and reclaiming are steps, and hundreds that passed would bury a finding's story.
        self.ctx.steps[:] = [it for it in self.ctx.steps if not it.ok]

    async def _reclaim(self) -> Json | None:
        """Gives the dossier, if there is one."""
        if (room := self._room) is None:
            return None
        await self.roles.client(room.creator.key)
        dossier, sent = dig(await room.reclaim(), "payload", "dossier"), self._sent
        self._room, self._sent, self._files, self._items = None, {}, {}, {}
        if dossier is None:
            return None
        said = [it for it in list_in(dig(dossier, "record")) if dig(it, "type") == "say"]
        return {
            "record": [
                _entry_label(*it)
                for it in zip(said, [*sent.values(), *[None] * len(said)], strict=False)
            ],
            "files": sorted(str(dig(it, "digest")) for it in list_in(dig(dossier, "files"))),
        }

    async def perform(self, call: Call) -> Answer:
        if call.op == "open":
            dossier, creator = await self._reclaim(), await self.roles.caller(CREATOR)
            self._room = await provision(
                self.ctx, creator, **call.args, channels=["main", "Side-2"]
            )
            return Answer(dossier)
        if self._room is None or self._is_void(self._room, call):
            return Answer(error=NOT_SENT)
        room, caller = self._room, await self.roles.caller(call.by)
        verb, given = self._request(call)
        answer = answer_in(await room.ask(caller, verb, **given))
        if answer.error:
            return answer
        if call.op == "say":
            return await self._say(room, call.by, answer.value, call.args)
        return Answer(self._shown(call, answer.value))

    def _is_void(self, room: OurRoom, call: Call) -> bool:
        for name, known in ("file", self._files), ("item", self._items):
            if name in call.args and (call.args[name] in known) == (
                call.op in ("link", "attach", "post")
            ):
                return True
        return call.op in MEMBERSHIP and room.descriptor["privacy"] != "acl"

    def _request(self, call: Call) -> tuple[str, Json]:
        given, name = without(call.args, "file", "item"), call.args.get("file", "")
        match call.op:
            case "admit":
                return "admit", {"agent_id": given["member"]}
            case "expel":
                return "expel", given | {"severity": "timeout"}
            case "enter" | "say":
                return "credential", {}
            case "count":
                return "status", {}
            case "peek":
                return "replay", {"limit": 1}
            case "link":
                return "attach", given | {
                    "location": given["location"] + name,
                    "digest": digest(name.encode()),
                }
            case "attach":
                data = base64.b64encode(content(given)).decode()
                return "attach", without(given, "text", "size") | {"data_b64": data}
            case "fetch":
                return "fetch", picked(self._files[name], "ref")
        if call.op in Board.VERBS:
            item = self._items.get(call.args.get("item", ""))
            return f"board.{call.op}", given | ({"item_id": item} if item else {})
        return call.op, given | picked(self._files.get(name), "digest")

    def _shown(self, call: Call, said: object) -> object:
        match call.op:
            case "enter" | "peek":
                return {}  # A credential is a secret, and a story may be stored.
            case "count":
                return {"msgs": dig(said, "record", "msgs")}
            case "replay":
                listed = list_in(dig(said, "messages"))
                told = [
                    f"{count_in(dig(it, 'seq'))}: {label_of(dig(it, 'envelope'), self._sent)}"
                    for it in listed
                ]
                return picked(said, "next_seq", "done") | {"messages": told}
            case "status":
                return {"files": self._listed(list_in(dig(said, "drive", "artifacts")))}
            case "link" | "attach":
                self._files[call.args["file"]] = picked(said, "ref", "digest")
            case "post":
                self._items[call.args["item"]] = dig(said, "item", "item_id")
            case "list":
                names = {str(id): name for name, id in self._items.items()}
                items = [it for it in list_in(dig(said, "items")) if isinstance(it, dict)]
                return {
                    "items": [
                        it | {"item_id": names.get(str(it.get("item_id")), it.get("item_id"))}
                        for it in items
                    ]
                }
        return said

    def _listed(self, files: list[object]) -> Json:
        """By our name for each. The same bytes may share a reference, so each name is used once."""
        unlisted, listed = dict(self._files), {}
        for number, file in enumerate(files):
            names = (name for name, it in unlisted.items() if it.get("ref") == dig(file, "ref"))
            unlisted.pop(name := next(names, f"unknown file {number}"), None)
            listed[name] = picked(file, *_LISTED)
        return listed

    async def _say(self, room: OurRoom, role: str, credential: Json, given: Json) -> Answer:
        if room.id not in self._links:
            self._links[room.id], _ = await room.enter("member", {"payload": credential})
        link, labels = self._links[room.id], []
        payload = {"type": "say", **picked(given, "body", "extra")}
        speaker = self.roles.sender(role, copies := given.get("copies", 1))
        for _ in range(copies):
            message = speaker.build("emit", payload, context_id=room.id)
            labels.append(f"message {len(self._sent) + 1}")
            self._sent[message["id"]] = labels[-1], message
            await link.publish(f"{room.prefix}.{given.get('channel', 'main')}", encode(message))
            await asyncio.sleep(0)  # Or a long record would hold up the other checks' answers.
        await link.barrier()
        return Answer(labels)


def _entry_label(entry: object, sent: tuple[str, Json] | None) -> object:
    """A dossier's entry has no id, so it is held to what was said in that place."""
    seen = picked(entry, "from", "ts", "body")
    return (
        sent[0]
        if sent and seen == picked(sent[1] | sent[1]["payload"], "from", "ts", "body")
        else seen
    )
