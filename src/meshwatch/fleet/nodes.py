"""Which nodes are alive, and which agents they host.

The stock server's list of nodes says both, and names private agents too. The specification has only
presence, which says the first.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from meshwatch.agent.client import Client
from meshwatch.model.roll_call import HEARTBEAT_SHARE, NodeState, Registration
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.errors import BadAnswer

MOST_NAMED = 12
NOT_ALWAYS_ON = ("intermittent", "on_demand")
_LONGEST_SILENCE = 1e10


@dataclass
class Nodes:
    states: dict[str, NodeState] = field(default_factory=dict)
    agents: dict[str, Registration] | None = None
    """None without the list of nodes."""
    full: set[str] = field(default_factory=set)
    """Those that may host more agents than are named."""
    signer: str = ""
    just_started: bool = False
    """Presence has heard every node within one heartbeat, as it would just after a restart."""

    @property
    def timer_at_least(self) -> float:
        """The longest silence of a node that presence still calls online."""
        return max((it.heard_ago or 0 for it in self.states.values() if it.online), default=0)

    def state(self, node: str) -> NodeState:
        return self.states.get(node) or NodeState(node, unsure=self.just_started)


async def read_node_list(asker: Callable[[], Client], timer: float) -> Nodes:
    answer = await asker().call(subjects.NODES_LIST, {})
    rows = _rows(answer, "the list of nodes")
    total = dig(answer, "payload", "total")
    if isinstance(total, int | float) and total > len(rows):
        raise BadAnswer(f"the list of nodes has only {len(rows)} of {total:g}", "registry")
    nodes = _liveness(answer, rows, timer)
    nodes.agents, nodes.signer = {}, answer["from"]
    for row in rows:
        named = [it for it in list_in(row.get("agents")) if is_public_key(dig(it, "id"))]
        for it in named:
            name = brief(it.get("name") or it["id"], 80)
            nodes.agents[it["id"]] = Registration(it["id"], name, row["node"])
        counted, guests = (_count(row.get(it)) for it in ("agent_count", "sandbox_agents"))
        if len(named) == MOST_NAMED or counted - guests > len(named):
            nodes.full.add(row["node"])
    return nodes


async def read_presence(asker: Callable[[], Client], timer: float) -> Nodes:
    answer = await asker().call(subjects.PRESENCE_GET, {})
    return _liveness(answer, _rows(answer, "presence"), timer)


def _rows(answer: Json, source: str) -> list[Json]:
    rows = dig(answer, "payload", "nodes")
    if "error" in answer or not isinstance(rows, list):
        said = brief(answer.get("error") or answer.get("payload"))
        raise BadAnswer(f"{source} gave no nodes: {said}", "registry")
    return [it for it in rows if isinstance(dig(it, "node"), str)]


def _liveness(answer: Json, rows: list[Json], timer: float) -> Nodes:
    now, heartbeat = parse_instant(answer["ts"]), HEARTBEAT_SHARE * timer
    silences = {it["node"]: _silence(it.get("last_seen"), now) for it in rows}
    nodes = Nodes(just_started=all(it is None or it < heartbeat for it in silences.values()))
    for row in rows:
        silence, online = silences[row["node"]], row.get("status") not in (None, "offline")
        nodes.states[row["node"]] = NodeState(
            brief(row["node"], 80),
            online,
            silence,
            intermittent=row.get("availability_class") in NOT_ALWAYS_ON,
            unsure=nodes.just_started if silence is None else online and silence > heartbeat,
        )
    return nodes


def _silence(last_seen: object, now: float | None) -> float | None:
    if now is None or not isinstance(last_seen, int | float):
        return None
    return round(min(max(now - last_seen / 1000, 0), _LONGEST_SILENCE), 3)


def _count(value: object) -> float:
    return value if isinstance(value, int | float) else 0
