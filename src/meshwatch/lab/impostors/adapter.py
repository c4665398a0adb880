"""The built-in adapter with defects, as an outside program. Its first argument lists the faults.

The defects of its commands are here. Those on the wire are in `adapter_agent`, which only `start`
and `reply` import.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from meshwatch.agent import adapter
from meshwatch.agent.adapter import Adapter
from meshwatch.lab.faults import Fault, fault
from meshwatch.protocol.jsontext import Json

if TYPE_CHECKING:
    from meshwatch.agent.adapter_agent import AdapterAgent

T = TypeVar("T", bound=type)
Defects = dict[Fault, type]

DEFECTS: Defects = {}


def defect(among: Defects, name: str, *breaks: str) -> Callable[[T], T]:
    """Declare a fault. The class's docstring is its description."""

    def declare(kind: T) -> T:
        among[fault(f"adapter-{name}", str(kind.__doc__), breaks, live=False)] = kind
        return kind

    return declare


def combined(base: type, defects: Defects, names: list[str]) -> Any:
    return type("Impostor", (*(kind for it, kind in defects.items() if it.name in names), base), {})


@defect(DEFECTS, "ignores-block", "c12", "c15")
class IgnoresBlock(Adapter):
    """The adapter's `contacts block` does nothing."""

    def set_stance(self, sender: str, stance: str) -> None:
        super().set_stance(sender, "allow")


@defect(DEFECTS, "hides-inbox", "c13", "c15")
class HidesInbox(Adapter):
    """The adapter's `inbox` lists nothing."""

    def listing(self) -> list[Json]:
        return []


@defect(DEFECTS, "ignores-ack", "c13")
class IgnoresAck(Adapter):
    """The adapter's `ack` does nothing."""

    def acknowledge(self, inbox_id: str) -> None:
        return


@defect(DEFECTS, "acks-everything", "c13")
class AcksEverything(Adapter):
    """The adapter's `ack` empties the inbox."""

    def acknowledge(self, inbox_id: str) -> None:
        for entry in self.state.pending():
            super().acknowledge(entry["id"])


def main(names: list[str], arguments: list[str]) -> None:
    class OnTheWire(Adapter):
        def agent_kind(self) -> type["AdapterAgent"]:
            from meshwatch.lab.impostors import adapter_agent

            kind: type[AdapterAgent] = combined(super().agent_kind(), adapter_agent.DEFECTS, names)
            return kind

    adapter.main(arguments, combined(OnTheWire, DEFECTS, names))


if __name__ == "__main__":
    main(sys.argv[1].split(","), sys.argv[2:])
