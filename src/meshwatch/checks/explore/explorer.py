"""One run of an exploring check: the kept findings, the fixed part, then generated sequences.

A run passes only if it has tried every kept finding and the whole fixed part. On a slow or
rate-limited mesh it takes longer over them, and if they still do not fit, it is a skip.
"""

import asyncio
import importlib
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from types import ModuleType

from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import RESERVE, Service
from meshwatch.checks.explore.found import MOST_TRIES, Found
from meshwatch.checks.explore.roles import OutOfBudget, Roles
from meshwatch.checks.explore.trial import TrialRunner
from meshwatch.explore.finding import Finding
from meshwatch.explore.orders import TooManyOrders
from meshwatch.explore.steps import Sequence, calls_in, digest
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.result import FIXED_PART
from meshwatch.model.text import counted
from meshwatch.store import findings as store
from meshwatch.wire.errors import NotGranted, Throttled

# In place of RESERVE: to finish the fixed part on a mesh whose reads lag, and for `meshwatch
# explore` to shrink with. A run's evidence has room for no more.
_FULL_RESERVE = 700
_CANDIDATES = 5
# In a sweep: how long into a run generated sequences are started, and how long shrinking may take.
_GENERATING_SECONDS, _SHRINKING_SECONDS = 27, 60
# Loading and generating go on beside the event loop, so that the other checks' answers are read.
# More threads would only take more turns from it, and asyncio's own are for looking up hosts.
_THREAD = ThreadPoolExecutor(1, "explore")


async def explore(ctx: Context, service: Service) -> str:
    """The whole body of an exploring check."""
    ctx.audit.modelled = True
    generator = await asyncio.wrap_future(_THREAD.submit(_load, service.generator))
    roles = Roles(ctx, await ctx.connect("explorer"), service.keys, service.calls + _FULL_RESERVE)
    run = _Run(ctx, service, generator, roles)
    try:
        if replay := run.asked and run.asked.replay:
            said = await run.replay(replay)
        else:
            said = await run.search()
            await run.narrow()
    except (Missing, NotGranted, Throttled):
        run.report_findings()  # Or the skip would hide them.
        raise
    finally:
        run.keep()
    run.report_findings()
    if not run.found:
        about = counted(run.sequences, "sequence")
        ctx.expect(service.rule, True, expected="", seen="", about=about)
    return said


def new_seed() -> int:
    return int.from_bytes(os.urandom(3))


def _load(name: str) -> ModuleType:
    importlib.import_module("meshwatch.explore.search")
    generator = importlib.import_module(f"meshwatch.explore.generators.{name}")
    generator.fixed()
    return generator


@lru_cache(maxsize=20)  # Two seeds for each check, since a run repeats the seed of the one before.
def _generate(generator: ModuleType, seed: int, count: int) -> list[Sequence]:
    from meshwatch.explore.search import generate

    return generate(generator.SEQUENCES, seed, count)


class _Run:
    def __init__(self, ctx: Context, service: Service, generator: ModuleType, roles: Roles) -> None:
        self._ctx, self._service, self._generator, self._roles = ctx, service, generator, roles
        self._driver = service.driver(ctx, roles)
        self._runner = TrialRunner(self._driver, service.model())
        self._began = time.monotonic()
        self.asked = ctx.session.explorations.get(ctx.check.id)
        """What `meshwatch explore` asks of this run. None in a sweep."""
        self.sequences = 0
        self.found: dict[str, Found] = {}
        """The first for each rule."""

    async def search(self) -> str:
        asked, told, spare = self.asked, [], RESERVE
        if not asked or asked.fixed:
            try:
                await self._kept_findings()
                spare = self._roles.calls
                told.append(await self._fixed_part())
            except (OutOfBudget, TooManyOrders) as spent:
                done = counted(self.sequences, "sequence")
                raise Missing(f"ran out of {spent} after {done}, so the rest is untried") from None
        seeds = [asked.seed] if asked else self._seeds()
        before = self.sequences
        await self._generated_part(seeds, self._service.calls + spare)
        if not self.sequences:
            raise Throttled("no sequence fitted the calls that our keys have left")
        more = counted(self.sequences - before, "generated sequence")
        told.append(f"{more} (seed {', '.join(map(str, seeds))})")
        if not asked and not self.found:
            with suppress(InputError):
                store.note_seed(self._ctx.target, self._ctx.check.id, seeds[-1])
        return f"{' and '.join(told)} agreed with the model, in {self._roles.calls} calls"

    async def replay(self, finding: Finding) -> str:
        if not self._is_lawful(finding):
            raise Unusable("the finding has a call that the model cannot judge", "meshwatch")
        with suppress(OutOfBudget, TooManyOrders):
            for tried in range(MOST_TRIES if finding.seen < finding.tried else 1):
                await self._try(
                    finding.steps, finding.origin, replace(finding, seen=0, tried=tried)
                )
                if self.found:
                    return ""
        if not self.sequences:
            raise Unusable("the finding has more calls or overlaps than a run allows", "meshwatch")
        self._require_calls_taken()
        return f"the finding did not show in {counted(self.sequences, 'replay')}"

    async def _kept_findings(self) -> None:
        for kept in store.kept_findings(self._ctx.target, self._ctx.check.id):
            if self._is_lawful(kept):
                await self._try(kept.steps, kept.origin, kept)

    async def _fixed_part(self) -> str:
        fixed: list[Sequence] = self._generator.fixed()
        agreed = [self._may_go_on(math.inf) and await self._try(it, FIXED_PART) for it in fixed]
        if not self.found:
            self._require_calls_taken()
        if agreed and all(agreed):
            self._ctx.passed.append(FIXED_PART)
        return counted(len(fixed), "fixed sequence")

    def _require_calls_taken(self) -> None:
        """A mesh may decline a call for a limit of its own, but then that call tests nothing."""
        for op, answers in self._runner.declined.items():
            if 2 * len(declined := [it for it in answers if it]) > len(answers):
                raise Missing(
                    f"{len(declined)} of {len(answers)} `{op}` calls drew {declined[0]}, "
                    "so too little was tried"
                )

    def _is_lawful(self, finding: Finding) -> bool:
        return all(map(self._generator.is_lawful, calls_in(finding.steps)))

    def _seeds(self) -> list[int]:
        """The last one that passed comes again. So the first run after a deploy repeats sequences
        from before it, and what they find is known to be new."""
        last = store.last_seed(self._ctx.target, self._ctx.check.id)
        return [*([] if last is None else [last]), new_seed()]

    async def _generated_part(self, seeds: list[int], calls: int) -> None:
        count = _CANDIDATES * (2 if self.asked else 1)
        seconds = math.inf if self.asked else _GENERATING_SECONDS
        batches = [
            await asyncio.wrap_future(_THREAD.submit(_generate, self._generator, it, count))
            for it in seeds
            if not self.found
        ]
        for steps in (it for row in zip(*batches, strict=True) for it in row):
            fits = self._roles.fits(steps, calls - self._driver.cost(steps))
            if fits and self._may_go_on(seconds) and not self.found:
                with suppress(OutOfBudget, TooManyOrders):
                    await self._try(steps, digest(steps))

    def _may_go_on(self, seconds: float) -> bool:
        """Not after a stale answer or a silence: each takes the whole patience, so one will do."""
        waited = any(it.was_slow for it in self.found.values())
        return not waited and time.monotonic() - self._began < seconds

    async def _try(self, steps: Sequence, origin: str, kept: Finding | None = None) -> bool:
        """Whether the mesh agreed with the model. Raises OutOfBudget and TooManyOrders."""
        trial = await self._runner.play(steps)
        self.sequences += 1
        if trial.rule is None:
            # A kept finding from the fixed part is only a piece of that.
            self._ctx.passed += [origin] * (origin != FIXED_PART)
            return True
        self._ctx.found.append(origin)
        finding = Finding(self._ctx.check.id, trial.rule, trial.steps, origin)
        if kept and kept.rule == trial.rule:
            finding = replace(kept, steps=trial.steps, seen=kept.seen + 1, tried=kept.tried + 1)
        self.found.setdefault(trial.rule, Found(finding, trial))
        return False

    async def narrow(self) -> None:
        """See whether each finding repeats, and shrink it, for as long as the budget lasts."""
        roles = self._roles
        if not self.asked:  # A verdict is waiting for this red.
            roles.most_calls, roles.waits = self._service.calls + RESERVE, False
            roles.until = min(roles.until, time.monotonic() + _SHRINKING_SECONDS)
        with suppress(OutOfBudget, Throttled):
            for found in self.found.values():
                if not found.finding.smallest and (self.asked or not found.trial.silence):
                    await found.shrink(self._runner, self._generator.is_lawful)

    def keep(self) -> None:
        asked = self.asked
        for found in self.found.values():
            finding = replace(found.finding, story=found.story())
            if asked:
                asked.findings.append(finding)
            # The fixed part comes again anyway, and a silence in it is likelier an outage.
            if (finding.rule or finding.origin != FIXED_PART) and not (asked and asked.replay):
                try:
                    store.write_finding(store.finding_path(self._ctx.target, finding), finding)
                except InputError as error:
                    self._ctx.remark(f"the finding could not be kept: {error}")
        if asked:
            asked.sequences += self.sequences
            asked.calls += self._roles.calls

    def report_findings(self) -> None:
        """Raises for a stale answer or a silence, which therefore come last."""
        if self.found:
            self._ctx.remark(f"{counted(self.sequences, 'sequence')} in {self._roles.calls} calls")
        for found in sorted(self.found.values(), key=lambda it: it.was_slow):
            found.report(self._ctx)
