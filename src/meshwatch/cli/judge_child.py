"""A watcher's judge as a program: it carries out one attached client's request, as that command
would on this machine. `service/exchange.py` describes how the two talk."""

import asyncio
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from meshwatch.cli.judging import Caller, judge_here
from meshwatch.cli.main import guarded
from meshwatch.cli.target_options import read_flags
from meshwatch.cli.terminal import warn
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.facts import AfterDeploy
from meshwatch.model.records import load, pack
from meshwatch.model.target import SETTINGS, Target, spell_settings
from meshwatch.model.text import Secret
from meshwatch.rollout.request import Request
from meshwatch.service.exchange import SILENCE_SECONDS, Exchange
from meshwatch.service.judges import Judges
from meshwatch.store import places
from meshwatch.store.attachment import Advert
from meshwatch.wire import pipes

_POLL_SECONDS = 0.1
_WATCHER_AWAY_SECONDS = 900.0
_VANISHED = "was not heard to end, as the client that ran it has vanished"


def judges_for(target: Target, selection: Selection, loop: LoopOptions) -> Judges:
    """They get the target as it is here, whatever becomes of the config meanwhile."""
    settings = {name: getattr(target, name) for name in SETTINGS}
    files = [it for it in settings.values() if isinstance(it, Path)]

    def launch(request: Request, by: str) -> bytes:
        request = request.on_a_watcher(replace(selection, own=None), loop, by)
        secrets = {name: it.reveal() for name, it in settings.items() if isinstance(it, Secret)}
        spelled = target.name, target.source, spell_settings(settings) | secrets
        return pack({"request": request, "target": spelled, "pipes": pipes.share(files)}).encode()

    return Judges(
        places.target_dir(target) / "requests", __name__, launch, pipes.descriptors(files)
    )


class AttachedCaller(Caller):
    def __init__(self, exchange: Exchange, target: Target) -> None:
        self._exchange, self._advert = exchange, Advert(target)
        self._outcome: AfterDeploy | None = None
        self._has_outcome = asyncio.Event()
        last = exchange.last_call()
        self.has_deployed = last is not None and last[0].deploying

    @contextmanager
    def listening(self, on_interrupt: Callable[[], None]) -> Iterator[None]:
        """A signal just ends this process, so that the next watcher's judge can carry on."""
        listening = asyncio.create_task(self._listen(on_interrupt))
        try:
            yield
        finally:
            listening.cancel()

    async def deploy(self) -> AfterDeploy:
        self._exchange.allow_deploy()
        await self._has_outcome.wait()
        assert self._outcome is not None
        return self._outcome

    async def _listen(self, on_interrupt: Callable[[], None]) -> None:
        # Counted in turns, so that our own stall is not taken for the client's silence.
        stamp, silent, alone = 0, 0.0, 0.0
        while silent < SILENCE_SECONDS and alone < _WATCHER_AWAY_SECONDS:
            if self._exchange.is_lost:
                break
            if (last := self._exchange.last_call()) and last[1] != stamp:
                (call, stamp), silent, alone = last, 0, 0
                if call.interrupted:
                    on_interrupt()
                if call.deploy:
                    self._end_deploy(call.deploy)
            elif self._advert.read():
                silent += _POLL_SECONDS
            else:  # With no watcher, the client has no way to call.
                silent, alone = 0, alone + _POLL_SECONDS
            await asyncio.sleep(_POLL_SECONDS)
        warn("the client was silent for too long, so this ends")
        on_interrupt()
        self._end_deploy(AfterDeploy(_VANISHED))

    def _end_deploy(self, outcome: AfterDeploy) -> None:
        self._outcome = self._outcome or outcome
        self._has_outcome.set()


@click.command("meshwatch")
@click.pass_obj
def judge(exchange: Exchange) -> None:
    with guarded():
        launch = json.load(sys.stdin)
        pipes.adopt(launch["pipes"])
        name, source, settings = launch["target"]
        target, request = (
            Target(name, source, **read_flags(settings)),
            load(Request, launch["request"]),
        )
        wishes = request.wishes
        wishes = replace(wishes, selection=replace(wishes.selection, own=target.checks))
        judge_here(replace(request, wishes=wishes), target, AttachedCaller(exchange, target))


def main() -> None:
    exchange = Exchange(Path(sys.argv[1]))
    try:
        judge.main([], "meshwatch", obj=exchange)
    except SystemExit as end:
        sys.stdout.flush()
        sys.stderr.flush()
        if not exchange.is_lost:
            exchange.finish(int(end.code or 0))


if __name__ == "__main__":
    main()
