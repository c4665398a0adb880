"""The assertions of one run, each with its rule and the messages that it is about."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from meshwatch.checks.base.replies import Answered, reply_in, says_not_now
from meshwatch.checks.base.roles import with_roles
from meshwatch.checks.base.wording import field_holding, problem
from meshwatch.model.result import Message, Step
from meshwatch.model.status import OF_THE_MESH, Cause
from meshwatch.model.text import brief, printable
from meshwatch.protocol.jsontext import Json, same_json
from meshwatch.spec.rule import Rule
from meshwatch.wire.errors import BadAnswer, WireError
from meshwatch.wire.tap import Tap

_BY_ROLE = (None, *OF_THE_MESH)
_MOST_CODES_TOLD = 3
_EMPTY = {"[]": "none", "{}": "none", "null": "nothing"}
_LONGEST_READ = 4000


class Violation(Exception):
    """A step did not hold."""

    def __init__(self, step: Step, *, forbidden: bool = False, part: str | None = None) -> None:
        super().__init__(step.account)
        self.step = step
        self.forbidden = forbidden
        self.part = part


class Steps:
    def __init__(self, tap: Tap) -> None:
        self.tap = tap
        self.steps: list[Step] = []
        self.violations: list[Violation] = []
        """The failed assertions, whether or not they ended the check."""
        self.omissions: list[str] = []
        """What the specification only recommends, and the mesh does not do."""
        self.peer: str | None = None
        """Set while the steps are about delivery to another broker: that broker's name."""
        self._cited = 0
        self._latest: list[Message] = []

    def expect(
        self,
        requirement: Rule | str,
        holds: bool,
        *,
        expected: object,
        seen: object,
        what: str = "",
        said: str = "",
        about: str = "",
        cites: Sequence[Json] = (),
        forbidden: bool = False,
        part: str | None = None,
    ) -> None:
        """Record a step. Unless it holds, end the check, or the `apart` block that it is in.

        what:      the field or thing that `seen` is, such as "`owner`" or "the signer"
        said:      what is wrong, where the two values do not tell it
        about:     which case of the rule this is
        cites:     envelopes that it is about, beside all that passed since the last step
        forbidden: for a requirement in plain words; a rule says so itself
        """
        rule = requirement if isinstance(requirement, Rule) else None
        cause = None if holds else self._cause(rule.forbidden if rule else forbidden)
        if violation := self._assert(
            requirement, cause, expected, seen, about, cites, part, what=what, said=said
        ):
            raise violation

    def expect_equal(
        self,
        requirement: Rule | str,
        seen: object,
        expected: object,
        *,
        what: str = "",
        about: str = "",
        cites: Sequence[Json] = (),
        part: str | None = None,
    ) -> None:
        holds = same_json(seen, expected)
        self.expect(
            requirement,
            holds,
            expected=expected,
            seen=seen,
            what=what,
            about=about,
            cites=cites,
            part=part,
        )

    def refused(
        self,
        rule: Rule,
        answer: Answered,
        *,
        codes: Collection[object],
        control: Answered,
        reason: str | None = None,
        success: str = "",
        about: str = "",
        cites: Sequence[Json] = (),
        part: str | None = None,
    ) -> bool:
        """Assert that `answer` is one of the refusals in `codes`, while `control`, the answer to
        a like attempt that is allowed, is a success. The check goes on either way.

        Only a success is a forbidden one: a refusal of another kind is just a wrong answer.
        `success` says what one means, where that is plainer than the rule's words and `about`.
        """
        reply, allowed, lead = reply_in(answer), reply_in(control), ""
        expected = " or ".join(sorted(map(str, codes))) + (f" ({reason})" if reason else "")
        seen, cause = str(reply), None
        if reply.accepted:
            cause = self._cause(rule.forbidden)
        elif not allowed.accepted:
            lead = "what is allowed was refused too"
            expected, seen, cause = "a success", str(allowed), self._cause(False)
        elif reply.code not in tuple(codes) or reason not in (None, reply.reason):
            lead, cause = "the refusal was of the wrong kind", self._cause(False)
        about_too = [answer] if isinstance(answer, dict) else []
        headline = success if reply.accepted else lead and lead + _case(about)
        due = expected if len(codes) <= _MOST_CODES_TOLD or not reply.accepted else "a refusal"
        said = f"expected {due}, but it {reply.outcome}"
        if cause and not reply.accepted and not allowed.accepted:
            said = f"it {allowed.outcome}"
        cites = [*cites, *about_too]
        self._assert(rule, cause, expected, seen, about, cites, part, headline=headline, said=said)
        return cause is None

    @contextmanager
    def apart(self) -> Iterator[None]:
        """A failed step or a malformed answer ends this block, and the check goes on."""
        try:
            yield
        except Violation as violation:
            if violation not in self.violations:
                self.violations.append(violation)
        except BadAnswer as error:
            cause = self._cause(False)
            rule = error.rule or "the exchange completes"
            self._assert(rule, cause, "a proper answer", error, "", (), error.part, said=str(error))

    @contextmanager
    def under(self, rule: Rule, about: str = "") -> Iterator[None]:
        """For a rule that only asks that something arrives: a silence or a malformed answer in
        this block breaks it, and getting to the end keeps it."""
        try:
            yield
        except WireError as error:
            error.rule = error.rule or rule
            raise
        self._assert(rule, None, "", "", about, (), None)

    def remark(self, text: str) -> None:
        """A step that asserts nothing."""
        self.add_step(text, None, "", "")

    def untested(self, rule: Rule, why: str) -> None:
        """For a rule that was not tried, or only in part. It then counts as kept nowhere."""
        self.add_step(f"not tested, as {why}: {rule.text}", None, "", "", rule, Cause.MISSING)

    def omitted(self, rule: Rule, what: str, seen: object = "none") -> None:
        """The mesh leaves out `what`, which is only recommended. The check goes on and ends as a
        skip: no red for a lawful mesh, and lost coverage for one that used to do it."""
        self.omissions.append(what)
        self.add_step(f"a remark: {rule.broken}", None, what, seen, rule, Cause.VIOLATION)

    def kept(self, *rules: Rule) -> bool:
        """Whether each was tried in full and has held so far. For a check's summary."""
        return all({it.ok for it in self.steps if it.rule == rule.id} == {True} for rule in rules)

    def add_step(
        self,
        requirement: str,
        ok: bool | None,
        expected: object,
        seen: object,
        rule: Rule | None = None,
        cause: Cause | None = None,
        cites: Sequence[Json] = (),
        *,
        what: str = "",
        headline: str = "",
        said: str = "",
    ) -> Step:
        """A step that did not hold also gets a sentence on what is wrong. That is `said`, or else
        is worked out from the values."""
        recent = self.tap.messages[self._cited :]
        self._cited += len(recent)
        if recent:
            self._latest = recent
        elif ok is False:  # Several steps may judge one exchange.
            recent = self._latest
        ids = {str(id) for it in cites for id in (it.get("id"), it.get("in_reply_to")) if id}
        cited = [it for id in ids for it in self.tap.messages if id in it.body]
        messages = tuple(sorted({message.seq for message in (*cited, *recent)}))
        if ok is False:
            cause = cause or Cause.VIOLATION
        words = partial(self.in_words, cause=cause)
        step = Step(
            words(requirement),
            ok,
            words(expected),
            words(seen),
            messages,
            rule.id if rule else None,
            cause,
            peer=self.peer,
        )
        if ok is False or cause is Cause.VIOLATION:
            answers = (it for it in reversed([*recent, *cited]) if it.direction == "in")
            said = said or problem(what or field_holding(seen, answers), expected, seen)
            step = replace(step, headline=words(headline), problem=words(said))
        self.steps.append(step)
        return step

    def in_words(self, value: object, cause: Cause | None) -> str:
        """One safe line. Keys stay as they are where the trouble is ours, as mending needs them."""
        text = self.tap.scrub(brief(value, _LONGEST_READ))
        text = text if isinstance(value, str) else _EMPTY.get(text, text)
        return printable(with_roles(text, self.tap) if cause in _BY_ROLE else text, 600)

    def _cause(self, forbidden: bool) -> Cause:
        if forbidden:
            return Cause.FORBIDDEN
        answers = (it for it in reversed(self.tap.messages) if it.direction == "in")
        last = next((it for it in answers if it.kind != "note"), None)
        return Cause.SILENCE if last and says_not_now(last) else Cause.VIOLATION

    def _assert(
        self,
        requirement: Rule | str,
        cause: Cause | None,
        expected: object,
        seen: object,
        about: str,
        cites: Sequence[Json],
        part: str | None,
        *,
        what: str = "",
        headline: str = "",
        said: str = "",
    ) -> Violation | None:
        """`cause` is None if the step holds."""
        rule = requirement if isinstance(requirement, Rule) else None
        text = (rule.text if rule else str(requirement)) + _case(about)
        seen = str(seen) if isinstance(seen, Exception) else seen
        headline = headline or _broken(requirement) + _case(about)
        add = partial(self.add_step, cites=cites, what=what, headline=headline, said=said)
        if cause and rule and rule.advisory:
            add(f"a remark: {headline}", None, expected, seen, rule, Cause.VIOLATION)
            return None
        step = add(text, cause is None, expected, seen, rule, cause)
        if cause is None:
            return None
        self.violations.append(Violation(step, forbidden=cause is Cause.FORBIDDEN, part=part))
        return self.violations[-1]


def _broken(requirement: Rule | str) -> str:
    if isinstance(requirement, Rule):
        return requirement.broken or _broken(requirement.text)
    return f"it is not so that {requirement}"


def _case(about: str) -> str:
    return f" ({about})" if about else ""
