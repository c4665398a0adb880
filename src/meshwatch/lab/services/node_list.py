"""The stock server's list of nodes, which names private agents too."""

from collections import defaultdict

from meshwatch.lab.part import Handler, Service
from meshwatch.lab.services.presence import Presence
from meshwatch.lab.services.registry import Registry
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.wire.link import Delivery

_MOST_NAMED = 12


class NodeList(Service):
    part_of = Registry

    def handlers(self) -> dict[str, Handler]:
        return {subjects.NODES_LIST: self._list}

    async def _list(self, _request: Json, _: Delivery) -> Json:
        hosted: defaultdict[str, list[Json]] = defaultdict(list)
        for manifest in self.lab.part(Registry).cached():
            hosted[manifest["node"]["id"]].append(manifest)
        heard = self.lab.part(Presence).last_seen()
        nodes = [self._row(node, hosted[node], heard.get(node)) for node in [*(heard | hosted)]]
        nodes.sort(key=lambda it: (it["status"] == "offline", -it["agent_count"]))
        return {"nodes": nodes, "total": len(nodes)}

    def _row(self, node: str, hosted: list[Json], heard: float | None) -> Json:
        guests = sum(bool(it.get("sandbox")) for it in hosted)
        named = [it for it in hosted if not it.get("sandbox")][:_MOST_NAMED]
        classes = (dig(it, "node", "profile", "availability_class") for it in hosted)
        declared = next(filter(None, classes), None)
        return {
            "node": node,
            **({"availability_class": declared} if declared else {}),
            "status": self.lab.part(Presence).status(node),
            "last_seen": None if heard is None else int(heard * 1000),
            "agent_count": len(named) + guests,  # Like the names, it stops at twelve.
            "agents": [{"id": it["id"], "name": it.get("name")} for it in named],
            "sandbox_agents": guests,
        }
