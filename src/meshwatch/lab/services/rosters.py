"""Admission rosters (EXT-6): the door that stores them, and what they make of a sender."""

import time
from collections.abc import Callable, Iterable

from aiohttp import web

from meshwatch.lab.limits import RateLimit
from meshwatch.lab.part import Part
from meshwatch.lab.recent import Recent
from meshwatch.lab.routing import DoorRefusal, json_route, user_key
from meshwatch.lab.stage import Lab
from meshwatch.protocol import doors
from meshwatch.protocol.dialect import requested_offering
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.protocol.signing import roster_verifies
from meshwatch.spec import rules

GRANTS = ("messages", "scheduling", "share", "errands")


class Rosters(Part):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._stored: Recent[Json] = Recent()
        self._writes = lab.limit(20, 60)
        self._limits: dict[int, RateLimit] = {}

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        path = doors.ROSTERS + "/{owner}"
        return [json_route(self, "PUT", path, self._put), json_route(self, "GET", path, self._get)]

    def census(self) -> dict[str, int]:
        return {"expiring rosters": len(self._stored)}

    def governing(self, *owners: object) -> Json:
        """The roster of the first that has one."""
        return next((self._stored[it] for it in map(str, owners) if it in self._stored), {})

    def limit_of(self, roster: Json) -> RateLimit | None:
        stated = dig(roster, "limits", "per_sender_per_hour")
        if not isinstance(stated, int):
            return None
        return self._limits.setdefault(stated, RateLimit(max(stated, 1), 3600))

    def admits(self, roster: Json, message: Json, is_registered: Callable[[str], bool]) -> bool:
        """The sender's entry decides, or else the default for its tier. Held senders pass."""
        listed = list_in(roster.get("entries"))
        theirs = (it for it in listed if dig(it, "subject") == message["from"])
        entry = next(filter(self._is_in_force, theirs), None)
        if entry is None:
            tier = self._tier_of(message, is_registered)
            stance = dig(roster, "defaults", tier) or ("block" if tier == "anonymous" else "hold")
            return self.passes(rules.BLOCKED_TIERS_ARE_DROPPED, stance != "block", case=tier)
        if not self.passes(rules.BLOCKED_SENDERS_ARE_DROPPED, entry.get("stance") != "block"):
            return False
        if isinstance(entry.get("grants"), list) and message["type"] == "request":
            covered = _covers(entry, message.get("payload"))
            return self.passes(rules.CONNECTIONS_ADMIT_ONLY_THEIR_GRANTS, covered)
        return True

    def _tier_of(self, message: Json, is_registered: Callable[[str], bool]) -> str:
        marked = any(dig(message, "meta", it) for it in ("identity_bridge", "a2a_bridge"))
        if marked and self.lab.shape != "server":  # The real server does not know this tier yet.
            return "bridged"
        return "registered" if is_registered(message["from"]) else "anonymous"

    def _is_in_force(self, entry: Json) -> bool:
        ends = entry.get("expires_at")
        lasts = ends is None or (parse_instant(ends) or 0) > time.time()
        if "grants" in entry:
            return self.passes(rules.ENDED_CONNECTIONS_ADMIT_NOBODY, lasts)
        # The real server reads the date only on a connection, which is an entry with grants.
        return self.lab.shape == "server" or self.passes(rules.ENDED_ENTRIES_ADMIT_NOBODY, lasts)

    async def _put(self, roster: Json, request: web.Request) -> Json:
        owner = user_key(request.match_info["owner"], "the owner")
        if self._writes.wait_for(owner):
            raise DoorRefusal(429, "too many rosters were written for that key")
        rule = rules.ROSTERS_NEED_THEIR_OWNERS_SIGNATURE
        foreign = DoorRefusal(400, "that is not this owner's roster")
        self.require(rule, roster.get("owner_key") == owner, foreign, case="owner")
        forged = DoorRefusal(400, "the roster's signature does not verify")
        self.require(rule, roster_verifies(roster), forged, case="signature")
        self._stored[owner] = roster
        return {"stored": True}

    async def _get(self, _: Json, request: web.Request) -> Json:
        if not (roster := self._stored.get(user_key(request.match_info["owner"], "the owner"))):
            raise DoorRefusal(404, "that key has no roster")
        return roster


def _covers(entry: Json, payload: object) -> bool:
    grants = entry["grants"] if all(it in GRANTS for it in entry["grants"]) else []
    given = dig(payload, "input")
    if dig(given, "order") is not None:
        amount, most = dig(given, "order", "amount_cents"), entry.get("spend_limit_cents", 0)
        return "errands" in grants and isinstance(amount, int | float) and amount <= most
    if dig(given, "files"):
        return "share" in grants
    scheduling = dig(given, "purpose") == "scheduling" or requested_offering(payload) == "schedule"
    return "messages" in grants or (scheduling and "scheduling" in grants)
