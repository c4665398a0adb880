"""Names a faulty adapter as the one to test, while one of its faults is on."""

from meshwatch.lab.impostors import adapter, adapter_agent
from meshwatch.lab.part import Part


class FaultyAdapter(Part):
    def settings(self) -> dict[str, object]:
        defects = [*adapter.DEFECTS, *adapter_agent.DEFECTS]
        names = ",".join(fault.name for fault in defects if self.broken(fault))
        return {"adapter_cmd": self.lab.impostor(adapter.__name__, names)} if names else {}
