"""What is known about a mesh from looking at it."""

from dataclasses import dataclass, field

from meshwatch.protocol.dialect import V0_3, Dialect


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


@dataclass(frozen=True)
class MeshFacts:
    dialect: Dialect = V0_3
    dialect_source: str = "assumed"
    """`setting`, `capabilities`, `registry` or `assumed`."""
    release: str | None = None
    """The services' own word on their version."""
    parts: dict[str, bool] = field(default_factory=dict)
    """Optional parts seen present or absent: sandbox, naming, rooms, feeds, task-frames and so
    on. One that is not listed could not be told, and is then expected to work."""
