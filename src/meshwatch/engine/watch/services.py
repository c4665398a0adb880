"""Noticing that the services have gone or restarted, which the brokers do not show.

Presence is kept in memory, so every loop leaves a spare node there and asks for it now and then:
once it is forgotten, the server has restarted. A rollout also asks each part over and over, to time
how long it is away. The HTTP API is left out of that, since the checks need all its calls.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle

from meshwatch.agent.client import Client
from meshwatch.engine import clock
from meshwatch.engine.run.stalls import Stalls
from meshwatch.engine.watch.supervisor import Supervisor
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.facts import TimeAway
from meshwatch.model.mesh import broker_names
from meshwatch.model.pace import ALERT_SECONDS
from meshwatch.model.timeline import Marker
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.verdict.fold import AFTERSHOCK_SECONDS
from meshwatch.wire.errors import NotGranted, Throttled, Unreachable, WireError
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import first_of

# Seconds between questions: in a gate, on an unpaced lab, on alert, and otherwise.
_CLOSE_SECONDS, _LAB_SECONDS, ALERT_PAUSE, QUIET_PAUSE = 1.0, 0.25, 4.0, 120.0
_BEAT_SECONDS = 10.0
# A server may drop a node from presence once it has been silent for this long.
_PRESENCE_SECONDS = 60.0
_REFUSED_SECONDS = 60.0
_KEYS_A_PART = 2
# One lost answer is no outage.
_MISSES = 2
_PRESENCE = "presence"

Question = Callable[[Link], Awaitable[bool]]


@dataclass
class _Part:
    question: Question
    url: str | None = None
    """Set for a broker."""
    asked: float = -math.inf
    """When the latest request that has since been answered or timed out was sent."""
    answered: float = -math.inf
    misses: int = 0
    """Unanswered requests in a row. A part that has never answered has none: it is absent."""
    missed_since: float = 0
    seconds_missed: float = 0
    wake: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_away(self) -> bool:
        return self.misses >= _MISSES

    def seconds_away(self) -> float:
        ongoing = clock.now() - self.missed_since if self.misses else 0
        return round(self.seconds_missed + ongoing, 1)

    def note(self, asked: float, answered: bool) -> None:
        """A silence is known only after a timeout, so a later question may have overtaken it."""
        if answered:
            if self.misses and asked > self.missed_since:
                self.seconds_missed += asked - self.missed_since
                self.misses = 0
            self.answered = max(self.answered, asked)
        elif asked > self.answered > -math.inf:
            self.missed_since = min(self.missed_since, asked) if self.misses else asked
            self.misses += 1
        self.asked = max(self.asked, asked)


class ServiceWatch:
    def __init__(
        self,
        session: Session,
        tasks: Supervisor,
        stalls: Stalls,
        on_marker: Callable[[Marker], None],
        *,
        closely: bool,
        settle: float,
    ) -> None:
        self._session, self._tasks, self._stalls = session, tasks, stalls
        self._on_marker, self._closely, self._settle = on_marker, closely, settle
        self._interval = _LAB_SECONDS if session.target.lab_unpaced else _CLOSE_SECONDS
        self._parts: dict[str, _Part] = {}
        self._changed = self._beaten = -math.inf
        self._spare_since = math.inf
        """Since when presence has been known to hold our spare node."""
        self._spare_lasts = _PRESENCE_SECONDS
        """For how long after a heartbeat it is known to do so."""
        self._alert_until = clock.now() + ALERT_SECONDS
        self._marked_away = False
        self.paused = False

    @property
    def has_spare_node(self) -> bool:
        return self._spare_since < math.inf

    def expect_spare_node(self) -> None:
        """Note that an earlier process saw the spare node in presence. Call this before `start`."""
        self._spare_since, self._spare_lasts = -math.inf, math.inf

    def start(self) -> None:
        if self._has(_PRESENCE):
            with suppress(InputError):  # No data folder means no key; the checks report that.
                self._watch(_PRESENCE, _Part(self._presence_question()))

    async def time_outages(self) -> None:
        """Ask every part from now on. Returns once each has had its first question."""
        key = self._session.keyring.derive("nobody").public
        for url in self._session.urls:
            self._watch(url, _Part(_ping, url))
        for name, subject, payload in (
            ("registry", subjects.manifest_get(key), {}),
            ("tasks", subjects.task_get("mw-none"), {}),
            ("feeds", subjects.FEED_GET, {"agent": key, "topic": "none"}),
            ("rooms", subjects.rooms("credential"), {}),
        ):
            if self._has(name):
                self._watch(name, _Part(self._question(name, subject, payload)))
        await self.look()

    def wake(self) -> None:
        """Ask now, and often for a while."""
        self._alert_until = clock.now() + ALERT_SECONDS
        for part in self._parts.values():
            part.wake.set()

    async def look(self) -> None:
        """Ask now, and wait a while for the answers."""
        now = clock.now()
        self.wake()
        await _until(
            lambda: all(it.asked >= now for it in self._parts.values()),
            self._session.target.patience,
        )

    async def until_all_answer(self, seconds: float) -> None:
        now, there = clock.now(), [it for it in self._parts.values() if it.answered > -math.inf]
        self.wake()
        await _until(lambda: all(it.answered > now for it in there), seconds)

    def disturbed_since(self, began: float) -> bool:
        """Whether a restart could explain a run's red. A part that stays away is no restart."""
        services = (it for it in self._parts.values() if it.misses and it.url is None)
        away = any(clock.now() < it.missed_since + self._settle for it in services)
        return away or self._changed > began - AFTERSHOCK_SECONDS

    def time_away(self) -> TimeAway:
        names = broker_names(self._session.urls, self._session.servers)
        timed = {name: it for name, it in self._parts.items() if it.answered > -math.inf}
        return TimeAway(
            {name: it.seconds_away() for name, it in timed.items() if it.url is None},
            {names.get(url, url): it.seconds_away() for url, it in timed.items() if it.url},
        )

    def _has(self, part: str) -> bool:
        lacks = part in self._session.target.lacks
        return not lacks and self._session.survey.parts.get(part) is not False

    def _question(self, part: str, subject: str, payload: Json) -> Question:
        call = self._caller(part)

        async def ask(link: Link) -> bool:
            return _is_there(await call(link).call(subject, payload))

        return ask

    def _presence_question(self) -> Question:
        call = self._caller(_PRESENCE)
        # Each history has its own, or the first process to notice would hide it from the others.
        spare = self._session.keyring.derive(f"spare-node-{self._session.target.key}")

        async def ask(link: Link) -> bool:
            asked = clock.now()
            answer = await call(link).call(subjects.PRESENCE_GET, {"node": spare.public})
            if "error" in answer:
                return _is_there(answer)
            age = asked - self._beaten
            if dig(answer, "payload", "last_seen") is not None:
                self._spare_since = min(self._spare_since, clock.now())
                if age < math.inf:
                    self._spare_lasts = max(self._spare_lasts, age + ALERT_PAUSE)
            elif asked > self._spare_since:
                self._spare_since, self._beaten = math.inf, -math.inf
                if age <= self._spare_lasts:
                    self._mark("the server restarted: presence has forgotten our spare node")
            if clock.now() > self._beaten + _BEAT_SECONDS:
                # "Offline" sets off no event, and makes no node look alive.
                node, self._beaten = Client(link, spare, self._session.survey.dialect), clock.now()
                beat = node.build("emit", {"node": node.id, "availability": "offline"})
                await node.publish(subjects.heartbeat(node.id), beat)
            return True

        return ask

    def _caller(self, part: str) -> Callable[[Link], Client]:
        """Keys take turns, since each may call 60 times a minute."""
        derive = self._session.keyring.derive
        keys = cycle([derive(f"outage-{part}-{it}") for it in range(_KEYS_A_PART)])
        return lambda link: Client(link, next(keys), self._session.survey.dialect)

    def _watch(self, name: str, part: _Part) -> None:
        self._parts[name] = part
        self._tasks.spawn(self._keep_asking(name, part))

    async def _keep_asking(self, name: str, part: _Part) -> None:
        """Questions go out on time whether or not the last was answered, so one that is lost
        costs one interval and not a whole timeout."""
        while True:
            began, pause = clock.now(), self._pause(part)
            try:
                async with Access(self._session, NoTap(self._session.target.patience)) as access:
                    link = await access.connect(name, url=part.url, fresh=True)
                    while not link.closed.is_set():
                        part.wake.clear()
                        if not self.paused:
                            self._tasks.spawn(self._ask(name, part, link))
                        # The shortest pause, however often it is woken.
                        await asyncio.sleep(self._interval / 4)
                        await first_of(part.wake, link.closed, within=self._pause(part))
            except (Missing, Unusable):
                part.note(began, False)
                pause = _REFUSED_SECONDS
            except WireError:
                part.note(began, False)
            except OSError:  # Our own machine's trouble.
                pass
            part.wake.clear()
            await first_of(part.wake, within=pause)

    def _pause(self, part: _Part) -> float:
        just_went = part.misses and clock.now() < part.missed_since + self._settle
        just_beaten = not self.has_spare_node and clock.now() < self._beaten + 2 * self._interval
        if self._closely or just_went or just_beaten:
            return self._interval * 3 / 4
        return ALERT_PAUSE if clock.now() < self._alert_until else QUIET_PAUSE

    async def _ask(self, name: str, part: _Part, link: Link) -> None:
        asked, broker_answered = clock.now(), False
        try:
            if part.url is None:  # A broker's own question is this ping.
                broker_answered = await _ping(link)
            answered = await part.question(link)
        except (Throttled, NotGranted):
            answered = True
        except Unreachable:
            return  # The attempt to reconnect counts the miss.
        except WireError:
            if self._stalls.starved(asked, self._session.target.patience):
                return  # This process stalled, so the timeout is not the service's.
            answered = False
        was_away = part.is_away
        part.note(asked, answered)
        if part.url is not None:
            return
        if part.is_away != was_away:
            self._changed = clock.now()
        # Behind a silent broker it may be our own network, which is no sign of a deploy.
        if part.is_away and broker_answered and not self._marked_away:
            self._marked_away = True
            self._mark(f"{name} stopped answering")
        elif self._marked_away and not any(it.is_away for it in self._parts.values() if not it.url):
            self._marked_away = False
            self._mark("the services answer again")

    def _mark(self, text: str) -> None:
        self._changed = clock.now()
        self._on_marker(Marker(time.time(), text, automatic=True, key=f"{text} {time.time():.0f}"))


def _is_there(answer: Json) -> bool:
    """Even a refusal shows that the service is there."""
    return dig(answer, "error", "retryable") is not True


async def _ping(link: Link) -> bool:
    await link.barrier()
    return True


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.02)
