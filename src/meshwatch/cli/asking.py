"""Asking about a target's record, be it on this machine or with a watcher."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TypeVar, cast

from meshwatch.cli.attach import use_watcher
from meshwatch.cli.target_options import TargetChoice
from meshwatch.cli.terminal import warn
from meshwatch.engine.questions import Question
from meshwatch.engine.watchers.answers import answer_from
from meshwatch.model.target import TargetInfo
from meshwatch.model.text import printable
from meshwatch.store.attachment import Attachment
from meshwatch.store.history import existing_history
from meshwatch.verdict.decision import Verdict

T = TypeVar("T")


class Source(NamedTuple):
    target: TargetInfo
    answer: Callable[[Question[Any]], Any]
    verdict: Verdict | None = None
    """A watcher's live verdict. Unlike its record, this shows that its monitor hangs."""

    def ask(self, question: Question[T]) -> T:
        return cast(T, self.answer(question))


@contextmanager
def record_of(where: TargetChoice, watcher: Attachment | None) -> Iterator[Source]:
    if watcher:
        told = use_watcher(watcher, where, lambda it: it.standing())
        yield Source(
            told.target,
            lambda question: use_watcher(watcher, where, lambda it: it.ask(question)),
            told.verdict,
        )
        return
    target = where.named()
    with closing(existing_history(target)) as history:
        yield Source(target.info, lambda question: answer_from(history, question))


def warn_of_damage(whose: object, tables: Iterable[str]) -> None:
    if said := " and ".join(sorted(tables)):
        warn(printable(f"the history {whose} has malformed {said}, which are left out"))
