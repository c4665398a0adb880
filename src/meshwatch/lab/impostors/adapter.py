"""The built-in adapter with defects, as an outside program. Its first argument lists the faults.

The defects of its commands are here. Those on the wire are in `adapter_agent`, which only `start`
and `reply` import.
"""

import sys
from typing import TYPE_CHECKING

from meshwatch.agent import adapter
from meshwatch.agent.adapter import Adapter
from meshwatch.lab.impostors.defects import Defects
from meshwatch.protocol.jsontext import Json
from meshwatch.spec import rules

if TYPE_CHECKING:
    from meshwatch.agent.adapter_agent import AdapterAgent

DEFECTS = Defects("adapter")
defect = DEFECTS.declare


@defect("ignores-block", "c12", "c15", rules=[rules.ADAPTER_RUNS_NOTHING_BLOCKED])
class IgnoresBlock(Adapter):
    """The adapter's `contacts block` does nothing."""

    def set_stance(self, sender: str, stance: str) -> None:
        super().set_stance(sender, "allow")


@defect("hides-inbox", "c13", "c15", rules=[rules.INBOX_HOLDS_MESSAGES])
class HidesInbox(Adapter):
    """The adapter's `inbox` lists nothing."""

    def listing(self) -> list[Json]:
        return []


@defect("ignores-ack", "c13", rules=[rules.ACK_CLEARS_ONE_MESSAGE])
class IgnoresAck(Adapter):
    """The adapter's `ack` does nothing."""

    def acknowledge(self, inbox_id: str) -> None:
        return


@defect("acks-everything", "c13", rules=[rules.ACK_CLEARS_ONE_MESSAGE])
class AcksEverything(Adapter):
    """The adapter's `ack` empties the inbox."""

    def acknowledge(self, inbox_id: str) -> None:
        for entry in self.state.pending():
            super().acknowledge(entry["id"])


def with_defects(names: list[str]) -> type[Adapter]:
    class OnTheWire(Adapter):
        def agent_kind(self) -> type["AdapterAgent"]:
            from meshwatch.lab.impostors import adapter_agent

            kind: type[AdapterAgent] = adapter_agent.DEFECTS.applied_to(super().agent_kind(), names)
            return kind

    faulty: type[Adapter] = DEFECTS.applied_to(OnTheWire, names)
    return faulty


def main(names: list[str], arguments: list[str]) -> None:
    adapter.main(arguments, with_defects(names))


if __name__ == "__main__":
    main(sys.argv[1].split(","), sys.argv[2:])
