"""The calls of the two models of tasks, on the wire."""

import hashlib
import time
import uuid
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Driver, answer_in, label_of
from meshwatch.checks.explore.roles import Roles
from meshwatch.checks.support.tasks import unfinished_task
from meshwatch.explore.model import picked
from meshwatch.explore.models.a2a_tasks import SHELF, shelf
from meshwatch.explore.models.tasks import REQUESTER, SOUND_TIMES, TOLD, TRANSITIONS
from meshwatch.explore.steps import Answer, Call
from meshwatch.model.errors import WindowClosed
from meshwatch.protocol import frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, encode, list_in, parse_object, without
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.tasks import ends_the_window
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import Silence
from meshwatch.wire.link import Delivery

_NEAR = {"in 3 hours, at -11:00": (3, -11), "3 hours ago, at +14:00": (-3, 14)}
"""Deadlines that fall on the wrong side of now if their zone is ignored."""
_LAST_SEQ = 2**53 - 1
_SHELF_SECONDS = 3 * 86400
_MOST_PAGES, _MOST_WALKS, _AT_ONCE = 12, 3, 13


class _TaskParties(Driver):
    """A task that stays open looks like live work, so each is ended after its sequence."""

    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        self.opened: set[str] = set()
        self.heard: dict[str, list[tuple[str, Any]]] = {}
        """The kind and data of each event about the tasks that have an entry here."""
        self._listens = False
        self._endings: dict[tuple[str, str], tuple[Json, Entry]] = {}

    async def reset(self) -> None:
        for (id, _), (ending, _) in self._endings.items():
            await self.roles.link.publish(subjects.task_update(id), encode(ending))
        if self._endings:
            await self.roles.link.barrier()
        for id in self.opened:
            self.seen_to_end(id)
        self.opened, self.heard = set(), {}
        if not self._listens:
            self._listens = True
            events = (subjects.event("task", "*"), subjects.event("metering", "*"))
            await self.roles.link.subscribe(*events, callback=self._arrived, tapped=False)

    def _arrived(self, delivery: Delivery) -> None:
        if any(id.encode() in delivery.data for id in self.heard):
            data = dig(parse_object(delivery.data), "payload", "data")
            kind = delivery.subject.rpartition(".")[2]
            self.heard.get(str(dig(data, "task_id")), []).append((kind, data))

    def hold_open(self, id: str, by: Client, ending: Json) -> None:
        self.opened.add(id)
        if (id, by.id) not in self._endings:
            entry = self.ctx.hold(unfinished_task, by.key, id=id, ending=ending)
            self._endings[id, by.id] = ending, entry

    def seen_to_end(self, id: str) -> None:
        for name in [it for it in self._endings if it[0] == id]:
            self._endings.pop(name)[1].settle()


class TaskDriver(_TaskParties):
    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        self._sent: dict[str, tuple[str, Json]] = {}
        self._deadlines: dict[int, str] = {}
        self._made_at: dict[str, object] = {}

    async def reset(self) -> None:
        await super().reset()
        self._sent = {}

    async def perform(self, call: Call) -> Answer:
        id = call.args["task"]
        if call.op == "get":
            return await self._get(await self.roles.caller(call.by), id)
        if call.op == "events":
            heard = self.heard.get(id, [])
            states = [picked(it, *TOLD) for kind, it in heard if kind == dig(it, "state")]
            receipts = [dig(it, "cost") for kind, it in heard if kind.startswith("task_")]
            kinds = [kind for kind, _ in heard]
            refusals = {it: kinds.count(it) for it in ("invalid_transition", "budget_rejected")}
            return Answer({"states": states, "receipts": receipts, **refusals})
        if call.op != "open" and id not in self.opened:
            return Answer()  # It would make a task, in a state that the model does not allow.
        sender, label = self.roles.sender(call.by), f"update {len(self._sent) + 1}"
        to = self.roles.key("responder" if call.by == REQUESTER else REQUESTER).public
        if call.op == "open":
            self.heard.setdefault(id, [])
            ending = sender.build("respond", {"status": "exhausted"}, to=to, task_id=id)
            self.hold_open(id, sender, ending)
        update = sender.build("respond", to=to, task_id=id, **self._members(call.args, label))
        self._sent[update["id"]] = label, update
        await sender.publish(subjects.task_update(id), update)
        return Answer(label)

    def _members(self, given: Json, label: str) -> Json:
        members = picked(given, "context_id", "budget")
        if "status" in given:
            said = picked(given, "status", "offering", "message", "output", "cost")
            members["payload"] = said | given.get("why", {})
        if made := given.get("artifacts"):
            members["artifacts"] = [it | {"id": f"{label}.{n}"} for n, it in enumerate(made)]
        if named := dig(given, "budget", "deadline"):
            deadline = named
            if named in _NEAR:
                ahead, zone = (timedelta(hours=it) for it in _NEAR[named])
                deadline = (datetime.now(timezone(zone)) + ahead).isoformat(timespec="seconds")
            self._deadlines[int(parse_instant(deadline) or 0)] = named
            members["budget"] = given["budget"] | {"deadline": deadline}
        return members

    async def _get(self, reader: Client, id: str) -> Answer:
        message = await reader.call(subjects.task_get(id), {}, to="mesh.service.task-manager")
        if ends_the_window(message):
            raise WindowClosed
        answer = answer_in(message)
        if answer.error or not isinstance(
            record := dig(answer.value, "task") or answer.value, dict
        ):
            return answer
        if record.get("id") == id and record.get("state") not in tuple(TRANSITIONS):
            self.seen_to_end(id)
        shown: Json = {
            "history": [label_of(it, self._sent) for it in list_in(record.get("history"))]
        }
        made, changed = (parse_instant(record.get(it)) for it in ("created_at", "updated_at"))
        sound = made and changed and self._made_at.setdefault(id, made) == made <= changed
        shown["times"] = SOUND_TIMES if sound else picked(record, "created_at", "updated_at")
        # Another spelling of the same second is the same deadline.
        if named := self._deadlines.get(int(parse_instant(dig(record, "budget", "deadline")) or 0)):
            shown["budget"] = record["budget"] | {"deadline": named}
        return Answer(record | shown)


class A2aTaskDriver(_TaskParties):
    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        self._contexts: dict[str, Json] = {}
        # Runs share the shelf's keys for three days, and so its records, which last seven.
        name = (
            f"shelf {time.time() // _SHELF_SECONDS} {hashlib.sha256(encode(shelf())).hexdigest()}"
        )
        self._shelver, self._browser = (ctx.session.keyring.derive(name + it) for it in "ab")
        self._shelf = {
            str(uuid.uuid5(uuid.NAMESPACE_OID, self._shelver.public + it["id"])): it
            for it in shelf()
        }
        self._shelved = False

    async def perform(self, call: Call) -> Answer:
        if call.op == "get":
            return await self._get(call)
        if call.op == "list":
            return await self._list(call)
        return await (self._shelve() if call.op == "shelve" else self._change(call))

    async def _change(self, call: Call) -> Answer:
        id, given = call.args["task"], without(call.args, "task", "seq", "to")
        sender, to = (
            self.roles.sender(call.by),
            self.roles.key(call.args.get("to", REQUESTER)).public,
        )
        if call.op == "put":
            self._contexts.setdefault(id, picked(given, "contextId"))
            ending = objects.status_update({"id": id} | self._contexts[id], objects.REJECTED)
            self.hold_open(id, sender, frames.change(sender.key, to, ending, _LAST_SEQ))
            event = {"task": {"id": id} | given}
        else:
            event = {f"{call.op}Update": {"taskId": id} | self._contexts.get(id, {}) | given}
        change = frames.change(sender.key, to, event, call.args["seq"])
        await sender.publish(subjects.task_update(id), change)
        return Answer()

    async def _get(self, call: Call) -> Answer:
        relay, id = await self.roles.caller(call.args.get("via", "responder")), call.args["task"]
        frame = frames.call(self.roles.key(call.by), relay.id, "GetTask", {"id": id})
        answer = answer_in(await relay.call(subjects.A2A_GET, {"frame": frame, "id": id}))
        task = dig(answer.value, "task")
        if dig(task, "id") == id and objects.state_of(task) in objects.FINISHED:
            self.seen_to_end(id)
        return answer

    async def _shelve(self) -> Answer:
        """Only what an earlier run has not left there. The tasks are finished from the start."""
        if not self._shelved:
            page = await self._page(self._shelver, self._browser, {"pageSize": 1})
            lacking = [id for id in self._shelf if dig(page.value, "seqs", id) is None]
            for first in range(0, len(lacking), _AT_ONCE):
                await self._put_on_shelf(lacking[first : first + _AT_ONCE])
            self._shelved = True
        return Answer()

    async def _put_on_shelf(self, ids: list[str]) -> None:
        """Waits for the last, or a long queue would make the next read look stale."""
        announced = self.heard[ids[-1]] = []
        for id in ids:
            event = {"task": self._shelf[id] | {"id": id}}
            change = frames.change(self._shelver, self._browser.public, event, 0)
            await self.roles.link.publish(subjects.task_update(id), encode(change))
        with suppress(Silence):
            async with self.ctx.tap.waiting("a task's event", self.ctx.tap.patience / 2):
                await self.roles.link.until(lambda: bool(announced))

    async def _list(self, call: Call) -> Answer:
        """Every page. A change between two pages shifts them, so then it starts again."""
        keys = self._shelver, self._browser
        if call.by != SHELF:
            keys = self.roles.key(call.args.get("via", "responder")), self.roles.key(call.by)
        for _ in range(_MOST_WALKS):
            params = without(call.args, "via")
            pages: list[Json] = []
            while len(pages) < _MOST_PAGES:
                if (answer := await self._page(*keys, params)).error:
                    return answer
                pages.append(answer.value)
                if not (token := dig(answer.value, "result", "nextPageToken")):
                    break
                params = params | {"pageToken": token}
            if all(dig(it, "seqs") == dig(pages[0], "seqs") for it in pages):
                break
        return Answer([self._named(it) for it in pages])

    async def _page(self, relay: KeyPair, caller: KeyPair, params: Json) -> Answer:
        frame = frames.call(caller, relay.public, "ListTasks", params)
        client = await self.roles.client(relay)
        return answer_in(await client.call(subjects.A2A_LIST, {"frame": frame}))

    def _named(self, page: object) -> Json:
        """With the shelf's tasks under the model's names for them."""
        tasks = [
            it | {"id": known["id"]} if (known := self._shelf.get(str(dig(it, "id")))) else it
            for it in list_in(dig(page, "result", "tasks"))
        ]
        seqs = [
            dig(page, "seqs", str(dig(it, "id"))) for it in list_in(dig(page, "result", "tasks"))
        ]
        return {"tasks": tasks, "seqs": seqs, "totalSize": dig(page, "result", "totalSize")}
