"""Noticing that brokers have joined or left the cluster, and dropping a marker for each change."""

import math
import time
from collections.abc import Callable, Set

from meshwatch.engine import clock
from meshwatch.mesh.brokers import Membership
from meshwatch.mesh.headcount import count_heads, hides_its_brokers
from meshwatch.model.mesh import Cluster, Server
from meshwatch.model.text import counted, few
from meshwatch.wire.link import Link

_HEADCOUNT_SECONDS = 60.0


class ClusterChanges:
    def __init__(self, membership: Membership, mark: Callable[[str, str | None], None]) -> None:
        """`mark` takes a marker's text and key."""
        self._membership, self._mark = membership, mark
        self._listed: dict[tuple[str | None, bool], set[str]] = {}
        self._answered: set[str] = set()
        self._counted: dict[str, tuple[float, int]] = {}

    def note_advertised(self, server: Server, *, is_update: bool) -> bool:
        """Gives whether the advertised list has grown. A new connection's greeting is used only if
        no open connection would bring an update."""
        kind, listed = _kind_of_list(server), set(server.advertised)
        held = (info for it in self._membership.members for info in it.held.values())
        if not is_update and kind in map(_kind_of_list, held):
            return False
        before, self._listed[kind] = self._listed.get(kind, listed), listed
        # A broker that has just started lists nobody, and one that is left alone lists itself.
        alone = not (before and listed) and len(before | listed) == 1
        if listed == before or alone:
            return False
        changes = (("now", listed - before), ("no longer", before - listed))
        said = " and ".join(f"{how} advertises {few(sorted(it))}" for how, it in changes if it)
        # The same change may come again, so only processes that see it at one moment share a key.
        self._mark(f"the cluster {said}", f"advertised {int(time.time() / 2)} {said}")
        return bool(listed - before)

    def note_departures(self, cluster: Cluster, down: Set[str]) -> None:
        """Mark the brokers that have gone, unless the advertised list or `down` shows that."""
        left, self._answered = self._answered - set(cluster.answered), set(cluster.answered)
        for member in self._membership.members:
            if member.name in left and member.address is None and not member.urls & down:
                self._mark(f"{member.name} no longer answers", f"gone {member.server.id}")

    async def count_if_due(self, link: Link) -> None:
        """Count a cluster that advertises no brokers: each minute, and after any change."""
        cluster, membership = link.server.cluster or "", self._membership
        at, changes = self._counted.get(cluster, (-math.inf, 0))
        current = clock.now() < at + _HEADCOUNT_SECONDS and changes == membership.changes
        if current or at == math.inf or not hides_its_brokers(link.server):
            return
        before = membership.headcounts.get(cluster)
        count = await count_heads(link, membership)
        # One that does not answer is not asked again, since each denial is a line in its log.
        self._counted[cluster] = clock.now() if count else math.inf, membership.changes
        if before and count and count != before:
            self._mark(f"the cluster went from {before} to {counted(count, 'broker')}", None)


def _kind_of_list(server: Server) -> tuple[str | None, bool]:
    """WebSocket clients are given other addresses than the rest."""
    return server.cluster, server.url.startswith("ws")
