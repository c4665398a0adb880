"""The agent under test: the built-in one, or the outside one that the target names."""

from collections.abc import Sequence
from typing import Any

from meshwatch.agent.builtin import Agent, NotRegistered
from meshwatch.agent.child_driver import ChildDriver
from meshwatch.agent.client import Answer, Conversation
from meshwatch.agent.drivers import Driver, InProcess
from meshwatch.agent.outside import NOWHERE, describe
from meshwatch.agent.sdk import driver_command
from meshwatch.checks.base.holdings import Holding, holding, registration
from meshwatch.checks.context import Context
from meshwatch.checks.support.blocks import blamed_on
from meshwatch.mesh.access import Access
from meshwatch.model.errors import Unusable
from meshwatch.model.status import UnderTest
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.store.journal import Entry
from meshwatch.wire.connection import Handshake
from meshwatch.wire.errors import BadAnswer, NoResponders
from meshwatch.wire.pipes import rereadable

OVERTAKING_SECONDS = 0.25


@holding("guard", lapses_after=30 * 86400)
async def guard(access: Access, key: KeyPair, details: Json) -> None:
    """A guard outlives its agent's registration, and a mesh has room for only so many."""
    answer = await (await access.janitor(key)).call(subjects.UNGUARD, {})
    if "error" in answer:
        raise BadAnswer(f"unguarding was refused: {brief(answer['error'])}", "admission")


class AgentUnderTest:
    """Each offering answers `{"ok": <input>}`, and each run of one is reported."""

    def __init__(self, ctx: Context, key: KeyPair, driver: Driver) -> None:
        self.id = key.public
        self.outside = not isinstance(driver, InProcess)
        self.holdings: dict[str, Entry] = {}
        """Its journal entries by kind: `registration`, `guard`."""
        self._ctx = ctx
        self._key = key
        self._driver = driver

    def offers(self, command: str) -> bool:
        return command in self._driver.commands

    def require(self, *commands: str) -> None:
        if lacking := [f"`{name}`" for name in commands if not self.offers(name)]:
            raise Unusable(f"{self._driver.build} does not offer {', '.join(lacking)}", "agent")

    async def command(self, name: str, /, **members: Any) -> Json:
        self.require(name)
        return await self._driver.command(name, members)

    async def register(
        self,
        name: str,
        offerings: Sequence[str] = ("echo",),
        *,
        visibility: str = "unlisted",
        guarded: bool = False,
    ) -> bool:
        """Register, to be undone when the check ends. Gives whether it now listens on the guarded
        inbox."""
        first = not self.holdings
        for kind in (registration, guard) if guarded else (registration,):
            self._hold(kind)
        skills = [{"id": it, "name": it, "description": it} for it in offerings]
        options = {"visibility": visibility} | ({"guarded": True} if guarded else {})
        try:
            reply = await self.command("register", name=name, skills=skills, **options)
        except NotRegistered as refusal:
            self._ctx.expect_registered(name, refusal.answer)
            raise
        except NoResponders:
            if first:  # Nobody heard it, so nothing is left to undo.
                for entry in self.holdings.values():
                    entry.settle()
            raise
        return reply.get("guarded") is True

    async def deregister(self) -> None:
        await self.command("deregister")

    async def close(self) -> None:
        """Go offline and stay registered. The end of the check stops the agent in any case."""
        await self._driver.close()

    async def relaunch(self) -> "AgentUnderTest":
        """The same key after a restart, with no memory."""
        successor = await launch_agent(self._ctx, self._key)
        successor.holdings = self.holdings
        return successor

    def reports(self, event: str, **members: object) -> list[Json]:
        """The reports of one kind so far that have these members."""
        if self._driver.failure is not None:
            raise self._driver.failure  # Missing reports prove nothing if the agent has died.
        return self._matching({"ev": event, **members})

    async def report(self, what: str, event: str, **members: object) -> Json:
        """The first such report, waited for."""
        wanted = {"ev": event, **members}
        async with self._ctx.tap.waiting(what, part="agent"):
            await self._driver.until(lambda: self._matching(wanted))
        return self._matching(wanted)[0]

    def runs(self, request: Json) -> int:
        """How often a handler has run for `request` so far. An outside agent may report after
        it answers, so first call `until_handled` or `until_quiet`."""
        return len(self.reports("handled", **_origin(request)))

    async def until_handled(self, request: Json, what: str = "the agent's handler to run") -> None:
        await self.report(what, "handled", **_origin(request))

    async def until_quiet(self, sentinel: Json) -> None:
        """Return once all that reached the agent before the request `sentinel` has had its turn."""
        await self.until_handled(sentinel, "the agent to handle the sentinel")
        await self.let_stragglers_in()

    async def let_stragglers_in(self) -> None:
        """An outside agent may handle a sentinel before the message that it follows."""
        if self.outside:
            await self._ctx.grace(OVERTAKING_SECONDS, "what the sentinel may have overtaken")

    def _matching(self, wanted: dict[str, object]) -> list[Json]:
        return [it for it in self._driver.reports if all(it.get(k) == wanted[k] for k in wanted)]

    def _hold(self, kind: Holding) -> None:
        if kind.kind not in self.holdings or self.holdings[kind.kind].lock.closed:
            self.holdings[kind.kind] = self._ctx.hold(kind, self._key)


def is_outside(ctx: Context) -> bool:
    return bool(ctx.target.agent_cmd or ctx.target.sdk)


async def launch_agent(ctx: Context, key: KeyPair) -> AgentUnderTest:
    """Start the agent under test as `key`, on the check's broker. It is not yet registered."""
    ctx.tap.name_key(key.public, "agent")
    if is_outside(ctx):
        return AgentUnderTest(ctx, key, await _start_outside(ctx, key))
    driver = InProcess(Agent(await ctx.client("agent", key), ctx.node()))
    await ctx.resources.enter_async_context(driver.resources)
    ctx.answered_by(UnderTest.AGENT, driver.build)
    return AgentUnderTest(ctx, key, driver)


async def expect_echo(
    ctx: Context, talk: Conversation, request: Json, requirement: str, rule: Rule | None = None
) -> Answer:
    """Send `request`, and assert that the agent itself answers with its input. `requirement` says
    which case of `rule` this is."""
    await talk.send(request)
    return await expect_echoed(ctx, talk, request, requirement, rule)


async def expect_echoed(
    ctx: Context, talk: Conversation, request: Json, requirement: str, rule: Rule | None = None
) -> Answer:
    rule = rule or rules.AGENT_ANSWERS_REQUESTS
    with blamed_on(rule):
        answer = await talk.answer(request, f"the agent, to show that {requirement}")
    if (signer := answer.envelope["from"]) != (agent := request.get("to", signer)):
        ctx.expect_equal(rules.AGENT_SIGNS_ENVELOPES, signer, agent, what="`from`", part="agent")
    seen, wanted = answer.envelope.get("error") or answer.output, request["payload"]["input"]
    ctx.expect_equal(
        rule,
        seen,
        {"ok": wanted},
        what="the output",
        about=requirement,
        cites=[request],
        part="agent",
    )
    return answer


async def expect_not_taken(
    ctx: Context,
    talk: Conversation,
    request: Json,
    rule: Rule,
    about: str,
    agent: AgentUnderTest | None = None,
) -> bool:
    """Assert, now and at the second look, that `request` drew nothing but errors and ran no handler
    of `agent`. First wait for a sentinel that was sent behind it."""

    async def fate() -> str:
        answered = any(error_code(it.envelope) is None for it in talk.heard(request))
        return "taken" if answered or (agent and agent.runs(request)) else "not taken"

    return await ctx.stays(
        rule, fate, "not taken", what="the message", about=about, cites=[request], part="agent"
    )


async def expect_dropped(
    ctx: Context,
    talk: Conversation,
    request: Json,
    rule: Rule,
    about: str,
    agent: AgentUnderTest | None = None,
) -> None:
    """Like `expect_not_taken`, where not even an error may come."""

    async def errors() -> list[object]:
        return list(filter(None, (error_code(it.envelope) for it in talk.heard(request))))

    if await expect_not_taken(ctx, talk, request, rule, about, agent):
        silent = rules.DROPS_DRAW_NO_ANSWER
        await ctx.stays(
            silent, errors, [], what="errors sent back", about=about, cites=[request], part="agent"
        )


def mesh_variables(ctx: Context) -> dict[str, str]:
    """What any outside program is told of the mesh, short of a credential."""
    target = ctx.target
    made = next((it.handshake for it in ctx.links if it.server.url == ctx.url), Handshake())
    variables = {
        "MESH_URL": ctx.url,
        "MESHWATCH_TLS": made.tls and ("first" if made.tls_first else "after-greeting"),
        "MESHWATCH_TLS_NAME": made.certificate_name,
        "PAN_REGISTRAR": target.registrar,
        "MESHWATCH_DIALECT": ctx.dialect.name,
        "MESHWATCH_PATIENCE": target.patience,
        "MESHWATCH_CA_FILE": target.ca_file and rereadable(target.ca_file),
        "MESHWATCH_CERT_FILE": target.cert_file and rereadable(target.cert_file),
        "MESHWATCH_KEY_FILE": target.key_file and rereadable(target.key_file),
        "NODE_EXTRA_CA_CERTS": target.ca_file and rereadable(target.ca_file),
    }
    return {name: str(value) for name, value in variables.items() if value}


async def _start_outside(ctx: Context, key: KeyPair) -> Driver:
    if not ctx.links:  # Picks the broker, and keeps a dead one from being blamed on the agent.
        await ctx.connect("control")
    credential, target = ctx.session.credential(), ctx.target
    variables = {
        "MESH_CREDS_JWT": credential.jwt,
        "MESH_CREDS_SEED": credential.key.reveal_seed(),
        "MESH_AGENT_SEED": key.reveal_seed(),
        "MESH_NODE_SEED": ctx.node().reveal_seed(),
        "MESH_API": target.api or NOWHERE,
    }
    if target.agent_cmd or target.sdk is None:
        command = target.agent_cmd or ()
        driver = ChildDriver(command, describe(command), ctx.tap)
    else:
        driver = ChildDriver(driver_command(target.sdk), target.sdk.name, ctx.tap)
    await ctx.resources.enter_async_context(driver.resources)
    try:
        await driver.start(mesh_variables(ctx) | variables, key.public)
    finally:
        ctx.answered_by(UnderTest.AGENT, driver.build)
    # If the agent died or flooded us, say so in a remark, since that explains a timeout.
    ctx.resources.callback(lambda: ctx.remark(str(driver.failure)) if driver.failure else None)
    return driver


def _origin(request: Json) -> Json:
    return {"envelope_id": request["id"], "from": request["from"]}
