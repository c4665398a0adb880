"""A stand-in for the Python SDK: its API, over the built-in agent."""

from meshwatch.agent.builtin import Agent
from meshwatch.agent.client import Client
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap

__version__ = "0.0.1"


class AgentMesh:
    def __init__(self, agent):
        self.agent_id = agent.id
        self.deregister = agent.deregister
        self.close = agent.client.link.close
        self._agent = agent

    def on_request(self, offering, handler):
        self._agent.offerings[offering] = lambda call: handler(call.input, call)

    async def register(self, name, *, offerings, visibility):
        await self._agent.register(name, visibility=visibility)

    async def emit(self, topic, data):
        await self._agent.emit(*topic.split(".", 1), data)

    async def subscribe(self, pattern, handler):
        await self._agent.subscribe(pattern, lambda event: handler(event["payload"], event))


async def connect(url, *, jwt, connection_seed, agent_seed, node_seed, registrar, **options):
    assert options["require_named"] is False and registrar.startswith("http://127.0.0.1")
    link = await Link(NoTap(), "sdk").open(url, Credential.from_parts(jwt, connection_seed))
    client = Client(link, KeyPair.from_seed(agent_seed), V0_3)
    return AgentMesh(Agent(client, KeyPair.from_seed(node_seed)))
