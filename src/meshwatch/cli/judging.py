"""Carrying out what `gate`, `mark --before` or `rollout` asks for: here, or on a watcher."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import click

from meshwatch.cli.exits import Exit
from meshwatch.cli.gating import (
    log_results,
    narrator,
    report_gate,
    report_rollout,
    say_what_was_cleared,
)
from meshwatch.cli.terminal import say, warn
from meshwatch.engine.board import Board
from meshwatch.engine.record.recall import recorded_verdict
from meshwatch.model.errors import InputError, Unanswered
from meshwatch.model.facts import AfterDeploy
from meshwatch.model.target import Target
from meshwatch.model.text import printable, span
from meshwatch.reports.rollout import preparation, rollout_text
from meshwatch.reports.verdicts import background
from meshwatch.rollout.command import DeployCommand
from meshwatch.rollout.gate import Gate
from meshwatch.rollout.outcome import RolloutOutcome
from meshwatch.rollout.request import Request
from meshwatch.rollout.runner import RolloutRunner, name_awaiting_gate
from meshwatch.rollout.signals import interrupts
from meshwatch.store.attachment import Attachment
from meshwatch.store.history import existing_history
from meshwatch.verdict.decision import Decision, Verdict
from meshwatch.verdict.freshness import unheard


class Caller:
    """Whoever waits for the verdict and carries out the deploy. This one is the user's shell."""

    may_resume = False
    """An earlier process may have begun this very rollout."""
    has_deployed = False
    """Whether its deploy began under an earlier process, from which this one takes over."""

    def __init__(self, command: DeployCommand | None = None) -> None:
        self._command = command

    @contextmanager
    def listening(self, on_interrupt: Callable[[], None]) -> Iterator[None]:
        with interrupts(on_interrupt, self._command):
            yield

    async def deploy(self) -> AfterDeploy:
        assert self._command is not None
        began = time.monotonic()
        failure = await self._command.run(
            lambda seconds: warn(f"still waiting for the deploy command, after {span(seconds)}")
        )
        return AfterDeploy(failure, round(time.monotonic() - began, 1))


def judge_here(request: Request, target: Target, caller: Caller) -> None:
    """Exits with the verdict's code. Only a successful `mark --before` returns."""
    wishes, began = request.wishes, time.monotonic()
    if request.kind == "gate" and not wishes.name:
        if not (name := None if target.source == "lab" else name_awaiting_gate(target)):
            return _plain_gate(request, target, caller)
        wishes = replace(wishes, name=name)
    runner = RolloutRunner(target, wishes, request.loop, narrator(request.verbose))

    def on_marked(outcome: RolloutOutcome) -> None:
        for line in preparation(outcome):
            warn(line)
        say_what_was_cleared(target)

    async def steps() -> RolloutOutcome:
        with caller.listening(runner.interrupt):
            if request.kind != "rollout":
                return await (runner.gate() if request.kind == "gate" else runner.before())
            if caller.has_deployed or (caller.may_resume and runner.has_begun()):
                return await runner.resume(caller.deploy)
            return await runner.whole(caller.deploy, on_marked)

    outcome = asyncio.run(steps())
    for left in outcome.left_behind[:1]:
        warn(printable(f"not all was removed, so run `meshwatch cleanup`: {left}"))
    if request.kind != "before":
        report_rollout(outcome, request.form, time.monotonic() - began)
    if not outcome.awaits_gate:
        warn("\n".join([rollout_text(outcome), *background(outcome.verdict)]))
        sys.exit(Exit.INCONCLUSIVE)
    return on_marked(outcome)


def judge_on_watcher(
    request: Request, attachment: Attachment, target: str | None, caller: Caller
) -> None:
    """As `judge_here`. Where the watcher gives no verdict, it is a HOLD."""
    from meshwatch.service.client import RemoteWatcher
    from meshwatch.service.judge_client import JudgeClient

    if request.loop.discover_nodes:
        raise click.UsageError("--discover-nodes does not go with a watcher; start that with it")
    context, began = click.get_current_context(), time.monotonic()
    given = (it for it in context.params if _was_given(context, it))
    client = JudgeClient(
        RemoteWatcher(attachment, target),
        replace(request, given=tuple(given)),
        lambda text: warn(printable(text, lines=True)),
    )

    async def follow() -> tuple[int | None, str]:
        with caller.listening(client.interrupt):
            reply = await client.until_judged(caller.deploy if request.kind == "rollout" else None)
        return reply.exit, reply.report

    try:
        code, report = asyncio.run(follow())
    except Unanswered as error:
        verdict = unheard(str(error), deployed=client.call.deploying)
        warn(verdict.advice)
        report_gate(Board.empty(target or ""), verdict, request.form, time.monotonic() - began)
    if report:
        say(printable(report.removesuffix("\n"), lines=True))
    if code:
        sys.exit(code)


def _was_given(context: click.Context, name: str) -> bool:
    return context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT


def _plain_gate(request: Request, target: Target, caller: Caller) -> None:
    if request.wishes.version:
        raise click.UsageError("--expect-version goes with --after, or with `rollout`")
    checks, began = request.wishes.selection.checks(), time.monotonic()
    gate = Gate(target, checks, request.loop, narrator(request.verbose))

    async def decide() -> None:
        with caller.listening(gate.close):
            await gate.decide(request.wishes.timeout)

    asyncio.run(decide())
    verdict, board, seconds = gate.board.verdict, gate.board, time.monotonic() - began
    log_results(board, verdict, seconds)
    if request.loop.since_marker and board.marker is None:
        warn("this target has no marker, so all that is on record was counted")
    if uncleared := _uncleared_roll_back(target, verdict):
        warn(printable(f"a ROLL BACK is on record, and no marker has cleared it: {uncleared}"))
        warn("this gate counted only its own runs; `--since marker` counts that too")
    report_gate(board, verdict, request.form, seconds, uncleared)


def _uncleared_roll_back(target: Target, own: Verdict) -> str | None:
    if own.decision is not Decision.ROLL_BACK:
        with suppress(InputError), closing(existing_history(target)) as history:
            if (verdict := recorded_verdict(history)).decision is Decision.ROLL_BACK:
                return verdict.reason
    return None
