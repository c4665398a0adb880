"""Sending items down one open path, across outages, and reading them back."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from meshwatch.engine.watch.pacing import OverQuota, Pacer
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import Quota
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.result import Traffic
from meshwatch.model.traffic import Fate, PathCount
from meshwatch.protocol import envelope
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.rollout.traffic.ledger import Item, Ledger, Reading, digest_of
from meshwatch.rollout.traffic.reader import Reader
from meshwatch.rollout.traffic.routes import Route
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Silence, WireError
from meshwatch.wire.jetstream import described, number_in
from meshwatch.wire.link import Link
from meshwatch.wire.tap import Tap

FAILURES = (WireError, Missing, Unusable, InputError, OverQuota, OSError)
"""All that the mesh, the credential, a budget or this machine can put in the way."""

INTERVAL = 0.5
# After so many, the pauses grow with the rollout's age, so that a day makes 10,000 items.
_ITEMS_AT_FULL_RATE = 1800
_ITEMS_A_CHARGE = 20
_CHARGE = {Quota.MESSAGES: 2 * _ITEMS_A_CHARGE, Quota.BYTES: 600 * _ITEMS_A_CHARGE}
_FAILURES_A_BROKER = 4
_GROWTH_PAUSES = (0, 0.02, 0.1, 0.3)
# Multiples of the timeout. A broker that is still loading its store says "no such stream", so that
# answer must last longer than an item's absence before it counts as a loss.
_ACK_SHARE, _LOST_AFTER, _LOST_WITH_STREAM_AFTER = 0.2, 0.4, 3
_AS_SPECIFIED = {"max_age": 86400 * 10**9}


class Sender:
    def __init__(self, session: Session, pacer: Pacer, route: Route, limits: Json | None) -> None:
        """limits: the stream's configuration before the deploy, if we may read it"""
        self._session, self._pacer, self._route = session, pacer, route
        self._tap = Tap(session.target.patience, listener=lambda _: None)
        self._link: Link | None = None
        self._connections = self._failures = self._paid_for = 0
        self._charged = Traffic()
        self._last_seq: int | None = None
        """Of a mailbox, unless an item may have reached it since we looked."""
        self._turn = asyncio.Lock()
        self._ledger = Ledger(limits or _AS_SPECIFIED, acknowledged=route.to is None)
        self._reader = Reader(route, limits or {})
        self._describable = limits is not None

    async def open(self) -> None:
        """Make the reader, and send the first item."""
        if not await self._reader.ensure(await self._connected()):
            raise Missing(f"the mesh has no stream {self._route.stream}")
        await self._send()
        if not self._route.to and self._ledger.items[0].seq:
            self._ledger.items.clear()  # Once acknowledged, it is no longer kept.
            await self._reader.acknowledge_one(await self._connected())
            await self._send()

    async def keep_sending(self) -> None:
        began = time.monotonic()
        while True:
            age = time.monotonic() - began
            await asyncio.sleep(max(INTERVAL, age / _ITEMS_AT_FULL_RATE))
            async with self._turn:
                with suppress(*FAILURES):
                    await self._send()

    async def account(self, path: str) -> PathCount:
        """Send one more item, and read back all that are confirmed."""
        async with self._turn:
            trouble, latest = "", len(self._ledger.items)
            for step in (self._send, self._read):
                try:
                    await step()
                except FAILURES as error:
                    trouble = str(error)
            storing = any(it.received for it in self._ledger.items[latest:])
            return replace(self._ledger.count(path), storing=storing, trouble=trouble)

    async def awaits_audit(self) -> bool:
        """Whether this is a mailbox, and the server's audit is not known to read it."""
        if self._route.to is None:
            return False
        async with self._turn:
            with suppress(*FAILURES):
                verb = f"CONSUMER.INFO.{self._route.stream}.audit_witness"
                return described(await jetstream.call(await self._connected(), verb)) is None
        return True

    async def expire_reader(self) -> None:
        with suppress(*FAILURES):  # It expires anyway.
            await self._reader.expire(await self._connected())

    async def close(self) -> None:
        if self._link:
            await self._link.close()
        with suppress(*FAILURES):
            self._charge({})

    async def _send(self) -> None:
        items = self._ledger.items
        if len(items) >= self._paid_for:
            self._charge(_CHARGE)
            self._paid_for += _ITEMS_A_CHARGE
        items.append(item := Item(time.time()))
        self._failures += 1
        link = await self._connected()
        if self._reader.is_due and await self._ensure_reader(link):
            await self._reader.keep_alive(link)
        route = self._route
        payload = route.payload | {"data": {"number": len(items)}}
        dialect = self._session.survey.dialect
        message = envelope.build("emit", route.sender, dialect, payload=payload, to=route.to)
        item.digest, item.fate = digest_of(message), Fate.UNTOLD
        await (self._post if route.to else self._publish)(link, item, encode(message))
        self._failures = 0

    async def _post(self, link: Link, item: Item, data: bytes) -> None:
        """A mailbox acknowledges nothing, so its growth is the confirmation."""
        before, self._last_seq = self._last_seq, None
        try:
            before = await self._newest(link) if before is None else before
        finally:
            await link.publish(self._route.subject, data)
        for pause in _GROWTH_PAUSES:
            await asyncio.sleep(pause)
            if (newest := await self._newest(link)) != before:
                self._last_seq = newest
                if newest == before + 1:
                    item.confirm(newest)
                return
        item.fate = Fate.IGNORED

    async def _publish(self, link: Link, item: Item, data: bytes) -> None:
        try:
            within = _ACK_SHARE * self._tap.patience
            answer = parse_object(
                (await link.request(self._route.subject, data, within=within)).data
            )
        except Silence:
            item.fate = Fate.IGNORED if await self._is_up(link) else Fate.UNTOLD
            raise
        if dig(answer, "error"):
            item.fate = Fate.REFUSED
            if not self._ledger.refuses_when_full and await self._is_up(link):
                item.fate = Fate.IGNORED
        elif dig(answer, "stream") == self._route.stream and (seq := number_in(answer, "seq")):
            item.confirm(seq)
        if self._ledger.capped:
            await self._stream(link)

    async def _read(self) -> None:
        link, ledger = await self._connected(), self._ledger
        if not await self._ensure_reader(link):
            patience = _LOST_WITH_STREAM_AFTER * self._tap.patience
            ledger.settle(Reading(whole=True), time.time(), patience)
            raise Missing(f"the stream {self._route.stream} is gone")
        reading = await self._reader.read(link, (it.digest for it in ledger.expected()))
        if reading.whole and self._describable:
            stream = await self._stream(link)  # A cap may have acted during the read.
            if self._route.to:  # Check the reading against the stream's own count.
                reading.whole = number_in(stream, "state", "messages") <= reading.size
        ledger.settle(reading, time.time(), _LOST_AFTER * self._tap.patience)

    async def _ensure_reader(self, link: Link) -> bool:
        """Gives whether the stream exists."""
        if not self._route.to and await self._reader.has_expired(link):
            self._ledger.abandon()
        return await self._reader.ensure(link)

    async def _newest(self, link: Link) -> int:
        if (stream := await self._stream(link)) is None:
            raise Missing("the mailbox is gone")
        return number_in(stream, "state", "last_seq")

    async def _is_up(self, link: Link) -> bool:
        """In a cluster a consumer can answer while its stream has no leader."""
        if self._describable:
            return await self._stream(link) is not None
        return link.server.cluster is None and await self._reader.state(link) is not None

    async def _stream(self, link: Link) -> Json | None:
        stream = described(await jetstream.call(link, f"STREAM.INFO.{self._route.stream}"))
        if stream:
            self._ledger.observe(stream.get("state", {}))
        return stream

    async def _connected(self) -> Link:
        """A broker that is leaving, or that serves us nothing, is given up for the next."""
        link, urls = self._link, self._session.urls
        if link:
            if not (link.failure or link.lame_duck.is_set() or self._failures > _FAILURES_A_BROKER):
                return link
            await link.close()
        self._link, self._failures, self._last_seq = None, 0, None
        access, credential = Access(self._session, self._tap), self._session.credential()
        for left in reversed(range(len(urls))):
            url = urls[self._connections % len(urls)]
            self._connections += 1
            try:
                self._link = await access.connect_as("traffic", credential, url=url)
                return self._link
            except WireError:
                if not left:
                    raise
        raise Missing("needs a broker: set MESH_WS_URL")

    def _charge(self, ahead: dict[Quota, int]) -> None:
        """Count what was sent against the daily budgets. Raises OverQuota if `ahead` won't fit."""
        ticket, sent = self._pacer.admit(ahead, 0), self._tap.sent
        self._pacer.settle(
            ticket, Traffic(*(a - b for a, b in zip(sent, self._charged, strict=True)))
        )
        self._charged = sent
