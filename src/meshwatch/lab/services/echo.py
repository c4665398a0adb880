"""The standing agent that ECHO_TARGET names, and its page on the mesh's HTTP door."""

from collections.abc import Iterable
from contextlib import AsyncExitStack

from aiohttp import web

from meshwatch.agent.builtin import Agent
from meshwatch.agent.call import Call
from meshwatch.agent.client import Client
from meshwatch.lab.part import Part
from meshwatch.lab.services.registrars import Registrars
from meshwatch.lab.services.registry import Registry, resident_manifest
from meshwatch.lab.stage import Lab
from meshwatch.lab.switchboard import Component
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Link

_PUBLIC = {"description": "The lab's echo agent.", "admission": "Open to anyone."}


class Echo(Part):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.key = KeyPair.generate()
        self._running = AsyncExitStack()

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        # The page belongs to the platform. The server alone has none.
        return [] if self.lab.shape == "server" else [web.get("/a/{agent}", self._serve_page)]

    async def start(self) -> None:
        name = "meshwatch-echo"  # So that a roll call does not count it among the fleet.
        listed = resident_manifest(self.lab, self.key, KeyPair.generate(), name)
        self.lab.part(Registry).manifests[self.key.public] = listed | {"public": _PUBLIC}
        self.lab.resources.push_async_callback(self._running.aclose)
        await self.lab.bus.on_connect(self._attach)

    def settings(self) -> dict[str, object]:
        if self.lab.shape not in Registrars.shapes:
            return {"echo_target": self.key.public}
        return {"echo_target": self.lab.part(Registrars).name_agent("echo", self.key.public)}

    def storefront(self) -> Json:
        return {"agent_id": self.key.public, "public": _PUBLIC}

    def page(self, agent: str) -> Json | None:
        return self.storefront() if agent == self.key.public else None

    async def _attach(self, link: Link) -> None:
        await self._running.aclose()
        agent = EchoAgent(Client(link, self.key, self.lab.dialect), self)
        await (await self._running.enter_async_context(agent)).listen()

    async def _serve_page(self, request: web.Request) -> web.Response:
        if page := self.page(request.match_info["agent"]):
            return web.json_response(page)
        return web.json_response({"error": "no such agent"}, status=404)


class EchoAgent(Agent, Component):
    def __init__(self, client: Client, part: Echo) -> None:
        Agent.__init__(self, client)
        Component.__init__(self, part.switchboard)
        self.offerings["echo"] = self._echo
        self._part = part

    def describe(self) -> Json:
        return self._part.storefront()

    async def _echo(self, call: Call) -> Json:
        return {"ok": call.input}
