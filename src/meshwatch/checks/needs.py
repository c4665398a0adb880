"""Prerequisites. Each is judged without touching the mesh, so `doctor` can judge them too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from meshwatch.mesh.session import Session
from meshwatch.model.errors import Absent, Missing, Unusable, WindowClosed
from meshwatch.model.mesh import A2A_TASKS, PLAIN_TASKS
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
            raise Absent(f"the target is declared to lack {name} (MESHWATCH_LACKS)")
        if session.survey.parts.get(name) is False:
            raise Absent(f"the mesh says that it has no {name}")

    return Need(name, verify)


def _task_frames(session: Session) -> None:
    if session.survey.parts.get(PLAIN_TASKS) is False:
        raise WindowClosed


def _a2a_tasks(session: Session) -> None:
    if session.survey.parts.get(A2A_TASKS) is False:
        raise Missing("the mesh takes no 0.4 tasks: nothing answers on mesh.task.a2a.*")


def _current_wire(session: Session) -> None:
    if not (dialect := session.survey.dialect).has_credential_doors:
        raise Absent(f"the mesh speaks wire {dialect.name}, which does not have this")


def _known_wire(session: Session) -> None:
    if not (dialect := session.survey.dialect).known:
        raise Unusable(
            f"the mesh speaks wire {dialect.name}, which meshwatch does not know: upgrade "
            "meshwatch, or set MESHWATCH_DIALECT=0.3 to check it as wire 0.3",
            "meshwatch",
        )


BROKER = setting("urls")
API = setting("api")
CREDENTIAL = Need("a credential", Session.credential)
TASK_FRAMES = Need("0.3.0 task frames", _task_frames)
CURRENT_WIRE = Need("wire 0.3", _current_wire)
A2A = Need("0.4 tasks", _a2a_tasks)
MESH = (BROKER, CREDENTIAL, Need("a known wire", _known_wire))
