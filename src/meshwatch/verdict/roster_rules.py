"""The rules by which roll calls, goodbyes and markers change the roster.

None depends on a process's options, so every process keeps the same roster.
"""

from dataclasses import replace

from meshwatch.model.fleet import AgentState, Fleet, TaskTally
from meshwatch.model.roll_call import Departure, NodeState, Registration, Reply, RollCallResult
from meshwatch.model.roster import Member, Roster

RECENT_SECONDS = 600.0
_STALE_SECONDS, _HABIT_SECONDS = 3600.0, 86400.0
# A new agent that leaves within this many presence timeouts is short-lived, and is not missed.
_PROBATION_TIMERS = 2
# An agent that has gone and come back this often is taken to do so normally.
_HABIT_RETURNS = 2


def apply_roll_call(roster: Roster, result: RollCallResult, now: float) -> None:
    if result.failed:
        roster.unreadable = True
        return
    last = roster.called_at
    if roster.unreadable:
        roster.unreadable, roster.readable_since = False, now
    roster.timer = result.timer
    _apply_listing(roster, result, now)
    for reply in result.replies:
        _apply_reply(roster, reply, now)
    if last is not None and now < last:
        return  # Another process's later reading of presence is already in.
    roster.called_at, nodes = now, {it.key: it for it in result.nodes}
    for member in roster.members.values():
        if node := nodes.get(member.agent.node) if member.agent.node else NodeState(""):
            _apply_presence(roster, member, node, now)
    if result.first and last is not None and not roster.in_rollout(now):
        _allow_for_unwatched_time(roster, last, now)
    _excuse_replaced(roster)
    if roster.near_deploy(now) or roster.exodus:
        roster.exodus = _is_exodus(roster)
    else:
        _stop_expecting(roster, before=now - RECENT_SECONDS, habits=False)


def apply_departure(roster: Roster, departure: Departure, now: float) -> None:
    member = roster.members.get(departure.key)
    if member is None or (member.registered and now < member.registry_read_at):
        return
    # The registry reaps dead agents, so being reaped does not excuse one that should be alive.
    if not (departure.reaped and member.expected and not is_excused(roster, member)):
        member.said_goodbye = member.explained = True
    member.registered, member.confirmed_gone, member.online = False, True, False
    member.registry_read_at = max(member.registry_read_at, now)
    member.absent_since = now if member.absent_since is None else member.absent_since


def accept(roster: Roster, now: float) -> None:
    """The operator's marker: what is missing is accepted, and who is there should come back."""
    if roster.called_at is not None and now > roster.called_at + _STALE_SECONDS:
        roster.members, roster.tasks = {}, TaskTally()
    for key, member in list(roster.members.items()):
        if not member.registered and (member.missing or member.confirmed_gone):
            del roster.members[key]
        elif member.missing or member.silent_since is not None:
            member.online &= member.silent_since is not None  # Presence may not know it yet.
            member.expected = member.missing = False
            member.explained, member.answered_at = True, None
        member.longest_silence = 0
    roster.rollout_began, roster.deploying = None, False
    roster.exodus = roster.released = False
    _reset_comparison(roster, now)
    await_all(roster, now)


def apply_change(roster: Roster, now: float) -> None:
    """The mesh may have changed. Nobody who is missing is forgotten."""
    is_unsettled = any(
        (it.missing or it.longest_silence) and not is_excused(roster, it)
        for it in roster.members.values()
    )
    if not (roster.near_deploy(now) or roster.exodus or is_unsettled or _tasks_fail(roster)):
        _reset_comparison(roster, now)
    await_all(roster, now)


def await_all(roster: Roster, now: float) -> None:
    roster.changed_at, roster.tasks = now, TaskTally()
    for member in roster.members.values():
        member.silent_since = None
        if member.expected and not (member.missing or member.said_goodbye):
            member.absent_since, member.explained = now, True


def adopt(roster: Roster, before: Fleet, now: float) -> None:
    """Expect only the agents of this fleet, and keep what is known of how they come and go."""
    for member in roster.members.values():
        member.expected, member.newcomer = False, True
    for agent in before.agents:
        listed = Registration(agent.key, agent.name, agent.node, agent.version)
        member = roster.members.setdefault(agent.key, Member(listed, now))
        member.newcomer, member.expected = False, agent.state.is_expected
        member.version_before, member.online = agent.version_before, agent.online
        if agent.answered_before and not member.answered_before:
            member.must_answer, member.answered_at = True, 0
    roster.tasks_before = before.tasks_before
    await_all(roster, now)


def apply_format_2_fleet(roster: Roster, fleet: Fleet, now: float) -> None:
    """A roll call of format 2, which was stored with its verdict."""
    adopt(roster, fleet, now - fleet.waited)
    roster.called_at, roster.tasks, roster.released = now, fleet.tasks, True
    roster.changed_at = roster.changed_at if fleet.expected else None
    for agent in fleet.agents:
        member = roster.members[agent.key]
        member.agent = replace(member.agent, version=agent.version)
        member.missing = agent.state.is_missing and fleet.waited >= fleet.heartbeat
        member.confirmed_gone = agent.state is AgentState.GONE
        member.registered = not member.confirmed_gone
        if not agent.state.is_missing:
            member.absent_since = None
        if agent.state is AgentState.SILENT:
            member.longest_silence = _HABIT_SECONDS


def restart_clock(roster: Roster, now: float) -> None:
    """The machine has started again, and the roster's times are from before that."""
    roster.called_at = roster.called_at and now - RECENT_SECONDS
    roster.changed_at = roster.changed_at and (now if roster.rollout_began else 0)
    roster.rollout_began, roster.readable_since = roster.rollout_began and now, 0
    for it in roster.members.values():
        it.first_seen = it.registry_read_at = it.returned_at = 0
        it.heard_at = it.silent_since = None
        it.absent_since, it.answered_at = it.absent_since and now, it.answered_at and 0


def is_excused(roster: Roster, member: Member) -> bool:
    """Whether it may be away: it said goodbye, or it is known to come and go."""
    if member.answered_before:
        return False
    if member.said_goodbye and (member.registered or member.confirmed_gone):
        return True
    now = roster.called_at or 0
    if not member.registered or member.absent_since is None:
        return False
    returns = member.returns if now < member.returned_at + _HABIT_SECONDS else 0
    as_usual = now - member.absent_since <= 2 * member.longest_absence + roster.timer
    came_through = roster.near_deploy(now) and roster.is_since_change(member.heard_at)
    return member.intermittent or (as_usual and returns >= (1 if came_through else _HABIT_RETURNS))


def _apply_listing(roster: Roster, result: RollCallResult, now: float) -> None:
    for agent in result.agents:
        member = roster.members.setdefault(agent.key, Member(agent, now, not result.first))
        if now < member.registry_read_at:
            continue
        named_only = replace(member.agent, name=agent.name, node=agent.node)
        member.agent, member.registry_read_at = agent if agent.version else named_only, now
        if not member.registered:
            member.registered, member.confirmed_gone, member.said_goodbye = True, False, False
            member.missing = member.missing and member.expected
    confirmed = set(result.unregistered)
    for key in result.unlisted:
        gone = roster.members.get(key)
        if gone is None or now < gone.registry_read_at:
            continue
        if gone.registered and _may_vanish(roster, gone, result.at, now):
            del roster.members[key]
            continue
        if gone.registered:  # An agent that said it was going offline must still be registered.
            gone.absent_since = gone.absent_since if gone.missing else now
            gone.registered, gone.said_goodbye, gone.explained = False, False, True
        gone.registry_read_at, gone.online = now, False
        gone.confirmed_gone |= key in confirmed


def _may_vanish(roster: Roster, member: Member, wall_time: float, now: float) -> bool:
    """The registry reaps an agent whose vouch has lapsed, and we may not have heard it say so."""
    if member.expected and not is_excused(roster, member):
        return False
    is_passing = roster.in_rollout(now) or _on_probation(roster, member, member.registry_read_at)
    return 0 < member.agent.vouched_until < wall_time or (member.newcomer and is_passing)


def _on_probation(roster: Roster, member: Member, now: float) -> bool:
    return member.newcomer and now < member.first_seen + _PROBATION_TIMERS * roster.timer


def _apply_reply(roster: Roster, reply: Reply, now: float) -> None:
    asked = now - reply.asked_ago
    if reply.answered:  # One that is named by its key need not be listed.
        roster.members.setdefault(reply.key, Member(Registration(reply.key, reply.key), now))
    if (member := roster.members.get(reply.key)) is None:
        return
    member.must_answer = True
    if member.answered_at is not None and asked < member.answered_at:
        return
    if reply.answered:
        member.answered_at, member.silent_since = asked, None
    elif member.answered_before and roster.is_since_change(asked) and not roster.deploying:
        if member.silent_since is None:
            member.silent_since, member.silenced_by_deploy = asked, roster.near_deploy(asked)
        if member.silenced_by_deploy:
            member.longest_silence = max(member.longest_silence, asked - member.silent_since)


def _apply_presence(roster: Roster, member: Member, node: NodeState, now: float) -> None:
    """Presence shows a dead node as online until it times out, so `online` alone proves nothing."""
    member.intermittent, member.unsure = node.intermittent, node.unsure
    if node.online:
        member.heard_at = now - (roster.timer if node.heard_ago is None else node.heard_ago)
    member.online = node.online and member.registered
    is_there = member.online and roster.is_since_change(member.heard_at)
    if member.answered_before:
        answered = member.answered_at or 0
        answers = member.silent_since is None and roster.is_since_change(answered)
        is_alive = node.online or node.heard_ago is None or now < answered + roster.timer
        is_there = answers and is_alive and member.registered
    if is_there:
        _note_presence(roster, member, now)
    elif member.expected or not member.online:
        _note_absence(roster, member, node, now)


def _note_presence(roster: Roster, member: Member, now: float) -> None:
    if member.absent_since is not None and not (member.explained or roster.near_deploy(now)):
        if now > member.returned_at + _HABIT_SECONDS:
            member.returns, member.longest_absence = 0, 0
        absence = min(now - member.absent_since, _HABIT_SECONDS)
        member.returns, member.returned_at = member.returns + 1, now
        member.longest_absence = max(member.longest_absence, absence)
    member.absent_since = None
    member.missing = member.said_goodbye = member.explained = False
    is_settled = not (member.unsure or _on_probation(roster, member, member.heard_at or now))
    member.expected |= is_settled and not roster.in_rollout(now)


def _note_absence(roster: Roster, member: Member, node: NodeState, now: float) -> None:
    silence = None if node.online or node.said_goodbye else node.heard_ago
    if member.absent_since is None:
        member.absent_since = now - max((silence or 0) - roster.timer, 0)
        member.explained = silence is None or roster.near_deploy(now)
    if node.said_goodbye and member.registered:
        member.said_goodbye = member.explained = True
    # Where presence gives no times, only a whole timer shows that a node still beats.
    wait = roster.heartbeat + roster.timer * (node.online and node.heard_ago is None)
    has_lapsed = silence is not None and member.registered
    is_due = roster.has_had_time(now) and (has_lapsed or now >= member.absent_since + wait)
    member.missing |= is_due and (member.expected or not member.registered)


def _allow_for_unwatched_time(roster: Roster, last: float, now: float) -> None:
    """No process has listened since `last`. Assume that a few agents which are no longer registered
    said goodbye meanwhile, but not one that is registered and silent."""
    members = roster.members
    if roster.released or now > last + _STALE_SECONDS:
        roster.tasks_before = None
    if roster.released:
        roster.members = {key: it for key, it in members.items() if it.registered}
        roster.changed_at, roster.exodus = None, False
        for it in roster.members.values():
            it.expected, it.missing = it.online and not it.unsure, False
            it.absent_since = None if it.online else it.absent_since
            it.answered_at = it.answered_at if it.silent_since is None else None
    elif not (roster.near_deploy(now) and now < last + RECENT_SECONDS):
        gone = [
            key
            for key, it in members.items()
            if not (it.registered or it.answered_before) and it.absent_since == now
        ]
        for key in gone if len(gone) <= max(len(members) / 2, 1) else ():
            del members[key]


def _excuse_replaced(roster: Roster) -> None:
    """Some agents take a new key at each start. In a deploy, that would be a lost identity."""
    members = roster.members.values()
    arrivals = {it.agent.name: it.first_seen for it in members if it.online}
    for it in members:
        if it.missing and not it.explained:
            last_heard = max((it.heard_at or 0) - roster.timer, it.first_seen)
            it.said_goodbye |= arrivals.get(it.agent.name, last_heard) > last_heard


def _is_exodus(roster: Roster) -> bool:
    """Whether most of the fleet is away, with nobody new in its place."""
    members = roster.members.values()
    expected = [it for it in members if it.expected]
    left = sum((it.missing or it.said_goodbye) and is_excused(roster, it) for it in expected)
    arrived = sum(it.online and not it.expected for it in members)
    return left > 1 and 2 * (left - arrived) > len(expected)


def _tasks_fail(roster: Roster) -> bool:
    return bool(roster.tasks_before and roster.tasks.is_worse_than(roster.tasks_before))


def _reset_comparison(roster: Roster, now: float) -> None:
    """Make the fleet as it stands the one to compare with."""
    _stop_expecting(roster, before=now, habits=True)
    for member in roster.members.values():
        member.expected |= member.online and not member.said_goodbye
        member.newcomer, member.version_before = False, member.agent.version
    roster.tasks_before = roster.tasks if roster.called_at is not None else None


def _stop_expecting(roster: Roster, *, before: float, habits: bool) -> None:
    """Stop expecting agents that said goodbye and, with `habits`, those that often come and go."""
    for key, it in list(roster.members.items()):
        has_left = it.said_goodbye or (habits and it.missing)
        if has_left and (it.absent_since or 0) <= before and is_excused(roster, it):
            it.expected = it.missing = False
            if not it.registered:
                del roster.members[key]
