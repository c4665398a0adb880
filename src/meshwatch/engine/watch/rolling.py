"""Following a rolling restart: which brokers are draining, away or back."""

import math
from collections.abc import Container

from meshwatch.engine import clock
from meshwatch.mesh.brokers import Member, Membership
from meshwatch.model.mesh import Server

# How long nats-server takes by default to shed its clients in lame-duck mode.
_DRAIN_SECONDS = 120.0
# For how long after a marker, or after another's return, a broker's going reads as part of a roll.
_ROLL_SECONDS = 900.0


class RollingRestart:
    """A broker's key here is its address, or behind a load balancer its name."""

    def __init__(self, membership: Membership, settle: float) -> None:
        self._membership, self._settle = membership, settle
        self._marked = -math.inf
        self.went_at: dict[str, float] = {}
        self._came_at: dict[str, float] = {}
        self.draining_until: dict[str, float] = {}

    def key_of(self, server: Server) -> str:
        membership = self._membership
        return membership.named(server).name if server.url in membership.balancers else server.url

    def is_address(self, key: str) -> bool:
        return all(member.name != key for member in self._membership.members)

    def is_draining(self) -> bool:
        return any(clock.now() < until for until in self.draining_until.values())

    def expect(self, marked: float) -> None:
        """The operator dropped a marker then, so a roll may follow."""
        self._marked = marked
        self._came_at = {key: at for key, at in self._came_at.items() if at > marked}

    def began_draining(self, server: Server) -> None:
        self.draining_until[self.key_of(server)] = clock.now() + _DRAIN_SECONDS

    def started(self, member: Member, *, restarted: bool) -> None:
        gone = (it.name for it in self._membership.members if not it.held)
        for ended in (*member.urls, *gone):
            self.draining_until.pop(ended, None)
        if restarted:
            key = self.key_of(member.server)
            keys = member.urls if key == member.server.url else [key]
            self._came_at |= dict.fromkeys(keys, clock.now())

    def cluster_grew(self) -> None:
        """The new broker may have replaced one that was draining behind a load balancer."""
        draining = self.draining_until.items()
        self.draining_until = {key: until for key, until in draining if self.is_address(key)}

    def states(self, urls: list[str], down: Container[str]) -> dict[str, str]:
        """By key. Empty with no roll, or if a broker went without warning or is away too long."""
        now, states = clock.now(), {}
        expected = max([self._marked, *self._came_at.values()]) > now - _ROLL_SECONDS
        names = sorted(
            it for it in {*self.draining_until, *self._came_at} if not self.is_address(it)
        )
        for key in [*urls, *names]:
            if now < self.draining_until.get(key, 0):
                states[key] = "draining"
            elif key in down:
                if not (expected and now < self.went_at[key] + self._settle):
                    return {}
                states[key] = "away"
            elif self._came_at.get(key, -math.inf) > now - _ROLL_SECONDS:
                states[key] = "back"
        return {} if set(states.values()) <= {"back"} else states
