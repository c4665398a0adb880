"""The events that a reader has yet to take. They stay few however long it stalls."""

import asyncio
from collections.abc import Hashable

from meshwatch.engine import events

MOST_UNREAD = 2000


class Backlog:
    def __init__(self) -> None:
        self.has_news = asyncio.Event()
        self._unread: list[events.Event] = []

    def add(self, event: events.Event) -> None:
        self._unread.append(event)
        self.has_news.set()
        if len(self._unread) > MOST_UNREAD:  # The history keeps what is dropped here.
            latest = {subject_of(it): it for it in self._unread}
            self._unread = [it for it in self._unread if latest[subject_of(it)] is it]

    def drain(self) -> list[events.Event]:
        self.has_news.clear()
        news, self._unread = self._unread, []
        return news


def subject_of(event: events.Event) -> Hashable:
    """The same for two events if the later one supersedes the earlier."""
    match event:
        case events.CheckFinished(result):
            about: Hashable = result.id, result.counts
        case events.Marked(marker):
            about = marker.automatic
        case events.FactStored(entry):
            about = type(entry.fact).__name__
        case events.BrokersSeen(outage=outage):
            about = bool(outage)
        case _:
            about = getattr(event, "id", None) or getattr(event, "topic", None)
    return type(event).__name__, about
