"""A durable reader that acknowledges no item, so that each read shows all that the stream still
holds for it. One that took its items would not notice a later purge."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

from meshwatch.protocol.jsontext import Json, encode, parse_object
from meshwatch.rollout.traffic.ledger import Reading, digest_of
from meshwatch.rollout.traffic.routes import Route
from meshwatch.wire import jetstream
from meshwatch.wire.errors import BadAnswer, Silence
from meshwatch.wire.jetstream import described, number_in
from meshwatch.wire.link import Delivery, Link

ACK_WAIT = 0.25
"""Seconds after which what was read can be read again."""
IDLE_SECONDS = 600
"""The reader expires when it has not been used for so long, as after a crash."""
_MOST_ITEMS = 50_000
_PULL_SECONDS = 4 * ACK_WAIT
_PULL_EXPIRED = 408
_TOO_MANY_PENDING = 10121


class Reader:
    def __init__(self, route: Route, limits: Json) -> None:
        self._route = route
        self._name = f"{route.stream}.{route.consumer}"
        allowed = number_in(limits, "consumer_limits", "inactive_threshold") / 10**9
        self._idle_limit = min(allowed or math.inf, IDLE_SECONDS)
        self._most = _MOST_ITEMS
        self._used = time.time()

    @property
    def is_due(self) -> bool:
        """Whether to use it now, so that it does not expire."""
        return time.time() - self._used > self._idle_limit / 10

    async def has_expired(self, link: Link) -> bool:
        """Whether it is gone, and we left it alone for long enough to explain that."""
        return time.time() - self._used >= self._idle_limit and await self.state(link) is None

    async def state(self, link: Link) -> Json | None:
        return described(await jetstream.call(link, f"CONSUMER.INFO.{self._name}"))

    async def ensure(self, link: Link) -> bool:
        """Make it unless it exists. False if there is no such stream."""
        route, config = self._route, self._config()
        made = await jetstream.ensure_consumer(link, route.stream, route.consumer, **config)
        if jetstream.error_code(made) == _TOO_MANY_PENDING and self._most:
            self._most = 0  # Which asks for as many as the stream, account and broker allow.
            return await self.ensure(link)
        return described(made) is not None

    async def acknowledge_one(self, link: Link) -> None:
        """As it restarts, nats-server 2.9.15 or older may purge an interest stream up to where
        other consumers have acknowledged, overlooking any that has never done so."""
        route = self._route
        if first := await jetstream.pull(link, route.stream, route.consumer, link.tap.patience):
            await jetstream.acknowledge(link, first)

    async def keep_alive(self, link: Link) -> None:
        await jetstream.pull(link, self._route.stream, self._route.consumer)
        self._used = time.time()

    async def read(self, link: Link, wanted: Iterable[int]) -> Reading:
        """Pull until each of the digests `wanted` has come, or the reader has no more to give."""
        reading, awaited = Reading(), set(wanted)
        statuses: list[int] = []

        def on_delivery(delivery: Delivery) -> None:
            if delivery.status:
                statuses.append(delivery.status)
                return
            with suppress(BadAnswer):  # Anyone may write to a reply subject.
                seq = jetstream.sequence_of(delivery)
                reading.places[digest := digest_of(parse_object(delivery.data))].add(seq)
                awaited.discard(digest)

        inbox, subject = link.new_inbox(), f"CONSUMER.MSG.NEXT.{self._name}"
        pull = encode({"batch": 4 * _MOST_ITEMS, "expires": int(_PULL_SECONDS * 10**9)})
        arrivals = await link.subscribe(inbox, callback=on_delivery, tapped=False)
        try:
            await link.publish(f"{await jetstream.api(link)}.{subject}", pull, reply=inbox)
            async with link.tap.waiting("our items", _PULL_SECONDS + 2 * link.tap.patience):
                await link.until(lambda: bool(statuses) or not awaited)
        finally:
            await arrivals.close()
        if awaited and statuses != [_PULL_EXPIRED]:
            raise Silence(f"JetStream ended the read with status {statuses[0]}", "broker")
        self._used = time.time()
        if awaited and (state := await self.state(link)) and not number_in(state, "num_pending"):
            all_came = number_in(state, "num_ack_pending") <= reading.size
            starting = link.server.cluster is not None and jetstream.is_blank(state)
            reading.whole = all_came and not starting
        return reading

    async def expire(self, link: Link) -> None:
        """Have it expire at once, which needs no grant to delete it."""
        if state := await self.state(link):
            config = state["config"] | {"inactive_threshold": int(ACK_WAIT * 10**9)}
            request = {"stream_name": self._route.stream, "config": config}
            await jetstream.call(link, f"CONSUMER.DURABLE.CREATE.{self._name}", request)

    def _config(self) -> Json:
        return {
            "ack_wait": int(ACK_WAIT * 10**9),
            "max_deliver": -1,
            "max_ack_pending": self._most,
            "inactive_threshold": int(self._idle_limit * 10**9),
        } | ({} if self._route.to else {"filter_subject": self._route.subject})
