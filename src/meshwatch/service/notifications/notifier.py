"""One target's notifications, from its events to each receiver."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from meshwatch.engine.events import NOTIFYING, Event, Notice, Started
from meshwatch.model.errors import InputError
from meshwatch.model.records import pack
from meshwatch.model.target import Target
from meshwatch.model.text import span
from meshwatch.service.notifications.announcer import REMIND_SECONDS, Announced, Announcer
from meshwatch.service.notifications.outbox import FORMAT, Letter, Outbox, read_outbox
from meshwatch.service.notifications.receivers import NotDelivered, Receiver
from meshwatch.store import places
from meshwatch.store.files import try_lock, write_atomically
from meshwatch.verdict.decision import Verdict
from meshwatch.wire.waiting import end_tasks, first_of, uninterrupted

_POLL_SECONDS = 1.0
FIRST_RETRY, _SLOWEST_RETRY, _LONGEST_RETRY_AFTER = 1.0, 300.0, 3600.0
_RISK = "a restart may lose or repeat a notification"


class Notifier:
    """Give it every event of one target, on the event loop in which `run()` runs."""

    def __init__(
        self,
        target: Target,
        receivers: Sequence[Receiver],
        verdict: Callable[[], Verdict],
        publish: Callable[[Notice], None],
        *,
        settle: float,
        remind: float = REMIND_SECONDS,
    ) -> None:
        """Raises InputError if another process has the outbox.

        verdict: as it stands, since a watcher that has died or hangs sends no event to say so
        publish: gets a notice whenever delivering or storing fails, or works again
        """
        self._name, self._verdict, self._publish = target.name, verdict, publish
        self._receivers = {it.key: it for it in receivers}
        self._path = places.target_dir(target) / "notifications.json"
        self._held = ExitStack()
        self._unreadable: str | None = None
        self._outbox = self._open().without_delivered(set(self._receivers))
        self._stored: Outbox | None = None
        self._announcer = Announcer(self._outbox.told, settle=settle, remind=remind)
        self._has_mail = {key: asyncio.Event() for key in self._receivers}
        self._storing = asyncio.Lock()
        self._problems: dict[str, str | None] = {}

    def on_event(self, event: Event) -> None:
        self._announcer.on_event(event)
        if isinstance(event, Started):  # Readers have lost our notices, so publish them again.
            self._problems.clear()

    async def run(self) -> None:
        """Until it is cancelled. A delivery that is under way then ends first."""
        senders = [asyncio.create_task(self._send_to(it)) for it in self._receivers.values()]
        with self._held:
            try:
                while True:
                    await uninterrupted(self._queue_news())
                    for has_mail in self._has_mail.values():
                        has_mail.set()
                    ended, _ = await asyncio.wait(senders, timeout=_POLL_SECONDS)
                    for sender in ended:
                        sender.result()
            finally:
                await uninterrupted(self._end(senders))

    def _open(self) -> Outbox:
        now, lock = time.time(), None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if lock := try_lock(self._path.with_suffix(".lock")):
                self._held.enter_context(lock)
                return read_outbox(self._path, now)
        except (InputError, OSError) as error:
            self._unreadable = f"cannot use the outbox: {error}; mend or delete it, and restart"
            return Outbox(FORMAT, Announced(now))
        raise InputError(
            f"another watcher sends the notifications for {self._name}; stop it, or give this one "
            "a data folder of its own with XDG_DATA_HOME"
        )

    async def _queue_news(self) -> None:
        news = self._announcer.poll(self._verdict(), time.time())
        self._outbox = self._outbox.with_news(self._announcer.told, news)
        await self._store()

    async def _store(self) -> None:
        async with self._storing:
            if self._unreadable:
                self._report("outbox", self._unreadable)
            if self._unreadable or (outbox := self._outbox) == self._stored:
                return
            try:
                await asyncio.to_thread(write_atomically, self._path, pack(outbox), private=True)
            except InputError as error:
                self._report("outbox", f"{error}; {_RISK}")
            else:
                self._stored = outbox
                self._report("outbox", None)

    async def _send_to(self, receiver: Receiver) -> None:
        has_mail, pause = self._has_mail[receiver.key], FIRST_RETRY
        while True:
            await first_of(has_mail)
            has_mail.clear()
            while letter := self._outbox.next_for(receiver.key):
                try:
                    await uninterrupted(self._deliver(letter, receiver))
                except NotDelivered as error:
                    wait = max(pause, min(error.retry_after, _LONGEST_RETRY_AFTER))
                    again = f"trying again in {span(wait)}"
                    self._report(receiver.key, f"cannot notify {receiver.label}: {error}; {again}")
                    await asyncio.sleep(wait)
                    pause = min(2 * pause, _SLOWEST_RETRY)
                else:
                    pause = FIRST_RETRY
                    self._report(receiver.key, None)

    async def _deliver(self, letter: Letter, receiver: Receiver) -> None:
        await self._store()  # First, or a restart could announce it again under another id.
        body = letter.notification.to_json(self._name, time.time()) | {"id": letter.id}
        await receiver.deliver(json.dumps(body).encode())
        delivered = self._outbox.after_delivery(letter.id, receiver.key)
        self._outbox = delivered.without_delivered(set(self._receivers))
        await self._store()

    async def _end(self, senders: list[asyncio.Task[None]]) -> None:
        await self._queue_news()
        await end_tasks(senders)

    def _report(self, topic: str, problem: str | None) -> None:
        if self._problems.get(topic) != problem:
            self._problems[topic] = problem
            self._publish(Notice(f"{NOTIFYING} {topic}", problem))
