"""Measuring, seldom, how much time or room is left of all that can run out."""

import asyncio
import math
from collections.abc import Callable

from meshwatch.engine import clock
from meshwatch.engine.events import Event, HeadroomMeasured
from meshwatch.engine.watch.pacing import OverQuota, Pacer
from meshwatch.mesh.headroom import expiry
from meshwatch.mesh.headroom.room import room
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import Quota
from meshwatch.model.headroom import Headroom, Resource
from meshwatch.wire.tap import Tap

EVERY_SECONDS, MAILBOX_SECONDS = 3600.0, 6 * 3600.0
_SOONEST_AGAIN = 300.0
_COSTS = {Quota.MESSAGES: 6, Quota.BYTES: 256}


class HeadroomWatch:
    def __init__(self, session: Session, pacer: Pacer, publish: Callable[[Event], None]) -> None:
        self._session, self._pacer, self._publish = session, pacer, publish
        self._measured: list[Headroom] = []
        self._published: tuple[Headroom, ...] = ()
        self._measured_at = self._mailboxes_at = -math.inf
        self._in_doubt = False

    def invalidate(self) -> None:
        """The mesh may have changed, so measure again soon."""
        self._in_doubt = True

    def publish_changes(self) -> None:
        """The credentials are read anew, which costs the mesh nothing."""
        headroom = (*expiry.credentials(self._session), *self._measured)
        if headroom != self._published:
            self._published = headroom
            self._publish(HeadroomMeasured(headroom))

    async def measure_if_due(self) -> None:
        now, session = clock.now(), self._session
        if now < self._measured_at + (_SOONEST_AGAIN if self._in_doubt else EVERY_SECONDS):
            return
        each_mailbox = self._in_doubt or now >= self._mailboxes_at + MAILBOX_SECONDS
        self._measured_at, self._in_doubt = now, False
        try:
            ticket = self._pacer.admit(_COSTS, _SOONEST_AGAIN)
        except OverQuota:
            return
        tap = Tap(session.target.patience)
        try:
            certificates, left = await asyncio.gather(
                expiry.certificates(session), room(session, tap, each_mailbox=each_mailbox)
            )
        finally:
            self._pacer.settle(ticket, tap.sent)
        if each_mailbox:
            self._mailboxes_at = now
        else:
            left += (it for it in self._measured if it.what is Resource.MAILBOXES)
        # A warning outlasts a look that fails, as each does once a certificate has expired.
        warnings = {it.key: it for it in self._measured if it.low}
        self._measured = [
            warnings.get(it.key, it) if it.low is None and it.used is None else it
            for it in (*certificates, *left)
        ]
        self.publish_changes()
