"""Finding a check's own agents through discovery, without listing them for everyone."""

from collections.abc import Sequence
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import BadAnswer


class Directory:
    """The unlisted agents of one node. A 0.3 registry shows them to whoever names them, and a 0.2
    registry to their owner, so the first of them asks in both ways at once."""

    def __init__(self, node: KeyPair, agents: Sequence[Client]) -> None:
        self._asker = agents[0]
        self._ids = [agent.id for agent in agents]
        self._node = node.public

    async def ask(self, **filters: Any) -> Json:
        return await self._asker.discover(agent_ids=self._ids, owner=self._node, **filters)

    async def find(self, **filters: Any) -> dict[str, Json]:
        return self.listed_in(await self.ask(**filters))

    def listed_in(self, answer: Json) -> dict[str, Json]:
        """Our agents in an answer, by id. An error is never taken for an empty list."""
        agents = dig(answer, "payload", "agents")
        if "error" in answer or not isinstance(agents, list):
            said = brief(answer.get("error") or answer.get("payload"))
            raise BadAnswer(f"discovery gave no list of agents: {said}", "registry")
        return {it["id"]: it for it in agents if dig(it, "id") in self._ids}
