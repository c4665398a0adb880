"""Faults of the agents' mailboxes."""

import asyncio
from itertools import count

from meshwatch.lab.faults import RACE_SECONDS, fault, fault_for, state
from meshwatch.lab.services.mailboxes import Mailboxes
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.services.streams import HOUR_NANOSECONDS
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

# The first to be declared edits last, so this one prevails over those below.
fault_for(
    rules.REGISTERING_CREATES_A_MAILBOX,
    "mailbox-missing",
    "Agents register without getting a mailbox.",
).amends(Mailboxes._config, lambda *_: None)
fault_for(
    rules.MAILBOX_NEVER_ANSWERS, "mailbox-acks", "A mailbox answers each request that it captures."
).amends(Mailboxes._config, lambda it, _: it | {"no_ack": False})
fault_for(
    rules.MAILBOX_IS_BOUNDED, "mailbox-unbounded", "A mailbox has no limit on size or age."
).amends(Mailboxes._config, lambda it, _: without(it, "max_age", "max_bytes"))
fault_for(
    rules.FULL_MAILBOX_DROPS_OLDEST, "mailbox-discards-new", "A full mailbox turns new mail away."
).amends(Mailboxes._config, lambda it, _: it | {"discard": "new"})
fault_for(
    rules.MAILBOX_HOLDS_MAIL,
    "mailbox-deaf",
    "A mailbox is bound to a subject that nobody sends to.",
).amends(Mailboxes._config, lambda it, _: it | {"subjects": [f"{it['subjects'][0]}.mail"]})


@fault_for(rules.DEREGISTERING_REMOVES_THE_MAILBOX, "mailbox-kept")
class Kept(Mailboxes):
    """A mailbox stays after its agent has deregistered."""

    async def _settle(self, agent: str) -> None:
        if agent in self._owners:
            await super()._settle(agent)


@fault_for(rules.MAIL_OUTLASTS_REGISTERING_AGAIN, "mailbox-emptied")
class Emptied(Mailboxes):
    """Registering again empties the agent's mailbox."""

    async def open(self, agent: str) -> None:
        await self._purge(agent)
        await super().open(agent)


@fault(
    "deploy-tightens-new-mailboxes",
    "Mailboxes that are made from now on keep mail for an hour. Those that exist are as they were.",
)
class TightensNew(Mailboxes):
    tightened = state(set[str])

    async def open(self, agent: str) -> None:
        if agent not in self._owners:
            self.tightened.add(agent)
        await super().open(agent)

    def _config(self, agent: str) -> Json:
        shorter = {"max_age": HOUR_NANOSECONDS} if agent in self.tightened else {}
        return super()._config(agent) | shorter


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


for _name, _description, _limit in (
    ("drop-large-mail", "A mailbox takes no message over 256 KiB.", {"max_msg_size": 2**18}),
    ("keep-few-messages", "A mailbox keeps only 250 messages.", {"max_msgs_per_subject": 250}),
):
    fault_for(rules.MAILBOX_HOLDS_MAIL, f"mailboxes-{_name}", _description, "x05").amends(
        Mailboxes._config, lambda it, _, limit=_limit: it | limit
    )


class _Empties(Registry):
    """Registering again makes the mailbox anew, if `_empties` says so."""

    def _empties(self, old: Json, new: Json) -> bool:
        return False

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        if (old := self.manifests.get(request["from"])) and self._empties(old, request["payload"]):
            await self.lab.part(Mailboxes).remove(request["from"])
        return await super()._register(request, delivery)


@fault_for(rules.MAIL_OUTLASTS_REGISTERING_AGAIN, "mailboxes-emptied-by-a-move", "", "x05")
class EmptiesOnAMove(_Empties):
    """An agent that moves to another node gets a new, empty mailbox."""

    def _empties(self, old: Json, new: Json) -> bool:
        return super()._empties(old, new) or dig(old, "node", "id") != dig(new, "node", "id")


@fault_for(rules.MAIL_OUTLASTS_REGISTERING_AGAIN, "mailboxes-emptied-by-a-race", "", "x05")
class EmptiesInARace(_Empties):
    """Two registrations at once by one agent leave it a new, empty mailbox."""

    _under_way = state(list[str])

    def _empties(self, old: Json, new: Json) -> bool:
        return super()._empties(old, new) or self._under_way.count(old["id"]) > 1

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        self._under_way.append(request["from"])
        try:
            await asyncio.sleep(RACE_SECONDS)
            return await super()._register(request, delivery)
        finally:
            self._under_way.remove(request["from"])


@fault_for(rules.MAIL_OUTLASTS_REGISTERING_AGAIN, "mailboxes-sometimes-emptied", "", "x05")
class SometimesEmpties(_Empties):
    """One renewal of a registration in twenty, from the first, empties the mailbox."""

    _renewals = state(lambda: count(0))

    def _empties(self, old: Json, new: Json) -> bool:
        return super()._empties(old, new) or next(self._renewals) % 20 == 0
