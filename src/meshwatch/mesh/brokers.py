"""The brokers that have greeted us, whichever addresses led to them.

An address is not a broker: a load balancer's leads to several, and two may lead to one. A broker's
id is new at each start, so a new id is either a restart of one that we know or another broker.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import urlsplit

from meshwatch.model.addresses import is_loopback
from meshwatch.model.cluster_size import count_brokers, own_address
from meshwatch.model.mesh import Cluster, Server

# Where the cluster does not say who belongs to it, one that has gone is waited for this long.
_ABSENT_SECONDS = 60.0
_MOST_MEMBERS = 128


class Place(NamedTuple):
    """Where a connection is to go."""

    url: str
    broker: str | None = None
    """The id of the one that it must reach there, or None for any."""

    def has(self, server: Server) -> bool:
        return self.url == server.url and self.broker in (None, server.id)


@dataclass(eq=False)
class Member:
    name: str
    """Unique among the members, and kept across a restart."""
    server: Server
    """As it last greeted us."""
    address: str | None = None
    """One that the cluster advertises for it alone."""
    urls: set[str] = field(default_factory=set)
    """Our addresses that have ever led to it."""
    offered: set[str] = field(default_factory=set)
    """Those that lead to it now."""
    held: dict[str, Server] = field(default_factory=dict)
    """The addresses with a standing connection to it, each with the latest INFO from there."""
    awaited_until: float = 0

    @property
    def present(self) -> bool:
        return bool(self.offered or self.held)


class Membership:
    def __init__(self, urls: list[str]) -> None:
        """urls: the session's own list, which discovery changes"""
        self.members: list[Member] = []
        self.balancers: set[str] = set()
        """Addresses that were seen to lead to several brokers."""
        self.aliases: set[str] = set()
        """Advertised addresses that discovery found to be those of members."""
        self.headcounts: dict[str, int] = {}
        """For a cluster that advertises nothing, how many brokers answered a call to all."""
        self.changes = 0
        """Goes up whenever there may be another broker to find."""
        self.on_new: Callable[[Member, Server | None], None] = lambda member, before: None
        """Called for each new id, with what the member was before if it has restarted."""
        self._urls = urls
        self._direct: set[str] = set()
        self._last: dict[str, Member] = {}
        self._cluster = Cluster()

    def greeted(self, server: Server) -> None:
        url = server.url
        if url not in self._urls:
            return
        if _is_own_address(server):
            self._direct.add(url)
        elif server.advertised:
            # The last broker left may advertise the balancer's address as its own.
            self._direct.discard(url)
        known = self.member(server.id)
        member = known or self._predecessor(server)
        before = member.server if member else None
        member = member or self._add_member(server)
        last = self._last.get(url, member)
        if last is not member and (
            url in member.urls or last.held or last.address in server.advertised[1:]
        ):
            self.balancers.add(url)
            self._direct.discard(url)
        if not known:
            member.held.clear()
            if before and server.named and server.name != before.name:
                member.name = self._name_for(server)
        member.server, member.address = server, own_address(server) or member.address
        member.urls.add(url)
        member.offered.add(url)
        self._last[url] = member
        if not known:
            self.on_new(member, before)

    def hold(self, server: Server) -> None:
        """Note that a standing connection to this broker is open, with its latest INFO."""
        if member := self.member(server.id):
            member.held[server.url] = server
            member.address = member.address or own_address(server)
            self.changes += 1

    def release(self, server: Server) -> None:
        if member := self.member(server.id):
            member.held.pop(server.url, None)
            self.withdraw(Place(server.url, server.id))

    def withdraw(self, place: Place) -> None:
        """The address no longer leads to that broker, until it greets us there again."""
        if (member := self.member(place.broker)) and place.url in member.offered:
            member.offered.remove(place.url)
            member.awaited_until = time.monotonic() + _ABSENT_SECONDS
            self.changes += 1

    def member(self, id: str | None) -> Member | None:
        return next((it for it in self.members if it.server.id == id), None)

    def offered_at(self, url: str) -> list[Member]:
        return [it for it in self.members if url in it.offered]

    def places(self) -> list[Place]:
        """Where a check of each broker runs: at each address, and on each broker behind it that
        has no address of its own."""
        places = []
        for url in self._urls:
            own = {it for it in self._urls if _is_websocket(it) == _is_websocket(url)}
            own -= self.balancers | {url}
            behind = self.offered_at(url) if url in self.balancers else []
            behind.sort(key=lambda it: it.name)
            wanted = [Place(url, it.server.id) for it in behind if not it.offered & own]
            places += wanted or [Place(url)]
        return places

    def may_be_balancer(self, url: str) -> bool:
        last = self._last.get(url)
        in_cluster = last is not None and _cluster_of(last.server) is not None
        return url in self.balancers or (in_cluster and url not in self._direct)

    def may_offer_more(self, url: str) -> bool:
        """Whether connecting again could reach a broker that no address gives us yet."""
        if url not in self._last:
            return True
        size, server = self.cluster().size, self._last[url].server
        told = own_address(server) or server.cluster in self.headcounts
        reached = sum(bool(it.offered) for it in self.members)
        return self.may_be_balancer(url) and (reached < size or not told)

    def cluster(self) -> Cluster:
        """The cluster as we know it. While no broker answers, it stays as it was."""
        clusters: dict[str, list[Member]] = defaultdict(list)
        for member in self.members:
            if member.urls.intersection(self._urls):
                clusters[_cluster_of(member.server) or member.server.id].append(member)
        size, names = 0, list[str]()
        for members in clusters.values():
            if infos := _latest_infos(members):
                belonging = [it.name for it in members if _belongs(it, infos)]
                size += max(len(belonging), self._size_by(infos))
                names += belonging
        if size:
            balanced = any(map(self.may_be_balancer, self._urls))
            self._cluster = Cluster(size, tuple(sorted(names)), balanced)
        return self._cluster

    def _size_by(self, infos: list[Server]) -> int:
        name = _cluster_of(infos[0])
        if any(map(own_address, infos)):
            # WebSocket clients are given another list than the rest.
            kinds = ([it for it in infos if _is_websocket(it.url) is ws] for ws in (True, False))
            return max(count_brokers(kind, self.aliases) for kind in kinds)
        # A cluster's JetStream needs a second broker, and only a second one repeats an address.
        several = name is not None and any(it.jetstream or it.advertised for it in infos)
        return self.headcounts.get(name or "", 1 + several)

    def _predecessor(self, server: Server) -> Member | None:
        """The member that has restarted as `server`, if one has."""
        url, address = server.url, own_address(server)
        if url in self._direct and url in self._last:
            return self._last[url]

        def fits(member: Member) -> bool:
            old = member.server
            if member.held or url not in member.urls:
                return False
            if address and member.address:
                if address == member.address:
                    return True
                if member.address in server.advertised:
                    return False
            if url not in self.balancers and not (_cluster_of(old) or _cluster_of(server)):
                return True
            if server.named:
                return server.name == old.name and (url not in self.balancers or not member.present)
            return not (old.named or member.present) and old.listens == server.listens

        return next(filter(fits, reversed(self.members)), None)

    def _add_member(self, server: Server) -> Member:
        absent = [it for it in self.members if not it.present]
        if replaced := next((it for it in absent if it.awaited_until > time.monotonic()), None):
            replaced.awaited_until = 0
        if len(self.members) >= _MOST_MEMBERS:
            self.members.remove((absent or self.members)[0])
        self.members.append(Member(self._name_for(server), server))
        return self.members[-1]

    def _name_for(self, server: Server) -> str:
        name, short_id = server.name, server.id[-6:]
        place = urlsplit(server.url).netloc
        if server.url in self.balancers or (_cluster_of(server) and server.url not in self._direct):
            place = own_address(server) or short_id
            name = name if server.named else own_address(server) or f"broker {short_id}"
        taken = {it.name for it in self.members}
        choices = (name, f"{name} ({place})")
        return next((it for it in choices if it not in taken), f"{name} ({short_id})")

    def named(self, server: Server) -> Server:
        """With the name that tells it from the others behind its load balancer."""
        member = self.member(server.id) if server.url in self.balancers else None
        return replace(server, name=member.name) if member else server


def _latest_infos(members: Iterable[Member]) -> list[Server]:
    """Only a standing connection hears of changes, so greetings count where there is none."""
    present = [it for it in members if it.present]
    return [info for it in present for info in it.held.values()] or [it.server for it in present]


def _belongs(member: Member, infos: list[Server]) -> bool:
    if member.present:
        return True
    if member.address and any(map(own_address, infos)):
        return any(member.address in it.advertised for it in infos)
    return time.monotonic() < member.awaited_until


def _cluster_of(server: Server) -> str | None:
    """A leaf node that stands alone calls its cluster by its own name."""
    alone = server.cluster in (server.name, server.id) and not server.advertised
    return None if alone else server.cluster


def _is_own_address(server: Server) -> bool:
    """Whether an address leads to one broker only. A DNS name may lead to several."""
    address, own = urlsplit(server.url).netloc, own_address(server)
    same_port = own is not None and own.rpartition(":")[2] == address.rpartition(":")[2]
    return address == own or (same_port and is_loopback(server.url) and is_loopback(f"//{own}"))


def _is_websocket(url: str) -> bool:
    return url.startswith("ws")
