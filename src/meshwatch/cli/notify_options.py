"""The options that say who is told, and the notifier that they make for a target."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from meshwatch.cli.options import Command, Seconds, grouped
from meshwatch.engine.events import Notice
from meshwatch.model.setting import webhooks_in
from meshwatch.model.target import SETTINGS, Target, read_setting
from meshwatch.model.text import Secret
from meshwatch.service.notifications.announcer import REMIND_SECONDS
from meshwatch.service.notifications.notifier import Notifier
from meshwatch.service.notifications.receivers import Receiver, ShellCommand, Webhook
from meshwatch.verdict.decision import Verdict

_VARIABLE = SETTINGS["notify"].variable


@dataclass(frozen=True)
class NotifyChoice:
    urls: tuple[Secret, ...] = ()
    """For every target, beside its own."""
    commands: tuple[Secret, ...] = ()
    remind: float = REMIND_SECONDS

    def notifier(
        self,
        target: Target,
        settle: float,
        verdict: Callable[[], Verdict],
        publish: Callable[[Notice], None],
    ) -> Notifier | None:
        """None if there is nobody to tell."""
        given = (*self.urls, *filter(None, [target.notify]))
        urls = dict.fromkeys(url for it in given for url in webhooks_in(it.reveal()))
        receivers: list[Receiver] = [
            *(Webhook(f"URL {n}", Secret(it), target.ca_file) for n, it in enumerate(urls, 1)),
            *(ShellCommand(f"command {n}", it) for n, it in enumerate(self.commands, 1)),
        ]
        if not receivers:
            return None
        return Notifier(target, receivers, verdict, publish, settle=settle, remind=self.remind)


def notify_options(command: Command) -> Command:
    """Gives the command `notify: NotifyChoice`."""
    options = [
        click.option(
            "--notify",
            "notify_urls",
            metavar="URL",
            multiple=True,
            help="Post each ROLL BACK, lasting HOLD, rollout result and warning to this webhook. "
            f"Repeatable. {_VARIABLE} keeps it off the command line.",
        ),
        click.option(
            "--notify-command",
            "notify_commands",
            metavar="CMD",
            multiple=True,
            help="Run this shell command for each, with the same JSON on stdin. Repeatable.",
        ),
        click.option(
            "--remind-every",
            type=Seconds(),
            metavar="S",
            default=REMIND_SECONDS,
            show_default=True,
            help="Seconds between reminders of a ROLL BACK or HOLD that stands.",
        ),
    ]

    def gather(given: dict[str, Any]) -> NotifyChoice:
        urls = [read_setting("notify", it, "--notify") for it in given.pop("notify_urls")]
        if inherited := os.environ.get(_VARIABLE, "").strip():
            urls.append(read_setting("notify", inherited, _VARIABLE))
        commands = given.pop("notify_commands")
        if not all(map(str.strip, commands)):
            raise click.UsageError("--notify-command is empty")
        return NotifyChoice(tuple(urls), tuple(map(Secret, commands)), given.pop("remind_every"))

    return grouped("notify", options, gather)(command)
