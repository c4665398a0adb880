"""`meshwatch mark`."""

import shlex
from contextlib import closing, suppress

import click
from click.core import ParameterSource

from meshwatch.cli.attach import use_watcher
from meshwatch.cli.gating import gate_options, say_cleared, say_what_was_cleared
from meshwatch.cli.judging import Caller, judge_here, judge_on_watcher
from meshwatch.cli.target_options import TargetChoice
from meshwatch.cli.terminal import warn
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.addresses import conceal_echoes
from meshwatch.model.target import Target
from meshwatch.model.text import printable
from meshwatch.model.timeline import Marker
from meshwatch.rollout.plan import Wishes
from meshwatch.rollout.request import Request
from meshwatch.store.attachment import Attachment
from meshwatch.store.history import History, history_path
from meshwatch.store.rollout_lock import RolloutLock, operator_marker
from meshwatch.store.witnesses import WitnessStore
from meshwatch.verdict.refusals import busy

EXAMPLES = """\b
Examples:
  meshwatch mark --target prod "deploy 0.6.2"
  meshwatch mark --target prod --before 0.6.2   then deploy, then `gate --after 0.6.2`

\b
Exit: 0 marked, 2 bad usage or input, 3 the mesh is not fit to judge (--before).
"""


@click.command("mark", epilog=EXAMPLES)
@click.argument("text", nargs=-1)
@click.option(
    "--before",
    is_flag=True,
    help="First find the mesh fit, plant witnesses and call the roll, for a `gate` after the "
    "deploy. The options below are for that.",
)
@gate_options
def command(
    where: TargetChoice,
    watcher: Attachment | None,
    selection: Selection,
    loop: LoopOptions,
    timeout: float,
    verbose: bool,
    text: tuple[str, ...],
    before: bool,
) -> None:
    """Drop a marker. It accepts what stands against the mesh, and the verdict counts afresh.

    While a rollout is underway it is only a note.
    """
    if not (text or before):
        raise click.UsageError("a marker needs a text")
    name = Marker.by_operator(" ".join(text or ["deploy"])).text
    if before and where.lab:
        raise click.UsageError("--lab ends with this command; use `meshwatch lab up` and its file")
    if not before:
        return _mark_on_watcher(watcher, where, name) if watcher else _mark(where.named(), name)
    request = Request("before", Wishes(name, selection, timeout), loop, verbose=verbose)
    if watcher:
        judge_on_watcher(request, watcher, where.name, Caller())
    else:
        judge_here(request, where.named(), Caller())
    mesh = (where.name or watcher.url) if watcher else where.named().name
    gate = shlex.join(["meshwatch", "gate", *_repeated_options(), "--after", name])
    return warn(printable(f'marked "{name}" on {mesh}; deploy, then run: {gate}'))


def _mark(target: Target, text: str) -> None:
    marker = operator_marker(target, text)
    with closing(History(history_path(target))) as history:
        history.mark(marker)
    if marker.automatic:
        underway = RolloutLock(target).underway()
        hold = busy(underway.name, awaits_gate=underway.awaits_gate) if underway else None
        warn(printable(f'noted "{text}" on {target.name}; it clears nothing'))
        for line in (hold.reason, hold.advice) if hold else ():
            warn(printable(line))
        return
    warn(printable(f'marked "{marker.text}" on {target.name}'))
    with suppress(OSError):
        WitnessStore(target).start_afresh(marker)
    say_what_was_cleared(target)


def _mark_on_watcher(watcher: Attachment, where: TargetChoice, text: str) -> None:
    marked, mesh = use_watcher(watcher, where, lambda it: it.mark(text)), where.name or watcher.url
    if marked.marker.automatic:
        warn(printable(f'noted "{text}" on {mesh}; it clears nothing, as a rollout is underway'))
        return
    warn(printable(f'marked "{text}" on {mesh}'))
    if marked.cleared:
        say_cleared(marked.cleared)


def _repeated_options() -> list[str]:
    """Those that were given to this command, and that the gate needs too."""
    context, words = click.get_current_context(), list[str]()
    for option in context.command.params:
        name = option.name or ""
        given = context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if given and isinstance(option, click.Option) and name != "before":
            values = context.params[name] if option.multiple else [context.params[name]]
            for value in values:
                words += [option.opts[0], *([] if option.is_flag else [conceal_echoes(str(value))])]
    return words
