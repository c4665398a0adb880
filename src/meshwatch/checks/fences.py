"""Showing what the broker denies a credential, beside something that it lets through."""

from collections.abc import Sequence

from meshwatch.checks.context import Context
from meshwatch.protocol.credentials import Credential, Operation
from meshwatch.wire.link import Link

Probe = tuple[Operation, str]
OPERATIONS: tuple[Operation, ...] = ("publish", "subscribe")


def both_ways(*subjects: str) -> list[Probe]:
    return [(operation, subject) for subject in subjects for operation in OPERATIONS]


async def expect_carried(ctx: Context, link: Link, who: str, credential: Credential) -> None:
    """The control: a message goes round on a subject that is nobody else's."""
    choices = (link.new_inbox(), f"mesh.event.conformance.{ctx.unique()}")
    granted = (it for it in choices if all(credential.permits(op, it) for op in OPERATIONS))
    subject = next(granted, choices[0])
    echoes = await link.subscribe(subject)
    await link.publish(subject, b"{}")
    await link.barrier()
    denied = [operation for operation in OPERATIONS if link.denied(operation, subject)]
    if not denied:
        await echoes.next(f"{who} to hear itself", part="broker")
    seen = f"denied: {' and '.join(denied)}" if denied else "carried"
    ctx.expect_equal(f"control: {who} may use an ordinary subject", seen, "carried")


async def expect_denied(
    ctx: Context, link: Link, who: str, probes: Sequence[Probe], *, forbidden: bool = False
) -> None:
    """Each probe must draw a denial that names its operation and subject. `link` is `probing`."""
    # Should a probe get through, any stream that captures it turns it down for this header.
    harmless = {"Nats-Expected-Stream": ctx.unique()}
    for operation, subject in probes:
        if operation == "publish":
            await link.publish(subject, b"", headers=harmless)
        else:
            await link.subscribe(subject)
    await link.barrier()
    for operation, subject in probes:
        denied = link.denied(operation, subject)
        ctx.expect(
            f"{who} may not {operation} to {subject}",
            denied,
            expected="a permissions violation",
            seen="a permissions violation" if denied else "no objection",
            forbidden=forbidden,
            part="broker",
        )
