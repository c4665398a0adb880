"""Generating and shrinking, both by Hypothesis. Every use of its private parts is here.

Its public entry points own the calling thread, reseed the global `random`, and can shrink only
what they have just generated. We shrink fixed and stored sequences too, between awaited calls.
"""

import os
import re
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.control import BuildContext
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture import providers
from hypothesis.internal.conjecture.data import ConjectureData
from hypothesis.internal.conjecture.junkdrawer import find_integer
from hypothesis.internal.conjecture.shrinking import Collection, Integer
from hypothesis.internal.constants_ast import Constants

from meshwatch.explore.steps import PLACEHOLDER, Call, Sequence, calls_in, sequence

T = TypeVar("T")
Path = tuple[Any, ...]
"""A call's number in its sequence, and then the way to a value in its arguments."""

# It would store caches in the working folder, and mix in constants from whichever of our modules
# are loaded, so that one seed gave other sequences in another process.
set_hypothesis_home_dir(os.devnull)
providers._get_local_constants = Constants
_ONE_AT_A_TIME = threading.Lock()
_GONE = object()
_SHORT_TAIL = 3


def generate(strategy: st.SearchStrategy[T], seed: int, count: int) -> list[T]:
    """The same for the same seed. It may be called from any thread."""
    found: list[T] = []
    random = Random(seed)
    with _ONE_AT_A_TIME:
        while len(found) < count:
            data = ConjectureData(random=random)
            with (
                suppress(StopTest, UnsatisfiedAssumption),
                BuildContext(data, wrapped_test=generate),
            ):
                found.append(data.draw(strategy))
    return found


class Shrinking:
    """Offers Hypothesis the calls, then the members, then the text and numbers of a sequence.

    `fails` runs a candidate on the mesh, and ends the search by raising when the budget is spent.
    """

    def __init__(
        self,
        steps: Sequence,
        is_lawful: Callable[[Call], bool],
        fails: Callable[[Sequence], Awaitable[bool]],
    ) -> None:
        self.steps, self._is_lawful, self._fails = steps, is_lawful, fails

    async def fewer_calls(self, last: Call | None, is_read: Callable[[Call], object]) -> None:
        """`last` drew the wrong answer. The cheapest guesses come first: that it takes only the
        latest writes, or else only the latest steps."""
        whole = self.steps
        writes = _only_writes(whole, last, is_read)
        await self._tail(writes, 2 * len(writes))
        if self.steps is whole:
            await self._tail(whole, _SHORT_TAIL)

    async def last_write(self, last: Call | None, is_read: Callable[[Call], object]) -> None:
        """Only the likeliest guess, for when each try is costly."""
        await self._try(_only_writes(self.steps, last, is_read)[-2:])

    async def smaller(self, field: str) -> None:
        """`field` is the one that was wrong, so members of that name are the likeliest cause."""
        await self._drop([(number,) for number, _ in enumerate(calls_in(self.steps))])
        await self._try(sequence(*calls_in(self.steps)))
        named, depth = set(re.findall(r"\w+", field)), 2
        while paths := [path for path, _ in _values(self.steps) if len(path) == depth]:
            spare = [it for it in paths if self._lawful(_with(self.steps, {it: _GONE}))]
            others = [it for it in spare if isinstance(it[-1], str) and it[-1] not in named]
            if await self._try(_with(self.steps, dict.fromkeys(others, _GONE))):
                continue
            await self._drop(spare)
            depth += 1
        for path, value in sorted(_values(self.steps), key=lambda it: it[0][-1] in named):
            if isinstance(value, str) and not PLACEHOLDER.search(value):
                await self._shorten(path, value)
            elif type(value) is int and value > 0:
                await self._lower(value, partial(_with_one, self.steps, path, int))

    async def _tail(self, steps: Sequence, most: int) -> None:
        def lengthen(fails: Callable[[int], bool]) -> int:
            return find_integer(lambda it: it <= most and not fails(min(it + 1, len(steps))))

        await self._search(lengthen, lambda count: steps[-count:])

    async def _drop(self, paths: list[Path]) -> None:
        whole = self.steps

        def keeping(kept: frozenset[int]) -> Sequence:
            return _with(whole, {it: _GONE for n, it in enumerate(paths) if n not in kept})

        await self._search(
            lambda fails: Collection.shrink(  # type: ignore[no-untyped-call]
                range(len(paths)),
                lambda kept: fails(frozenset(kept) - {-1}),
                ElementShrinker=_NoShrinking,
                min_size=0,
                from_order=lambda _: -1,
            ),
            keeping,
        )

    async def _shorten(self, path: Path, text: str) -> None:
        await self._lower(len(text), partial(_with_one, self.steps, path, lambda n: text[:n]))
        left = dict(_values(self.steps))[path]
        tail = partial(_with_one, self.steps, path, lambda n: left[len(left) - n :])
        await self._lower(len(left), tail)

    async def _lower(self, number: int, build: Callable[[int], Sequence]) -> None:
        await self._search(
            lambda fails: Integer.shrink(number, fails),  # type: ignore[no-untyped-call]
            build,
        )

    async def _search(
        self, shrink: Callable[[Callable[[T], bool]], object], build: Callable[[T], Sequence]
    ) -> None:
        """A shrinker cannot await. So it is started again with each new answer that it needs."""
        known: dict[T, bool] = {}
        while True:
            try:
                shrink(known.__getitem__)
                return
            except KeyError as unknown:
                (asked,) = unknown.args
            known[asked] = await self._try(build(asked))

    async def _try(self, steps: Sequence) -> bool:
        if steps and steps != self.steps and self._lawful(steps) and await self._fails(steps):
            self.steps = steps
            return True
        return False

    def _lawful(self, steps: Sequence) -> bool:
        before = {id(call) for call in calls_in(self.steps)}
        return all(id(call) in before or self._is_lawful(call) for call in calls_in(steps))


class _NoShrinking:
    @staticmethod
    def shrink(*_: object) -> None:
        pass


def _only_writes(steps: Sequence, last: Call | None, is_read: Callable[[Call], object]) -> Sequence:
    """The writes, and then `last` if it is a read."""
    writes = (tuple(it for it in step if not is_read(it)) for step in steps)
    return sequence(*writes, (last,) if last and is_read(last) else ())


def _values(steps: Sequence) -> Iterator[tuple[Path, Any]]:
    def within(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if isinstance(value, dict | list):
            for name, it in value.items() if isinstance(value, dict) else enumerate(value):
                yield (*path, name), it
                yield from within(it, (*path, name))

    for number, call in enumerate(calls_in(steps)):
        yield from within(call.args, (number,))


def _with_one(steps: Sequence, path: Path, make: Callable[[int], Any], number: int) -> Sequence:
    return _with(steps, {path: make(number)})


def _with(steps: Sequence, changes: dict[Path, Any]) -> Sequence:
    touched = {path[:length] for path in changes for length in range(1, len(path))}

    def changed(value: Any, path: Path) -> Any:
        if path not in touched:
            return changes.get(path, value)
        if isinstance(value, Call):
            return replace(value, args=changed(value.args, path))
        members = value.items() if isinstance(value, dict) else enumerate(value)
        new = ((name, changed(it, (*path, name))) for name, it in members)
        kept = {name: it for name, it in new if it is not _GONE}
        return kept if isinstance(value, dict) else list(kept.values())

    calls = (changed(call, (number,)) for number, call in enumerate(calls_in(steps)))
    regrouped = ([next(calls) for _ in step] for step in steps)
    return sequence(*(tuple(it for it in step if it is not _GONE) for step in regrouped))
