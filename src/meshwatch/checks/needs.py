"""Prerequisites. Each is judged without touching the mesh, so `doctor` can judge them too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from meshwatch.checks.session import Session
from meshwatch.model.errors import Missing
from meshwatch.model.target import SETTINGS
from meshwatch.protocol.credentials import Operation
from meshwatch.wire.errors import NotGranted


@dataclass(frozen=True)
class Need:
    summary: str
    verify: Callable[[Session], object]
    """Raises Missing (a skip) or Unusable (not validated)."""


def setting(name: str) -> Need:
    entry = SETTINGS[name]

    def verify(session: Session) -> None:
        if not getattr(session.target, name):
            raise Missing(f"needs {entry.help}: set {entry.variable}")

    return Need(f"`{entry.variable}`", verify)


def grants(*, publish: Sequence[str] = (), subscribe: Sequence[str] = ()) -> Need:
    """Subjects that the credential must allow, beyond what every ordinary credential does."""
    wanted: dict[Operation, Sequence[str]] = {"publish": publish, "subscribe": subscribe}

    def verify(session: Session) -> None:
        for operation, subjects in wanted.items():
            for subject in subjects:
                if not session.credential().permits(operation, subject):
                    raise Missing(str(NotGranted(operation, subject)))

    listed = ", ".join(f"`{subject}`" for subject in dict.fromkeys([*publish, *subscribe]))
    return Need(f"a grant on {listed}", verify)


def part(name: str) -> Need:
    """An optional part. One that is merely silent is red, not missing."""

    def verify(session: Session) -> None:
        if name in session.target.lacks:
            raise Missing(f"the target is declared to lack {name} (MESHWATCH_LACKS)")
        if session.facts.parts.get(name) is False:
            raise Missing(f"the mesh says that it has no {name}")

    return Need(name, verify)


def _task_frames(session: Session) -> None:
    if session.facts.parts.get("task-frames") is False:
        raise Missing("the mesh refuses 0.3.0 task frames (MESH_WIRE_0_3_0=refuse on its server)")


def _current_wire(session: Session) -> None:
    if session.facts.dialect.name == "0.2":
        raise Missing("the mesh speaks wire 0.2, which does not have this")


BROKER = setting("urls")
API = setting("api")
CREDENTIAL = Need("a credential", Session.credential)
TASK_FRAMES = Need("0.3.0 task frames", _task_frames)
CURRENT_WIRE = Need("wire 0.3", _current_wire)
MESH = (BROKER, CREDENTIAL)
