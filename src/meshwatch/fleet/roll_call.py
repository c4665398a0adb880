"""Calling the roll: who is registered, whose node lives, and who of those that must answer does.

It signs only with keys of its own, since each key has a rate limit that its agent needs.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from meshwatch.agent.client import Client
from meshwatch.fleet import ours
from meshwatch.fleet.asking import who_answers
from meshwatch.fleet.directory import WITHOUT_AGENTS, Directory, DirectoryReader
from meshwatch.fleet.names import UnclearName, holders_of
from meshwatch.fleet.nodes import Nodes, read_node_list, read_presence
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.roll_call import BlindSpot, NodeState, Registration, Reply, RollCallResult
from meshwatch.model.roster import Roster
from meshwatch.model.text import brief
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.errors import BadAnswer, NoResponders, NotGranted, Silence
from meshwatch.wire.link import Link

_KEYS = 12
# Each request to an agent leaves a tombstone on the server, and queues if the agent is absent.
_ASK_SILENT, _ASK_ALERT, _ASK_LOST, _ASK_QUIET = 10.0, 30.0, 300.0, 1800.0
FULL_READING_SECONDS = 600.0
# Of presence's timer. The rest is a margin, in case a deploy has shortened it.
_GOODBYE_SHARE = 0.6


@dataclass
class _Asked:
    at: float = -math.inf
    silent_since: float | None = None
    """When the first of the unanswered questions in a row was put."""


class RollCall:
    def __init__(self, session: Session, clock: Callable[[], float], settle: float) -> None:
        self.calls = 0
        """How many the last roll call took."""
        self.began = 0.0
        """When it read presence."""
        self.registry_keys: set[str] = set()
        """Those that have signed the registry's answers. A restart can change the key."""
        self._session, self._clock, self._settle = session, clock, settle
        self._turns = count()
        self._directory: Directory | None = None
        self._read_at = -math.inf
        self._read_for: object = None
        self._list_is_silent = ""
        self._timer_at_least = session.target.lab_presence_timeout or 0
        """The longest silence that presence was seen to allow. Each server sets its own timeout."""
        self._asked: dict[str, _Asked] = {}

    async def take(self, access: Access, roster: Roster, *, in_full: bool = True) -> RollCallResult:
        """Unless `in_full`, manifests are read only if the list of nodes has changed or ten
        minutes have passed. Raises a WireError if the registry cannot be read."""
        link, self.calls, first = await access.connect("roll call"), 0, self._directory is None
        asker = partial(self._asker, access, link)
        known = {
            key: it.agent
            for key, it in roster.members.items()
            if it.agent.node and (it.registered or not it.said_goodbye)
        }

        in_full = in_full or self._clock() > self._read_at + FULL_READING_SECONDS
        began, nodes, no_list = await self._read_nodes(asker, try_all=in_full)
        self._timer_at_least = max(self._timer_at_least, nodes.timer_at_least if nodes else 0)
        named = (nodes and nodes.agents) or {}
        # Checks' agents come and go all the time, and are no reason to read everything again.
        names = {
            key: it
            for key, it in named.items()
            if key in known or not ours.is_named_like_ours(it.name)
        }
        directory = self._directory
        if in_full or nodes is None or directory is None or self._read_for != (names, no_list):
            reader = DirectoryReader(access, asker, nodes, self._settle)
            directory = await reader.read(known, no_list)
            self._read_at, self._read_for = began, (names, no_list)
            self.calls += directory.admin_pages
            seen = directory
        else:
            seen = Directory({key: it for key, it in directory.agents.items() if key in named})
        self.registry_keys |= {directory.signer, nodes.signer if nodes else ""} - {""}
        agents = known | directory.agents
        wanted, unclear = self._must_answer(agents, all_seen=directory.blind is None)
        owed = roster.members.items() if roster.in_rollout(self._clock()) else ()
        keys = {key for key, it in owed if it.answered_before}.union(*wanted.values())
        replies = await self._ask(access, link, roster, keys, began)
        self._directory, self.began = directory, began
        hosts = sorted({it.node for it in agents.values()})
        return RollCallResult(
            time.time(),
            tuple(sorted(seen.agents.values(), key=lambda it: it.key)),
            tuple(self._state_of(it, nodes, directory) for it in hosts),
            tuple(sorted(seen.unlisted)),
            tuple(sorted(seen.unregistered)),
            replies,
            directory.blind or unclear or self._unproven(wanted, roster, replies),
            tuple(directory.notes),
            first=first,
            timer=access.target.presence_timeout,
            took=self._clock() - began,
        )

    async def read_directory(self, access: Access) -> Directory:
        """Only who is registered. No agent is asked anything."""
        asker = partial(self._asker, access, await access.connect("roll call"))
        _, nodes, no_list = await self._read_nodes(asker, try_all=True)
        return await DirectoryReader(access, asker, nodes, self._settle).read({}, no_list)

    def _asker(self, access: Access, link: Link) -> Client:
        self.calls += 1
        key = self._session.keyring.derive(f"roll-call-{next(self._turns) % _KEYS}")
        return Client(link, key, access.dialect)

    async def _read_nodes(
        self, asker: Callable[[], Client], *, try_all: bool
    ) -> tuple[float, Nodes | None, str]:
        """When they were read, what was read, and why not from the list of nodes."""
        target = self._session.target
        no_list = self._list_is_silent = "" if try_all else self._list_is_silent
        if not no_list:
            try:
                return self._clock(), await read_node_list(asker, target.presence_timeout), ""
            except (NoResponders, BadAnswer, NotGranted) as error:
                no_list = str(error)
            except Silence as error:  # A list that is too long for one message never comes.
                no_list = self._list_is_silent = str(error)
        try:
            if "presence" not in target.lacks:
                return self._clock(), await read_presence(asker, target.presence_timeout), no_list
        except (Silence, BadAnswer, NotGranted) as error:
            no_list += f", and {error}"
        return self._clock(), None, no_list

    def _state_of(self, node: str, nodes: Nodes | None, directory: Directory) -> NodeState:
        described = directory.nodes.get(node, NodeState(node))
        if nodes is None:
            return described
        state = nodes.state(node)
        # A node that is offline before its timer can have run out has said so itself.
        soon = min(self._timer_at_least, _GOODBYE_SHARE * self._session.target.presence_timeout)
        is_early = state.heard_ago is not None and state.heard_ago < soon
        return replace(
            state,
            said_goodbye=is_early and not state.online,
            intermittent=state.intermittent or described.intermittent,
        )

    def _must_answer(
        self, agents: dict[str, Registration], *, all_seen: bool
    ) -> tuple[dict[str, set[str]], BlindSpot | None]:
        """The keys behind each entry of `must_answer`, and the trouble with any name."""
        target, wanted, unclear = self._session.target, {}, None
        for name in target.must_answer:
            if is_public_key(name):
                wanted[name] = {name}
                continue
            try:
                holders = holders_of(name, agents.values(), target, all_seen=all_seen)
                wanted[name] = {it.key for it in holders}
            except UnclearName as error:
                remedy = target.in_own_terms("MESHWATCH_MUST_ANSWER takes keys too.")
                unclear = unclear or BlindSpot(f"an agent must answer, but {error}", remedy)
        return wanted, unclear

    async def _ask(
        self, access: Access, link: Link, roster: Roster, wanted: set[str], began: float
    ) -> tuple[Reply, ...]:
        now, changed = self._clock(), roster.changed_at or -math.inf
        asked = self._asked = {key: self._asked.get(key, _Asked()) for key in wanted}
        for it in asked.values():
            if it.at < changed and not roster.deploying:
                it.at, it.silent_since = -math.inf, None
        due = [key for key, it in asked.items() if now >= it.at + self._pause(it, roster, now)]
        if due and not roster.deploying:
            answered = await who_answers(access, link, due)
            for key in due:
                silent_since = None if key in answered else asked[key].silent_since or now
                asked[key] = _Asked(now, silent_since)
        return tuple(
            Reply(key, it.silent_since is None, began - it.at)
            for key, it in sorted(asked.items())
            if it.at > -math.inf
        )

    def _pause(self, asked: _Asked, roster: Roster, now: float) -> float:
        if asked.silent_since is None:
            return _ASK_ALERT if roster.near_deploy(now) else _ASK_QUIET
        left = asked.silent_since + self._settle - asked.at
        return min(_ASK_SILENT, left) if left >= 0 else _ASK_LOST

    def _unproven(
        self, wanted: dict[str, set[str]], roster: Roster, replies: tuple[Reply, ...]
    ) -> BlindSpot | None:
        """An agent that must answer and never has cannot show what a deploy does to it."""
        target = self._session.target
        answered = {key for key, it in roster.members.items() if it.answered_before}
        answered |= {it.key for it in replies if it.answered}
        for name, keys in wanted.items() if not roster.deploying else ():
            if keys & answered:
                continue
            if keys:
                trouble, remedy = "has not answered", "Bring it up, or take it out of"
            else:
                trouble, remedy = "is not listed", "Correct its name, or give its key, in"
            return BlindSpot(
                f"{brief(name, 80)} must answer, but {trouble}",
                target.in_own_terms(f"{remedy} MESHWATCH_MUST_ANSWER."),
                min(self._settle, 2 * _ASK_SILENT) if keys else 0,
            )
        return None


def failed_roll_call(error: Exception, patience: float) -> RollCallResult:
    remedy = f"`meshwatch doctor` says what is wrong. {WITHOUT_AGENTS}"
    blind = BlindSpot(f"no roll call: {brief(str(error))}", remedy, patience)
    return RollCallResult(time.time(), blind=blind, failed=True)
