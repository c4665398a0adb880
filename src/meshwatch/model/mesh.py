"""What is known about a mesh from looking at it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from meshwatch.protocol.dialect import V0_3, V0_4, Dialect

DialectSource = Literal["setting", "capabilities", "registry", "assumed"]
PLAIN_TASKS, A2A_TASKS = "task-frames", "a2a-tasks"
"""The parts that stand for tasks on wire 0.3 (or 0.2), and on wire 0.4."""


@dataclass(frozen=True)
class Server:
    """A broker, as it introduced itself."""

    url: str
    id: str
    """New at every start of the broker."""
    name: str
    version: str
    max_payload: int
    advertised: tuple[str, ...] = ()
    cluster: str | None = None
    jetstream: bool = True
    jetstream_domain: str | None = None
    named: bool = True
    """False if it has no name of its own, so that `name` is the address that led to it."""
    listens: str = ""
    """The host and port that it reports. The host may be a wildcard."""


@dataclass(frozen=True)
class Cluster:
    """How many brokers there are to judge, whichever addresses lead to them."""

    size: int = 0
    """As the brokers report it, or as many as have answered if that is more."""
    answered: tuple[str, ...] = ()
    """The names of those that we have reached, and that still belong to it."""
    balanced: bool = False
    """An address may be a load balancer's, so a later connection could reach another broker."""


@dataclass(frozen=True)
class Survey:
    """What a mesh was found to speak and to offer."""

    dialect: Dialect = V0_3
    dialect_source: DialectSource = "assumed"
    release: str | None = None
    """The name and version that the server reports."""
    parts: dict[str, bool] = field(default_factory=dict)
    """Optional parts seen present or absent: sandbox, naming, rooms, feeds, task-frames and so
    on. One that is not listed could not be told, and is then expected to work."""
    specification: str | None = None
    """The version of the specification that the mesh says it keeps."""

    @property
    def knows_dialect(self) -> bool:
        return self.dialect_source != "assumed"

    @property
    def task_wires(self) -> list[Dialect]:
        """Those on which the mesh was seen to take tasks."""
        wires = {PLAIN_TASKS: self.dialect, A2A_TASKS: V0_4}
        return [dialect for part, dialect in wires.items() if self.parts.get(part)]

    @property
    def wire(self) -> str:
        """For a person: `0.3 (capabilities), tasks on 0.3 and 0.4`."""
        doubt = "" if self.dialect.known else ", unknown to meshwatch"
        tasks = " and ".join(dialect.name for dialect in self.task_wires)
        return f"{self.dialect.name} ({self.dialect_source}{doubt})" + (
            f", tasks on {tasks}" if tasks else ""
        )


def broker_names(urls: Iterable[str], servers: Mapping[str, Server]) -> dict[str, str]:
    """A name for each address that no other has, though brokers may share theirs or have none."""
    places = {url: urlsplit(url).netloc for url in urls}
    if len(set(places.values())) < len(places):
        places = {url: url for url in places}
    given = {url: servers[url].name if url in servers else urlsplit(url).netloc for url in places}
    uses = Counter(given.values())

    def distinct(url: str, name: str) -> str:
        return places[url] if name == urlsplit(url).netloc else f"{name} ({places[url]})"

    return {url: name if uses[name] == 1 else distinct(url, name) for url, name in given.items()}
