"""A task whose two parties a check plays itself, and the proofs that an update was ignored."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.base.holdings import holding
from meshwatch.checks.context import Context
from meshwatch.checks.support.task_events import (
    INVALID,
    RECENT,
    TaskEvents,
    expect_if_told,
    expect_like,
)
from meshwatch.mesh.access import Access
from meshwatch.model.errors import WindowClosed
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, list_in, without
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.tasks import NEXT_STATES, ends_the_window
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import Silence

PLAIN_NEEDS = (*needs.MESH, needs.part("tasks"), needs.TASK_FRAMES)
RULE_NEEDS = (*PLAIN_NEEDS, needs.CURRENT_WIRE)
"""For checks of behaviour that is known only from the source of a wire 0.3 server."""
COST: Json = {"amount_micro": 400, "currency": "USD"}
LOOKS = 5
_SHARED_LOOK_SECONDS = 0.1


@holding("task", lapses_after=7 * 86400)
async def unfinished_task(access: Access, key: KeyPair, details: Json) -> None:
    """A task that stays open looks like live work. Its ending was signed beforehand."""
    janitor = await access.janitor(key)
    await janitor.publish(subjects.task_update(details["id"]), details["ending"])
    await janitor.link.barrier()


async def task_events(ctx: Context, label: str = "parties", *meters: str) -> TaskEvents:
    return await TaskEvents(ctx, await ctx.client(label, KeyPair.generate())).listen(*meters)


class PlayedTask(ABC):
    """A task whose requester and responder the check plays, with new keys unless it gives some."""

    def __init__(
        self, events: TaskEvents, requester: Client | None = None, responder: Client | None = None
    ) -> None:
        self.ctx = events.ctx
        self.events = events
        self.id = self.ctx.unique()
        self.requester = requester or self.stranger("requester")
        self.responder = responder or self.stranger("responder")
        self.answer: Json = {}
        """The task manager's answer to our last read."""
        self._read_at = 0.0
        self._open: Entry | None = None
        self._sent: list[Json] = []
        events.follow(self.id)

    @property
    def record(self) -> Json:
        """As last read, and empty if that was refused."""
        return self.record_in(self.answer)

    def record_in(self, answer: Json) -> Json:
        payload = answer.get("payload")
        return payload if isinstance(payload, dict) else {}

    @abstractmethod
    async def fetch(self) -> Json:
        """The task manager's answer to a rightful read."""

    @abstractmethod
    def took(self, update: Json) -> bool:
        """Whether the last read, or an event, shows that `update` had an effect."""

    @abstractmethod
    def ending(self) -> Json:
        """An update that ends it, whichever open state it is in. Never a cancel of a task that has
        a context: the real server then reads every record it has, while all other updates wait."""

    def stranger(self, role: str = "stranger") -> Client:
        return Client(self.events.client.link, KeyPair.generate(), self.events.client.dialect, role)

    async def send(self, *updates: Json) -> None:
        self._sent += updates
        for update in updates:
            await self.responder.publish(subjects.task_update(self.id), update)

    async def read(self) -> Json:
        try:
            self.answer = await self.fetch()
        except Silence as silence:
            silence.rule = rules.TASK_MANAGER_ANSWERS
            raise
        self._read_at = time.monotonic()
        return self.record

    async def until(
        self, what: str, good: Callable[[], object], announced: Callable[[], bool] = lambda: True
    ) -> Json:
        """Read until the record is `good`. Each read first waits a while for `announced`."""

        async def look() -> Json:
            await self.events.briefly(announced)
            await self.read()
            return self.answer

        def shown(answer: Json) -> object:
            return answer.get("error") or without(self.record, "history", "artifacts")

        await self.ctx.eventually(what, look, lambda _: bool(good()), looks=LOOKS, shown=shown)
        self.events.absent |= not announced()
        return self.record

    async def ignores(self, rule: Rule, updates: dict[str, Json]) -> bool:
        """Assert that these updates changed nothing. First send a sentinel and read the task."""
        looked = False

        async def look() -> list[str]:
            nonlocal looked
            # Several proofs come due together, and one read serves them all.
            if looked and time.monotonic() - self._read_at > _SHARED_LOOK_SECONDS:
                await self.read()
            looked = True
            return [name for name, update in updates.items() if self.took(update)]

        return await self.ctx.stays(
            rule, look, [], what="changes that took effect", cites=[*updates.values()], part="tasks"
        )

    async def expect_receipt(self, rule: Rule, state: str, **members: Any) -> Json:
        """For a task that ended in `state`, its responder having reported COST."""
        try:
            [receipt, *more] = await self.events.awaited(rule, self.id, f"task_{state}")
        except Silence:
            self.ctx.omitted(rule, "a task's receipt")
            return {}
        lasted: Any = receipt.get("duration_ms")
        began, ended = (parse_instant(receipt.get(f"{it}_at")) or 0 for it in ("started", state))
        plausible = type(lasted) in (int, float) and abs(lasted / 1000 - (ended - began)) <= 1
        wanted: Json = {"status": state, "cost": COST, "started_at": RECENT, f"{state}_at": RECENT}
        wanted |= self.parties | {"duration_ms": lasted if plausible else "a duration"} | members
        seen = receipt | {"receipts": 1 + len(more)}
        expect_like(self.ctx, rule, seen, f"a {state} task", receipts=1, **wanted)
        expect_if_told(self.ctx, rule, self.record, "the record", reported_spend=COST)
        return receipt

    @property
    def parties(self) -> Json:
        return {"requester": self.requester.id, "responder": self.responder.id}

    def hold_open(self) -> None:
        """Call before creating the task, so that clean-up ends it. `seen_to_end` undoes that."""
        if self._open is None:
            self._open = self.ctx.hold(
                unfinished_task, self.responder.key, id=self.id, ending=self.ending()
            )

    def seen_to_end(self) -> None:
        if self._open and not self._open.lock.closed:
            self._open.settle()


class PlainTask(PlayedTask):
    """On wire 0.2 or 0.3."""

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self._refusals = 0
        self.moves: list[Json] = []
        """The updates that it was rightly sent."""

    def record_in(self, answer: Json) -> Json:
        """The record may be the payload itself or its `task` member, as upstream allows."""
        wrapped = dig(answer, "payload", "task")
        return wrapped if isinstance(wrapped, dict) else super().record_in(answer)

    @property
    def state(self) -> Any:
        """The state at the last read, or the error's code if that read was refused."""
        return self.record.get("state") or error_code(self.answer)

    @property
    def history(self) -> list[Any]:
        return list_in(self.record.get("history"))

    @property
    def walked(self) -> list[str]:
        return [status_of(it) for it in self.moves]

    def update(
        self,
        status: str | None,
        stated: Json | None = None,
        by: Client | None = None,
        **members: Any,
    ) -> Json:
        """`stated` goes beside the status. With neither, there is no payload."""
        sender = by or self.responder
        other = self.responder if sender is self.requester else self.requester
        payload = {"status": status, **(stated or {})} if status else None
        return sender.build("respond", payload, **{"to": other.id, "task_id": self.id} | members)

    def ending(self) -> Json:
        if any("context_id" in it for it in self.moves):
            return self.update("exhausted")  # The only other end that every open state has.
        return self.update("canceled", {"reason": "user_requested"})

    async def read_as(self, reader: Client) -> Json:
        answer = await reader.call(subjects.task_get(self.id), {}, to="mesh.service.task-manager")
        if ends_the_window(answer):
            raise WindowClosed
        return answer

    async def fetch(self) -> Json:
        answer = await self.read_as(self.requester)
        for kept in list_in(dig(answer, "payload", "history")):
            if (
                sent := [it for it in self._sent if it["id"] == dig(kept, "id")]
            ) and kept not in sent:
                self._sent.clear()  # So that it is reported only once.
                with self.ctx.apart():
                    self.ctx.expect_equal(rules.TASK_HISTORY_KEPT, kept, sent[0], part="tasks")
        return answer

    async def announcement(self, state: str) -> Json:
        """The event of the state that the last read shows, once it is seen to name this task."""
        rule = rules.TASK_STATES_ANNOUNCED
        [event, *_] = await self.events.awaited(rule, self.id, state)
        named = {"state": state, "offering": self.record.get("offering")}
        expect_like(self.ctx, rule, event, state, **self.parties | named)
        return event

    async def walk(self, *statuses: str) -> None:
        for status in statuses:
            await self.move(self.update(status))

    async def move(self, update: Json, rule: Rule | None = None) -> None:
        """Send a rightful update, and return once it has been recorded. `rule` demands that."""
        await self.begin(update)
        if not await self.events.briefly(self._is_announced):
            await self.reached(rule)
        elif self._is_refused():
            wanted, rule = status_of(update), rule or rules.TASK_RECORD_FOLLOWS
            self.events.take(self.id, INVALID)
            self.ctx.expect_equal(
                rule, "refused as invalid", wanted, what="the update", cites=[update], part="tasks"
            )
        elif status_of(update) not in NEXT_STATES:
            self.seen_to_end()

    async def begin(self, update: Json) -> None:
        """`move`, without the wait."""
        self.moves.append(update)
        self.hold_open()
        self._refusals = self._refusals_of(update)
        await self.send(update)

    async def reached(self, rule: Rule | None = None) -> Json:
        """Read until the record is no older than the last move, and assert its state."""
        wanted, rule = self.walked[-1], rule or rules.TASK_RECORD_FOLLOWS
        with self.ctx.under(rule, wanted):
            await self.caught_up()
            if self.state != wanted:
                self.ctx.expect_equal(
                    rule, self.state, wanted, what="`state`", cites=self.moves[-1:], part="tasks"
                )
        return self.record

    async def caught_up(self) -> Json:
        """Read until the record is no older than the last move, or that move was refused."""
        *earlier, wanted = self.walked

        def is_current() -> bool:
            behind = self.state != wanted and self.state in (*earlier, "TASK_NOT_FOUND")
            return not behind or self._in_history(self.moves[-1]) or self._is_refused()

        await self.until(f"the task's record to reach {wanted}", is_current, self._is_announced)
        if self.record and self.state not in tuple(NEXT_STATES):
            self.seen_to_end()
        return self.record

    def took(self, update: Json) -> bool:
        if self._in_history(update) or (not self.moves and self.record):
            return True
        if "budget" in update:
            return bool(self.record.get("budget") == update["budget"])
        status = status_of(update)
        due = self.walked.count(status)
        entered = self.events.count(self.id, status) > due or (self.state == status and not due)
        # If the history has a further entry with this status, another update caused the change.
        return entered and list(map(status_of, self.history)).count(status) <= due

    def _in_history(self, update: Json) -> bool:
        return update["id"] in (dig(it, "id") for it in self.history)

    def _is_announced(self) -> bool:
        wanted = self.walked[-1]
        return self.events.count(self.id, wanted) >= self.walked.count(wanted) or self._is_refused()

    def _is_refused(self) -> bool:
        return self._refusals_of(self.moves[-1]) > self._refusals

    def _refusals_of(self, update: Json) -> int:
        """Late reports of earlier attempts name another state that the task was in."""
        named = (status_of(update), update["from"], dig(update, "meta") is not None)
        stood = self.walked[-2:-1]
        return sum(
            (it.get("to_state"), it.get("agent"), "reason" in it) == named
            and (it.get("from_state") in stood or it.get("from_state") not in self.walked)
            for it in self.events.peek(self.id, INVALID)
        )


def status_of(update: Json) -> str:
    return str(dig(update, "payload", "status"))


def altered(update: Json, payload: Json) -> Json:
    """With another payload, and the signature that it had."""
    return update | {"payload": payload}
