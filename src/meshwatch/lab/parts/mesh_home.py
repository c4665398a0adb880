"""What the mesh says about itself: its capabilities, and the `mesh` object of §18.10."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from aiohttp import web

from meshwatch import __version__
from meshwatch.lab.faults import Fault, fault
from meshwatch.lab.part import Part
from meshwatch.lab.parts.brokers import Brokers
from meshwatch.lab.routing import json_route
from meshwatch.protocol import doors
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.jsontext import Json

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

_SERVICES = {
    "feeds": ["get"],
    "messages": ["send"],
    "registry": ["register", "deregister", "discover", "get"],
    "rooms": ["open", "invite", "expel", "close"],
}

MISSING = fault(
    "mesh-object-missing", "A credential comes without the `mesh` object.", ["c24", "c24b"]
)
UNNAMED = fault("mesh-object-unnamed", "The `mesh` object's name is blank.", ["c24"])
WRONG_MAJOR = fault("mesh-object-wrong-major", "The `mesh` object names wire 1.0.", ["c24"])
NO_ENDPOINTS = fault("mesh-object-no-endpoints", "The mesh lists no `endpoints`.", ["c24"])
BARE_HOSTS = fault("mesh-object-bare-hosts", "The mesh's addresses lack a scheme.", ["c24", "c24b"])
WRONG_BINDING = fault("mesh-object-amqp", "A NATS mesh hands out an AMQP address.", ["c24", "c24b"])
NO_OLD_LIST = fault("mesh-object-no-old-list", "The mesh lists no `nats_endpoints`.", ["c24b"])
STALE_LIST = fault("mesh-object-stale-list", "`nats_endpoints` names a retired broker.", ["c24b"])
_LISTS = ("endpoints", "nats_endpoints")
_WRONG_MEMBERS: dict[Fault, Json] = {
    UNNAMED: {"name": " "},
    WRONG_MAJOR: {"protocol": "1.0"},
    NO_ENDPOINTS: {"endpoints": []},
    BARE_HOSTS: {name: ["127.0.0.1:1"] for name in _LISTS},
    WRONG_BINDING: {name: ["amqp://127.0.0.1:1"] for name in _LISTS},
    NO_OLD_LIST: {"nats_endpoints": []},
    STALE_LIST: {"nats_endpoints": ["nats://127.0.0.1:1"]},
}


class Capabilities(Part):
    shapes = ("full", "server")

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        return [json_route(self, "GET", doors.CAPABILITIES, self._describe)]

    async def _describe(self, *_: object) -> Json:
        everything = self.lab.shape == "full"
        return {
            "agent_messaging": "0.8.0",
            "profile": "full" if everything else "core",
            "protocol": self.lab.dialect.name,
            "tenancy": "one_nats_account",
            "binding": "nats",
            "naming": everything,
            "services": _SERVICES,
            "server": {"name": "meshwatch lab", "version": __version__},
        }


def whereabouts(lab: "Lab") -> Json:
    """The member that every answer with a credential carries."""
    if MISSING in lab.faults:
        return {}
    addresses = [url for node in lab.part(Brokers).nodes for url in (node.url, node.ws_url)]
    mesh: Json = {"name": "meshwatch-lab", "protocol": lab.dialect.name}
    mesh["nats_endpoints"] = addresses
    if lab.dialect is V0_3:
        mesh["endpoints"] = addresses
    for defect, members in _WRONG_MEMBERS.items():
        if defect in lab.faults:
            mesh |= members
    return {"mesh": mesh}
