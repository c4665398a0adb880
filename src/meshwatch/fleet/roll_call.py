"""Who is there, and who of those that were there before a deploy is back."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from meshwatch.checks.base.access import Access
from meshwatch.checks.base.session import Session
from meshwatch.fleet.asking import who_answers
from meshwatch.fleet.listing import Listed, Listing
from meshwatch.model.fleet import AgentState, Fleet, FleetAgent
from meshwatch.model.pace import ALERT_SECONDS
from meshwatch.model.text import brief
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.link import Link

# Each request to an agent leaves a marker on the server, and one to an absent agent waits for it.
_ASK_SILENT, _ASK_ALERT, _ASK_QUIET = 10.0, 30.0, 1800.0
_ORDER = {state: place for place, state in enumerate(AgentState)}


@dataclass
class _Asked:
    at: float = -math.inf
    silent_since: float | None = None
    """When the first of the unanswered questions in a row was put."""


class RollCall:
    def __init__(self, session: Session, clock: Callable[[], float], settle: float) -> None:
        self.expected: dict[str, FleetAgent] = {}
        """The agents that were there before the marker, each as last seen."""
        self.since = -math.inf
        """When the mesh last changed. A node has to be heard from after that."""
        self.calls = 0
        """How many the last roll call took."""
        self._session, self._clock, self._settle = session, clock, settle
        # A beat is due in half the timer, and the node may first have to connect again.
        self._heartbeat = 0.7 * session.target.presence_timeout
        self._known: list[str] = []
        self._asked: dict[str, _Asked] = {}

    def expect(self, before: Fleet | None) -> None:
        """At a marker: those who are there now should come back."""
        self.expected = {
            it.key: replace(
                it,
                state=AgentState.UNHEARD,
                version_before=it.version,
                answered_before=bool(it.answers),
            )
            for it in (before.agents if before else ())
            if it.online or it.answers
        }

    def resume(self, recorded: Fleet) -> None:
        """Expect those that another process was expecting."""
        if recorded.expected:
            self.expected = {agent.key: agent for agent in recorded.expected}
        else:
            self.expect(recorded)

    def start_over(self, since: float) -> None:
        self.since = since
        self._asked = {}
        self.expected = {
            key: replace(it, state=AgentState.UNHEARD, answers=it.answers and False)
            for key, it in self.expected.items()
        }

    def awaited(self) -> Fleet:
        """The fleet before anyone has been seen again."""
        agents = _in_order(list(self.expected.values()))
        return Fleet(time.time(), agents, heartbeat=self._heartbeat)

    async def take(self, access: Access) -> Fleet:
        """Raises a WireError if the registry cannot be read."""
        target, since = self._session.target, self.since
        link = await access.connect("roll call")
        listing, waited = Listing(access, link), self._clock() - since
        named = [it for it in target.must_answer if is_public_key(it)]
        known = [*self.expected, *self._known]
        await listing.read(named, known, presence="presence" not in target.lacks)
        self.calls, self._known = listing.calls, list(listing.agents)
        # Our own checks' agents come and go.
        ours = {it.node for it in listing.agents.values()}
        ours = set(filter(self._session.keyring.has_leased, ours))
        listed = {key: it for key, it in listing.agents.items() if it.node not in ours}
        wanted = self._must_answer(listed)
        await self._ask(access, link, wanted)
        agents = [
            self._judged(key, listed.get(key), listing, waited, key in wanted)
            for key in {*listed, *self.expected, *wanted}
        ]
        if since != self.since:  # The mesh changed meanwhile.
            return self.awaited()
        self.expected = {it.key: it for it in agents if it.key in self.expected}
        unseen = self._unseen(listing, agents)
        waited = round(waited, 1) if waited < math.inf else 0
        return Fleet(
            time.time(), _in_order(agents), unseen, waited=waited, heartbeat=self._heartbeat
        )

    def _must_answer(self, listed: dict[str, Listed]) -> set[str]:
        wanted = self._session.target.must_answer
        names = {it.casefold() for it in wanted}
        return {
            *filter(is_public_key, wanted),
            *(key for key, it in listed.items() if it.name.casefold() in names),
            *(key for key, it in self.expected.items() if it.answered_before),
        }

    async def _ask(self, access: Access, link: Link, wanted: set[str]) -> None:
        now = self._clock()
        self._asked = asked = {key: self._asked.get(key, _Asked()) for key in wanted}
        due = [key for key, it in asked.items() if now >= it.at + self._pause(key, it, now)]
        answered = await who_answers(access, link, due) if due else set()
        for key in due:
            silent_since = None if key in answered else asked[key].silent_since or now
            asked[key] = _Asked(now, silent_since)

    def _pause(self, key: str, asked: _Asked, now: float) -> float:
        awaited = key in self.expected and self.expected[key].answered_before
        if awaited and asked.silent_since and asked.at < asked.silent_since + self._settle:
            return min(_ASK_SILENT, asked.silent_since + self._settle - asked.at)
        return _ASK_ALERT if awaited and now < self.since + ALERT_SECONDS else _ASK_QUIET

    def _judged(
        self, key: str, listed: Listed | None, listing: Listing, waited: float, must_answer: bool
    ) -> FleetAgent:
        before = self.expected.get(key)
        agent = before or FleetAgent(key, key, "", "", False, AgentState.OFFLINE)
        if listed is not None:
            agent = replace(agent, name=listed.name, version=listed.version, node=listed.node)
        asked = self._asked.get(key) if must_answer else None
        online = bool(listed and listed.online)
        answers = asked.silent_since is None if asked else None
        if before is None:
            state = AgentState.ONLINE if online else AgentState.OFFLINE
        elif before.answered_before and asked and asked.silent_since is not None:
            long = asked.at > asked.silent_since and asked.at >= asked.silent_since + self._settle
            state = AgentState.SILENT if long else AgentState.UNHEARD
        elif before.state is AgentState.BACK and waited > max(ALERT_SECONDS, self._settle):
            state = AgentState.BACK  # If it has left since, that is not the deploy's doing.
        elif listed is None:
            state = AgentState.BACK if answers and not before.node else AgentState.GONE
        elif answers or (online and self._heard(listed.node, listing, waited)):
            state = AgentState.BACK
        else:
            state = AgentState.UNHEARD
        return replace(agent, online=online, state=state, answers=answers)

    def _heard(self, node: str, listing: Listing, waited: float) -> bool:
        """Presence calls a dead node online until its timer runs out, so that alone is no sign."""
        if listing.heard_ago is None:
            return waited >= self._session.target.presence_timeout
        return listing.heard_ago.get(node, math.inf) < waited

    def _unseen(self, listing: Listing, agents: list[FleetAgent]) -> tuple[str, ...]:
        target = self._session.target
        notes = [
            "Other owners' private and unlisted agents cannot be seen."
            if target.identity
            else "Private and unlisted agents cannot be seen: to see your own, set "
            "MESH_IDENTITY_FILE to one of them."
        ]
        if len(listing.agents) < listing.total:
            notes.append(
                f"Only {len(listing.agents)} of {listing.total} agents could be listed, since "
                "discovery has no pages."
            )
        if listing.heard_ago is None:
            notes.append("Presence gives no times, so a node is back only after its timer.")
        for wanted in target.must_answer:
            found = [
                it for it in agents if wanted.casefold() in (it.key.lower(), it.name.casefold())
            ]
            if not found:
                notes.append(f"{brief(wanted, 80)} must answer, but is not listed: give its key.")
            elif not any(it.answered_before if self.expected else it.answers for it in found):
                notes.append(f"{found[0].name} must answer, but did not before: it is not covered.")
        return tuple(map(target.in_own_terms, notes))


def _in_order(agents: list[FleetAgent]) -> tuple[FleetAgent, ...]:
    return tuple(sorted(agents, key=lambda it: (_ORDER[it.state], it.name, it.key)))
