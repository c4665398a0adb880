"""Names a faulty agent as the one to test, while one of its faults is on."""

from meshwatch.lab.impostors import agent
from meshwatch.lab.part import Part


class FaultyAgent(Part):
    def settings(self) -> dict[str, object]:
        names = [fault.name for fault in agent.DEFECTS if self.broken(fault)]
        return {"agent_cmd": self.lab.impostor(agent.__name__, *names)} if names else {}
