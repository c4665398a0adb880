"""The messages that some receiver has yet to take, and what people have been told, in one file.

So a restart neither loses a message nor announces again what was announced before.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.model.records import BadRecord, load
from meshwatch.protocol.jsontext import dig
from meshwatch.service.notifications.announcer import Announced
from meshwatch.service.notifications.notification import Notification, Occasion
from meshwatch.store.files import read_json

FORMAT = 1
MOST_WAITING = 200


@dataclass(frozen=True)
class Letter:
    id: str
    notification: Notification
    taken_by: tuple[str, ...] = ()
    """The keys of the receivers that have it. Any other gets it, even one added later."""


@dataclass(frozen=True)
class Outbox:
    format: int
    told: Announced
    letters: tuple[Letter, ...] = ()

    def with_news(self, told: Announced, news: list[Notification]) -> "Outbox":
        """Past the limit the oldest reminders go first, and then the oldest of the rest."""
        letters = [*self.letters, *(Letter(os.urandom(8).hex(), it) for it in news)]
        while len(letters) > MOST_WAITING:
            reminders = (it for it in letters if it.notification.event is Occasion.REMINDER)
            letters.remove(next(reminders, letters[0]))
        return Outbox(FORMAT, told, tuple(letters))

    def next_for(self, receiver: str) -> Letter | None:
        return next((it for it in self.letters if receiver not in it.taken_by), None)

    def after_delivery(self, id: str, receiver: str) -> "Outbox":
        letters = (
            replace(it, taken_by=(*it.taken_by, receiver)) if it.id == id else it
            for it in self.letters
        )
        return replace(self, letters=tuple(letters))

    def without_delivered(self, receivers: set[str]) -> "Outbox":
        letters = (it for it in self.letters if not receivers <= {*it.taken_by})
        return replace(self, letters=tuple(letters))


def read_outbox(path: Path, now: float) -> Outbox:
    """A first one starts from `now`, and announces none of the history's earlier rollouts."""
    if not os.access(path, os.F_OK):
        return Outbox(FORMAT, Announced(now))
    document = read_json(path)
    if isinstance(format := dig(document, "format"), int) and format > FORMAT:
        raise InputError(f"{path} is from a newer meshwatch")
    try:
        return load(Outbox, document)
    except BadRecord as error:
        raise InputError(f"{path} is damaged: {error}") from None
