"""One result out of a check's runs against each broker."""

from collections.abc import Mapping
from dataclasses import replace

from meshwatch.model.mesh import Server, broker_names
from meshwatch.model.result import Message, NodeResult, Result, Step, Traffic
from meshwatch.model.status import Status


def merge_nodes(results: Mapping[str, Result], servers: Mapping[str, Server]) -> Result:
    """As bad as the worst node, with every node's steps and messages under its name."""
    nodes: list[NodeResult] = []
    steps: list[Step] = []
    messages: list[Message] = []
    names = broker_names(results, servers)
    for url, result in results.items():
        server = servers.get(url)
        name = names[url]
        nodes.append(NodeResult(name, url, server.version if server else "unknown", result.status))
        offset = len(messages)
        messages += (
            replace(message, seq=message.seq + offset, link=f"{name}: {message.link}")
            for message in result.messages
        )
        steps += (
            replace(
                step,
                requirement=f"{name}: {step.requirement}",
                messages=tuple(seq + offset for seq in step.messages),
            )
            for step in result.steps
        )
    worst = max(results.values(), key=lambda result: result.gravity)
    where = f"on all {len(nodes)} nodes: " if worst.status is Status.PASS else ""
    builds = dict(worst.builds)
    if versions := sorted({servers[url].version for url in results if url in servers}):
        builds["broker"] = f"nats-server {', '.join(versions)}"
    return replace(
        worst,
        detail=where + worst.detail,
        duration_ms=max(result.duration_ms for result in results.values()),
        steps=tuple(steps),
        messages=tuple(messages),
        builds=builds,
        nodes=tuple(nodes),
        sent=Traffic(*map(sum, zip(*(result.sent for result in results.values()), strict=True))),
    )
