"""The faulty agent's defects in what it takes, and in the form of its answers."""

from collections.abc import Callable
from typing import Any

from meshwatch.agent.builtin import PROBE, Agent
from meshwatch.agent.call import Call, Handler
from meshwatch.lab.impostors.defects import Defects
from meshwatch.protocol import envelope, inbound, subjects, tracing
from meshwatch.protocol.inbound import Refusal
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule

DEFECTS = Defects("agent")
defect = DEFECTS.declare


def _misreading(name: str, description: str, rule: Rule, read: Callable[[Json], Json]) -> None:
    """An agent that verifies an envelope, and then sees `read`'s version of it."""

    class Misreading(Agent):
        __doc__ = description

        def open(self, data: bytes) -> Json | None:
            message = parse_object(data)
            if not (message and envelope.verifies(message)):
                return None
            seen = read(message)
            return seen if "trace" in seen and seen["v"].startswith("0.") else None

    defect(name, *rule.checks, rules=[rule])(Misreading)


def _misjudging(
    name: str, description: str, rule: Rule, judge: Callable[[Call, Refusal | None], Refusal | None]
) -> None:
    """An agent whose verdict on a request is `judge`'s revision of the right one."""

    class Misjudging(Agent):
        __doc__ = description

        def refusal(self, call: Call) -> Refusal | None:
            return judge(call, super().refusal(call))

    defect(name, *rule.checks, rules=[rule])(Misjudging)


def _miswriting(name: str, description: str, rule: Rule, **members: object) -> None:
    """An agent that puts these members in each answer."""

    class Miswriting(Agent):
        __doc__ = description

        async def respond(self, call: Call, **right: Any) -> None:
            await super().respond(call, **right | members)

    defect(name, *rule.checks, rules=[rule])(Miswriting)


_misreading(
    "takes-untraced",
    "The agent takes an envelope with no `trace`.",
    rules.AGENT_REFUSES_MALFORMED,
    lambda it: {"trace": {}} | it,
)
_misreading(
    "takes-any-version",
    "The agent does not read `v`.",
    rules.AGENT_REFUSES_OTHER_MAJORS,
    lambda it: it | {"v": "0.3.0"},
)
_misreading(
    "runs-events",
    "The agent takes whatever reaches its inbox for a request.",
    rules.AGENT_RUNS_ONLY_REQUESTS,
    lambda it: it | {"type": "request"},
)
_misreading(
    "needs-known-extensions",
    "The agent cannot serve a request that names an extension.",
    rules.AGENT_IGNORES_THE_UNKNOWN,
    lambda it: it | {"payload": {}} if dig(it, "meta", "extensions") else it,
)
_misreading(
    "folds-addresses",
    "The agent reads `to` in any letter case.",
    rules.AGENT_DROPS_MISADDRESSED,
    lambda it: it | {"to": it["to"].upper()} if "to" in it else it,
)

_misjudging(
    "takes-stale",
    "The agent takes a live request of any age.",
    rules.AGENT_DROPS_STALE,
    lambda _, right: None if right is Refusal.STALE else right,
)
_misjudging(
    "needs-utc",
    "The agent refuses a time with an offset.",
    rules.AGENT_TAKES_FRESH,
    lambda call, right: right or (None if call.envelope["ts"].endswith("Z") else Refusal.OVERSIZE),
)
_misjudging(
    "needs-an-address",
    "The agent refuses a request with no `to`.",
    rules.AGENT_TAKES_UNADDRESSED,
    lambda call, right: right if "to" in call.envelope else Refusal.OVERSIZE,
)
_misjudging(
    "has-no-cap",
    "The agent takes a text of any length.",
    rules.AGENT_REFUSES_OVERSIZE,
    lambda _, right: None if right is Refusal.OVERSIZE else right,
)
_misjudging(
    "counts-bytes",
    "The agent measures a text in bytes.",
    rules.AGENT_TAKES_TEXT_AT_THE_CAP,
    lambda call, right: (
        Refusal.OVERSIZE
        if len(inbound.sender_text(call.input)[0].encode()) > inbound.DEFAULT_MAX_CHARS
        else right
    ),
)
_misjudging(
    "trusts-streams",
    "A request for a stream skips the agent's protections.",
    rules.EVERY_PATH_IS_PROTECTED,
    lambda call, right: None if call.asks_for("stream") else right,
)
_misjudging(
    "trusts-mail",
    "Mail skips the agent's protections.",
    rules.MAIL_IS_PROTECTED,
    lambda call, right: None if call.drained else right,
)
_misjudging(
    "refuses-old-mail",
    "The agent holds mail to a live request's age.",
    rules.AGENT_TAKES_OLD_MAIL,
    lambda call, right: (
        right or (None if inbound.is_fresh(call.envelope["ts"]) else Refusal.OVERSIZE)
    ),
)

_miswriting(
    "opens-needless-tasks",
    "The agent's quick answers have a task id.",
    rules.QUICK_ANSWERS_ARE_BARE,
    task_id=envelope.new_id(),
)
_miswriting(
    "drops-the-trace",
    "The agent answers in a trace of its own.",
    rules.AGENT_KEEPS_THE_TRACE,
    trace=tracing.new_trace(),
)
_miswriting(
    "answers-undated",
    "The agent's answers have no readable time.",
    rules.AGENT_ENVELOPES_ARE_WHOLE,
    ts="now",
)


@defect("never-accepts", "r06d", rules=[rules.ACCEPT_COMES_FIRST])
class NeverAccepts(Agent):
    """The agent sends no accept signal."""

    async def accept(self, call: Call) -> None:
        return


@defect("offers-anything", "r06d", rules=[rules.UNKNOWN_OFFERINGS_ARE_REFUSED])
class OffersAnything(Agent):
    """The agent gives a request for an unknown offering to its first handler."""

    def handler(self, call: Call) -> Handler:
        return next(iter(self.offerings.values()))


@defect("answers-probe-at-inbox", "r06d", rules=[rules.PROBE_IS_ANSWERED_ON_THE_REPLY_SUBJECT])
class AnswersProbeAtInbox(Agent):
    """The agent answers the registry's probe as it does any request."""

    def destination(self, call: Call) -> str | None:
        return subjects.inbox(call.sender) if call.offering == PROBE else super().destination(call)


@defect("answers-guard-at-inbox", "c07", rules=[rules.GUARDED_ANSWERS_USE_THE_REPLY_SUBJECT])
class AnswersGuardAtInbox(Agent):
    """The agent answers past its guard, which then holds up the next request."""

    def destination(self, call: Call) -> str | None:
        return subjects.inbox(call.sender) if call.guarded else super().destination(call)


@defect("describes-nothing", "r06d", rules=[rules.UNLISTED_AGENTS_DESCRIBE_THEMSELVES])
class DescribesNothing(Agent):
    """The agent declines to describe itself, as only a private one may."""

    def describe(self) -> Json:
        return {"described": False}


@defect("accepts-oversize", "r22b", rules=[rules.OVERSIZE_REFUSAL_IS_FINAL])
class AcceptsOversize(Agent):
    """The agent accepts an oversize request before it refuses it."""

    async def fail(self, call: Call, error: Json) -> None:
        await self.accept(call)
        await super().fail(call, error)
