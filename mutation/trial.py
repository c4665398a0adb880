"""Finding the mutants that the checks' traffic allows, and trying each against the checks."""

import asyncio
import tomllib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.lab.stage import Lab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.result import Result
from meshwatch.model.status import Cause, Status, UnderTest
from meshwatch.model.target import Target, read_variables
from mutation.relay import OK, Mutant, Relay

_OF_THE_MESH = (UnderTest.SERVICE, UnderTest.BROKER)
_PATIENCE = 2


@dataclass(frozen=True)
class Fate:
    mutant: Mutant
    red: Result | None
    """The run that noticed."""

    @property
    def word(self) -> str:
        if self.red:
            return "crashed a check" if self.red.cause is Cause.BUG else "killed"
        return "lawful" if lawful(self.mutant) else "survived"


class Bench:
    """A lab behind a relay."""

    def __init__(self, lab: Lab, relay: Relay, session: Session) -> None:
        self._lab, self.relay, self._session = lab, relay, session
        self._held = self._holdings()
        self._flooded = False

    async def run(self, id: str, mutant: Mutant | None) -> Result:
        self.relay.begin(mutant)
        result = await attempt(all_checks()[id], self._session)
        self._flooded |= result.cause is Cause.THROTTLED
        return result

    @property
    def is_clean(self) -> bool:
        """What a misled check has left behind could turn the next one red, and a key that was
        taken for a flood would have the next ones skip."""
        return self._holdings() == self._held and not self._flooded

    def _holdings(self) -> dict[str, int]:
        return {it: n for it, n in self._lab.census().items() if not it.startswith("expiring ")}


@asynccontextmanager
async def bench() -> AsyncIterator[Bench]:
    async with Lab() as lab, AsyncExitStack() as resources:
        await (relay := Relay(lab)).attach(resources)
        target = Target.build("lab", "lab", read_variables(lab.variables()))
        session = Session(replace(target, api=relay.api, patience=_PATIENCE))
        session.second_look = 0
        await take_survey(session)
        yield Bench(lab, relay, session)


async def find_mutants(ids: Iterable[str] = ()) -> dict[Mutant, list[str]]:
    """Each mutant, with the checks that would meet it, the quickest first."""
    ids = list(ids) or [
        id
        for id, it in all_checks().items()
        if it.under_test in _OF_THE_MESH and it.suite != "explore"
    ]
    meets: defaultdict[Mutant, list[tuple[float, str]]] = defaultdict(list)
    async with bench() as healthy:
        for id in ids:
            result = await healthy.run(id, None)
            assert not result.status.is_red, f"{id} is red with no mutant: {result.detail}"
            heard = " ".join(it.subject for it in result.messages if it.direction == "in")
            for mutant in healthy.relay.possible if result.status is Status.PASS else ():
                # An event that a check sets off and does not listen to tells it nothing.
                if not mutant.request.startswith("mesh.event.") or mutant.request in heard:
                    meets[mutant].append((result.duration_ms, id))
    return {it: [id for _, id in sorted(meets[it])] for it in _without_repeats(sorted(meets))}


def _without_repeats(mutants: Sequence[Mutant]) -> Iterable[Mutant]:
    """What is around the content is changed for one success and one refusal of each service."""
    kinds: dict[object, object] = {}
    for it in mutants:
        of_envelope = it.path and it.path[0] not in ("payload", "error")
        service, kind = it.request.split(".")[:2], (it.request, it.outcome)
        if not of_envelope or kinds.setdefault((*service, it.outcome == OK), kind) == kind:
            yield it


async def try_mutants(meets: Mapping[Mutant, list[str]], labs: int = 2) -> list[Fate]:
    waiting, fates = sorted(meets, reverse=True), []
    last_killer: dict[str, str] = {}

    async def fate_of(mutant: Mutant, at: Bench) -> Fate:
        for id in sorted(meets[mutant], key=lambda id: id != last_killer.get(mutant.request)):
            result = await at.run(id, mutant)
            if result.status is not Status.PASS and not at.relay.changes:  # A busy machine.
                result = await at.run(id, mutant)
            # A skip is lost coverage, which holds a rollout. It is what an omission earns.
            if (result.status.is_red or result.cause is Cause.MISSING) and at.relay.changes:
                last_killer[mutant.request] = id
                return Fate(mutant, replace(result, messages=(), steps=()))
        return Fate(mutant, None)

    async def work() -> None:
        while waiting:
            async with bench() as at:
                while waiting and at.is_clean:
                    fate = await fate_of(waiting.pop(), at)
                    if not (fate.red or at.is_clean):
                        async with bench() as fresh:
                            fate = await fate_of(fate.mutant, fresh)
                    fates.append(fate)

    await asyncio.gather(*(work() for _ in range(labs)))
    return sorted(fates, key=lambda fate: fate.mutant)


def lawful(mutant: Mutant) -> bool:
    return any(fnmatchcase(str(mutant), pattern) for pattern in _lawful_patterns())


@cache
def _lawful_patterns() -> list[str]:
    files = sorted(Path(__file__).with_name("lawful").glob("*.toml"))
    entries = [entry for it in files for entry in tomllib.loads(it.read_text())["lawful"]]
    assert all(entry["section"] and entry["why"] for entry in entries)
    return [pattern for entry in entries for pattern in entry["mutants"]]
