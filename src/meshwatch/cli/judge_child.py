"""A watcher's judge as a program: it carries out one attached client's request, as that command
would on this machine. `service/exchange.py` describes how the two talk."""

import asyncio
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import click

from meshwatch.cli.judging import Caller, judge_here
from meshwatch.cli.main import guarded
from meshwatch.cli.target_options import read_flags
from meshwatch.cli.terminal import warn
from meshwatch.engine import clock
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.errors import InputError
from meshwatch.model.facts import AfterDeploy
from meshwatch.model.records import load, pack
from meshwatch.model.target import SETTINGS, Target, spell_settings
from meshwatch.model.text import Secret, span
from meshwatch.rollout.request import Request
from meshwatch.service.client import list_targets
from meshwatch.service.exchange import SILENCE_SECONDS, Exchange
from meshwatch.service.judges import Judges
from meshwatch.store import places
from meshwatch.store.attachment import Advert
from meshwatch.wire import pipes

_POLL_SECONDS = 0.1
_PROBE_SECONDS = 2.0
"""While no call comes: how often the watcher is asked whether it answers, and how long it has."""
_WATCHER_AWAY_SECONDS = 900.0


def judges_for(target: Target, selection: Selection, loop: LoopOptions) -> Judges:
    """Each judge gets this target's settings, even if config.toml changes meanwhile."""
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
    may_resume = True

    def __init__(self, exchange: Exchange, target: Target) -> None:
        self._exchange, self._advert = exchange, Advert(target)
        self._outcomes = asyncio.Queue[AfterDeploy]()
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
        return await self._outcomes.get()

    async def _listen(self, on_interrupt: Callable[[], None]) -> None:
        why = await self._follow_calls(on_interrupt)
        warn(f"{why}, so this ends")
        on_interrupt()
        self._outcomes.put_nowait(AfterDeploy(f"was not heard to end, as {why}"))

    async def _follow_calls(self, on_interrupt: Callable[[], None]) -> str:
        """Act on the client's calls, and give the reason once no more can be expected."""
        stamp, silent = 0, 0.0
        checked = reachable = clock.now()
        while not self._exchange.is_lost:
            if (last := self._exchange.last_call()) and last[1] != stamp:
                (call, stamp), silent = last, 0
                checked = reachable = clock.now()
                if call.interrupted:
                    on_interrupt()
                if call.deploy and self._outcomes.empty():
                    self._outcomes.put_nowait(call.deploy)
            elif clock.now() > checked + _PROBE_SECONDS:
                # Calls come through the watcher, so the client is silent only while that answers.
                # Silence is counted in probes, so that a suspension of this process adds nothing.
                if await self._watcher_answers():
                    silent, reachable = silent + _PROBE_SECONDS, clock.now()
                elif clock.now() > reachable + _WATCHER_AWAY_SECONDS:
                    return f"the watcher was stopped or suspended for {span(_WATCHER_AWAY_SECONDS)}"
                else:
                    silent = 0
                if silent >= SILENCE_SECONDS:
                    return f"the client has vanished for {span(SILENCE_SECONDS)}"
                checked = clock.now()
            await asyncio.sleep(_POLL_SECONDS)
        return "its folder on the watcher's machine was removed"

    async def _watcher_answers(self) -> bool:
        with suppress(InputError, TimeoutError):
            if watcher := self._advert.read():
                return bool(await asyncio.wait_for(list_targets(watcher), _PROBE_SECONDS))
        return False


@click.command("meshwatch")
@click.pass_obj
def judge(exchange: Exchange) -> None:
    with guarded():
        launch = json.load(sys.stdin)
        pipes.adopt(launch["pipes"])
        name, source, settings = launch["target"]
        target = Target(name, source, **read_flags(settings))
        request = load(Request, launch["request"])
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
