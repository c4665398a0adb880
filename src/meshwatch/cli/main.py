"""The `meshwatch` command. It imports only click until a command runs, so that help is instant."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from meshwatch import __version__
from meshwatch.cli.headings import write_commands, write_options

_INTERRUPTED, _BROKEN_PIPE = 130, 141

# A command lives in the module of its name, as `command`.
COMMANDS = {
    "view": "Open the live view (the default).",
    "run": "Run the checks once and report.",
    "explore": "Search for defects with generated sequences of calls.",
    "watch": "Run the checks in a loop, without a screen.",
    "rollout": "Run a deploy command, and judge what it did to the mesh.",
    "gate": "Give a rollout verdict as an exit code.",
    "status": "Give the verdict on record, contacting nothing.",
    "fleet": "List your own agents, and who is back after a deploy.",
    "waive": "Live with one forbidden success, on purpose.",
    "mark": "Drop a marker, such as a deploy, into the history.",
    "history": "Query past results.",
    "report": "Say how the mesh has fared over days or months.",
    "compare": "Show where two meshes differ.",
    "export": "Write a bundle of evidence to hand over.",
    "open": "Show a bundle in the view, with no network.",
    "list": "List the checks.",
    "rules": "List the specification's rules, and how each fared.",
    "doctor": "Say what works and which checks can run.",
    "target": "Add, list and remove named targets.",
    "enroll": "Get a narrow credential and a pool of keys.",
    "cleanup": "Remove what a killed meshwatch left on the mesh.",
    "verify": "Explain an envelope's signature.",
    "send": "Send one message by hand; a dry run by default.",
    "snapshot": "Record and accept wire snapshots.",
    "lab": "Run and break a local mesh.",
}

EXAMPLES = """\b
Examples:
  meshwatch                       watch a local lab
  meshwatch --target prod         watch a named mesh
  meshwatch run --lab --only c16  run one check, once
  meshwatch view --help           the live view's options

\b
Shell completion (bash; zsh_source and fish_source work alike):
  eval "$(_MESHWATCH_COMPLETE=bash_source meshwatch)"
"""


class BadInput(click.ClickException):
    exit_code = 2


class Mishap(click.ClickException):
    """A bug of ours, or a machine that has run out of something. It says nothing of the mesh."""

    exit_code = 3


def _refuse_repeats(parent: click.Context, args: list[str]) -> None:
    """click lets the last of a repeated flag win, and `--target a --target b` would judge only b.
    `args` begin with the name of a command in `parent`."""
    group = parent.command
    command = group.get_command(parent, args[0]) if isinstance(group, click.Group) else None
    if command is None:
        return
    ctx = click.Context(
        command, parent, args[0], resilient_parsing=True, **command.context_settings
    )
    _, rest, given = command.make_parser(ctx).parse_args(args[1:])
    for it in given:
        # A plain switch means the same however often it is given.
        has_value = isinstance(it, click.Option) and (not it.is_flag or it.secondary_opts)
        if has_value and not it.multiple and given.count(it) > 1:
            names = "/".join([*it.opts, *it.secondary_opts])
            raise click.UsageError(f"{names} was given more than once; give it once", ctx)
    if rest:
        _refuse_repeats(ctx, rest)


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"meshwatch.cli.{cmd_name}").command
        if not isinstance(command, click.Group):
            command.format_options = write_options  # type: ignore[method-assign]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_commands(formatter, COMMANDS)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {"--version", *ctx.help_option_names}
        if not ctx.resilient_parsing and (
            not args or (args[0].startswith("-") and args[0] not in own)
        ):
            args = ["view", *args]
        if args[:1] == ["view"]:
            gc.disable()  # Until the first paint: collecting during imports delays that by 10%.
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:
            _refuse_repeats(ctx, args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with guarded():
            return super().invoke(ctx)


@contextmanager
def guarded() -> Iterator[None]:
    """Exit 1 means ROLL BACK to a pipeline, so no mishap of ours may end in it."""
    from meshwatch.cli.terminal import DEBUG, prepare_process
    from meshwatch.model.errors import InputError, Missing, Unanswered, Unusable, describe_mishap
    from meshwatch.model.text import printable, redact

    try:
        prepare_process()
        yield
    except Unanswered as error:
        raise Mishap(printable(redact(str(error)))) from None
    except (InputError, Missing, Unusable) as error:
        raise BadInput(printable(redact(str(error)), lines=True)) from None
    except click.ClickException as error:
        if (safe := redact(error.format_message())) != error.format_message():
            raise BadInput(printable(safe, lines=True)) from None
        raise
    except (click.exceptions.Exit, SystemExit):
        raise
    except (KeyboardInterrupt, click.Abort):
        raise click.exceptions.Exit(_INTERRUPTED) from None
    except BrokenPipeError:
        raise click.exceptions.Exit(_BROKEN_PIPE) from None
    except BaseException as error:
        if os.environ.get(DEBUG):
            sys.excepthook(type(error), error, error.__traceback__)
        raise Mishap(printable(redact(describe_mishap(error)), 600)) from None


@click.group(
    cls=LazyCommands, epilog=EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="meshwatch")
def main() -> None:
    """Watch an AgentMesh mesh conform, and say whether a rollout may go on."""
