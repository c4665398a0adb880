"""The subject tree (§14) and NATS wildcard matching."""

REGISTER = "mesh.registry.register"
DEREGISTER = "mesh.registry.deregister"
DISCOVER = "mesh.registry.discover"
PRESENCE_GET = "mesh.presence.get"
FEED_GET = "mesh.feed.get"
GUARD = "mesh.admission.guard"
UNGUARD = "mesh.admission.unguard"
PEER_PREFIX = "mesh.peer."


def bound_register(node: str) -> str:
    return f"{REGISTER}.{node}"


def manifest_get(agent: str) -> str:
    return f"mesh.registry.get.{agent}"


def inbox(agent: str) -> str:
    return f"mesh.agent.{agent}.inbox"


def guarded_inbox(agent: str) -> str:
    return f"{inbox(agent)}.guarded"


def event(domain: str, event_type: str) -> str:
    return f"mesh.event.{domain}.{event_type}"


def feed(agent: str, topic: str) -> str:
    return f"mesh.feed.{agent}.{topic}"


def heartbeat(node: str) -> str:
    return f"mesh.heartbeat.{node}"


def task_update(task_id: str) -> str:
    return f"mesh.task.{task_id}.update"


def task_stream(task_id: str) -> str:
    return f"mesh.task.{task_id}.stream"


def task_get(task_id: str) -> str:
    return f"mesh.task.get.{task_id}"


def rooms(verb: str) -> str:
    return f"mesh.rooms.{verb}"


def mailbox_stream(agent: str) -> str:
    return f"MESH_INBOX_{agent}"


def mailbox_consumer(agent: str) -> str:
    return f"inbox_{agent}"


def covers(pattern: str, subject: str) -> bool:
    """Whether `pattern` matches everything that `subject` does. Both may hold wildcards."""
    wanted, given = pattern.split("."), subject.split(".")
    for position, token in enumerate(wanted):
        if position == len(given):
            return False
        if token == ">":
            return True
        if given[position] == ">" or token not in ("*", given[position]):
            return False
    return len(wanted) == len(given)


def is_valid(subject: str, *, wildcards: bool = False) -> bool:
    """Whether `subject` can go on a NATS control line as one subject."""
    tokens = subject.split(".")
    if not all(tokens) or " " in subject or not subject.isprintable():
        return False
    return ">" not in tokens[:-1] if wildcards else not {"*", ">"} & set(tokens)
