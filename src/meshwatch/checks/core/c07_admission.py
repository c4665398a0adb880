"""An agent that asks for a guard gets one. An unregistered sender's request then never reaches it,
live or through its mailbox, and that sender gets an ordinary `queued` acknowledgement. A registered
sender's request is handled, and the agent's own answer comes back. All that still holds for the
registered sender after the agent registers again.

Upstream skips when the service is dead, takes a timeout for an acknowledgement, ignores the
registered sender's answers and never unguards. A mesh without admission must be declared to lack
it. The service drops a sender's messages past 12 an hour, and remembers for five minutes that a
key was unregistered. So the anonymous key is always new, and when a key from the pool is dropped,
a new registered key tries too: if that one gets through, the run counts as throttled.
"""

from meshwatch.agent.client import Answer, Client, Conversation
from meshwatch.checks import needs
from meshwatch.checks.agents import AgentUnderTest, launch_agent
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.model.errors import Missing
from meshwatch.model.result import UnderTest
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Silence, Throttled
from meshwatch.wire.link import Subscription

_KEYS = 2
_STATUS_CACHE_SECONDS = 300


@check(
    "c07",
    "Admission drops anonymous senders",
    sections=["EXT-6"],
    under_test=UnderTest.SERVICE,
    part="admission",
    needs=[*needs.MESH, needs.part("admission")],
    footprint=Footprint.METERED,
    every=660,
    costs={Quota.SERVICE: 17, Quota.ADMISSION: 2},
    keys=_KEYS,
    deadline=120,
    leaves="one presence entry, reused by every run",
)
async def admission(ctx: Context) -> str:
    known, key = await ctx.client("senders"), ctx.identity()
    door = Door(ctx, await launch_agent(ctx, key), Client(known.link, key, ctx.dialect))
    await ctx.register(known, "c07-known-sender")
    await door.expect_guarded("the agent is guarded")
    await door.watch()
    talk = await known.converse()

    stranger = door.new_sender()
    anonymous = door.request(stranger, "anonymous")
    acknowledgements = await send_as_stranger(ctx, stranger, anonymous)
    await door.expect_admitted(talk, "known", "a registered sender gets the agent's answer")
    door.expect_kept_out(anonymous, "the anonymous request before it never reached the agent")
    delivery = await acknowledgements.next("the anonymous sender's acknowledgement")
    said = stranger.verified(delivery, "the acknowledgement", "admission")
    ctx.expect(
        "the anonymous sender cannot tell that it was dropped",
        is_queued(said) and said.get("in_reply_to") == anonymous["id"],
        expected="its request acknowledged as queued",
        seen="queued" if is_queued(said) else said.get("error") or said.get("payload"),
    )

    await door.expect_guarded("it is still guarded after registering again")
    await door.expect_admitted(talk, "known again", "the registered sender is still answered")
    await door.agent.let_stragglers_in()
    door.expect_kept_out(anonymous, "the anonymous request was dropped, not delayed")
    return "an anonymous sender was dropped and acknowledged; a registered one was answered twice"


class Door:
    """The guarded agent, and what the service relays to it."""

    def __init__(self, ctx: Context, agent: AgentUnderTest, as_agent: Client) -> None:
        self.agent = agent
        self._ctx = ctx
        self._as_agent = as_agent
        self._link = as_agent.link
        self._relayed: list[Json | None] = []

    def new_sender(self) -> Client:
        return Client(self._link, KeyPair.generate(), self._ctx.dialect)

    def request(self, sender: Client, who: str) -> Json:
        return sender.build_request(self.agent.id, "echo", {"who": who})

    async def watch(self) -> None:
        await self._link.subscribe(
            subjects.guarded_inbox(self.agent.id),
            callback=lambda delivery: self._relayed.append(parse_object(delivery.data)),
        )

    async def expect_guarded(self, requirement: str) -> None:
        seen, part = "guarded", "admission"
        if not await self.agent.register("c07-guarded", guarded=True):
            # Asking in the agent's stead tells whose fault it is.
            answer = await self._as_agent.call(subjects.GUARD, {})
            seen = f"a refusal: {answer.get('error') or answer.get('payload')}"
            if dig(answer, "payload", "output", "guarded") is True:
                seen, part = "an agent on its public inbox, though a guard is to be had", "agent"
        self._ctx.expect_equal(requirement, seen, "guarded", part=part)
        await self._expect_mailbox_filtered()

    async def expect_admitted(self, talk: Conversation, who: str, requirement: str) -> None:
        request = self.request(talk.client, who)
        answer = await self._ask(talk, request)
        seen = answer.envelope.get("error") or answer.output
        own = answer.envelope["from"] == self.agent.id
        if not own and is_queued(answer.envelope) and request not in self._relayed:
            seen = "the acknowledgement of a dropped request"
            if self._ctx.session.pool(_KEYS):
                await self._rule_out_throttling()
        elif not own:
            seen = "an answer that the agent did not sign"
        part = "agent" if own else "admission"
        self._ctx.expect_equal(requirement, seen, {"ok": {"who": who}}, part=part)
        await self.agent.until_handled(request)

    def expect_kept_out(self, request: Json, requirement: str) -> None:
        relayed, handled = request in self._relayed, self.agent.runs(request)
        self._ctx.expect(
            requirement,
            not relayed and not handled,
            expected="dropped",
            seen="relayed" if relayed else "handled, though not relayed" if handled else "dropped",
            forbidden=True,
            part="admission" if relayed else "agent",
        )

    async def _expect_mailbox_filtered(self) -> None:
        stream = subjects.mailbox_stream(self.agent.id)
        info = await jetstream.call(self._link, f"STREAM.INFO.{stream}")
        if not isinstance(captured := dig(info, "config", "subjects"), list):
            self._ctx.remark("the agent shows no mailbox, so what one captures is untested")
            return
        self._ctx.expect(
            "its mailbox does not capture the unfiltered inbox",
            not any(subjects.covers(str(it), subjects.inbox(self.agent.id)) for it in captured),
            expected="only what admission relays",
            seen=captured,
        )

    async def _ask(self, talk: Conversation, request: Json) -> Answer:
        try:
            return await talk.ask(request, "an answer through the guard")
        except Silence as silence:
            ignored = request in self._relayed and not self.agent.runs(request)
            raise Silence(str(silence), "agent" if ignored else "admission") from None

    async def _rule_out_throttling(self) -> None:
        """A key that the service has never seen is neither over its limit nor remembered."""
        newcomer = self.new_sender()
        try:
            await self._ctx.register(newcomer, "c07-new-sender")
        except Missing:
            raise Throttled("a key of the pool was dropped, and no new key may register") from None
        talk, request = await newcomer.converse(at_inbox=False), self.request(newcomer, "new")
        await talk.send(request)
        async with self._ctx.tap.waiting("a new sender to be relayed or acknowledged"):
            await self._link.until(lambda: request in self._relayed or bool(talk.heard(request)))
        if request in self._relayed:
            raise Throttled(
                "admission dropped a key of the pool and relayed a new one", _STATUS_CACHE_SECONDS
            )


async def send_as_stranger(ctx: Context, stranger: Client, request: Json) -> Subscription:
    """Listen where the sender's SDK would. A narrow credential leaves only the reply subject."""
    reply, inbox = stranger.link.new_inbox(), subjects.inbox(stranger.id)
    at_inbox = ctx.dialect.answers_at_inbox and ctx.session.credential().permits("subscribe", inbox)
    answers = await stranger.link.subscribe(inbox if at_inbox else reply)
    await stranger.publish(subjects.inbox(request["to"]), request, reply)
    return answers


def is_queued(answer: Json) -> bool:
    return "error" not in answer and dig(answer, "payload", "output", "queued") is True
