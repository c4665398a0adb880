"""Removing what meshwatch created, at the end of a run or after a crash."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

from meshwatch.checks.base.holdings import HOLDINGS
from meshwatch.checks.harness.catalogue import checks_of
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing, Unusable
from meshwatch.protocol.keys import KeyPair
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import Throttled, WireError

# A long outage leaves many entries; they are worked off without tripping a rate limit.
LEFTOVERS_AT_ONCE = 20


@dataclass
class Cleaned:
    removed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    throttled: list[Throttled] = field(default_factory=list)
    """Why some of `failed` did."""


async def undo(access: Access, entries: Iterable[Entry]) -> Cleaned:
    """Undo `entries`, given newest first. What fails stays in the journal."""
    cleaned = Cleaned()
    entries = [entry for entry in entries if not entry.lock.closed]
    by_key: defaultdict[str, list[tuple[Entry, KeyPair]]] = defaultdict(list)
    for entry in entries:
        if (key := access.session.keyring.unseal(entry.sealed_key)) and entry.kind in HOLDINGS:
            by_key[key.public].append((entry, key))
        else:
            cleaned.failed.append(f"{entry.kind}: cannot read its journal entry {entry.path}")

    async def undo_in_turn(things: list[tuple[Entry, KeyPair]]) -> None:
        for entry, key in things:
            what = f"{entry.kind} of {key.public[:8]}…"
            try:
                await HOLDINGS[entry.kind].undo(access, key, entry.details)
            except (WireError, Missing, Unusable, OSError) as error:
                cleaned.failed.append(f"{what}: {error}")
                cleaned.throttled += [error] if isinstance(error, Throttled) else []
                if time.time() - entry.at > HOLDINGS[entry.kind].lapses_after:
                    entry.settle()
            else:
                cleaned.removed.append(what)
                entry.settle()

    try:
        await asyncio.gather(*map(undo_in_turn, by_key.values()))
    finally:
        for entry in entries:
            entry.abandon()
    return cleaned


async def remove_leftovers(session: Session) -> Cleaned:
    """Undo a batch of what dead runs left, and nothing that a living one owns."""
    checks_of(session.target)  # The checks' modules declare the kinds.
    batch: list[Entry] = []
    leased: set[str] = set()
    with ExitStack() as leases:
        for entry in session.journal.leftovers():
            key = session.keyring.unseal(entry.sealed_key)
            # The key may be in use again, and its new registration is not ours to remove.
            if key and key.public not in leased:
                if not session.keyring.lease(key.public, leases):
                    entry.abandon()
                    continue
                leased.add(key.public)
            batch.append(entry)
            if len(batch) == LEFTOVERS_AT_ONCE:
                break
        async with Access(session) as access:
            return await undo(access, batch)
