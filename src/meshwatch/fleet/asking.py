"""Asking agents something that runs no handler, and keeping nothing of the answer but its signer.

The registry's own probe comes first. A guard drops a stranger's probe, so an agent that does not
answer it is asked to describe itself, which admission lets through.
"""

import asyncio
from collections.abc import Collection
from contextlib import ExitStack, suppress

from meshwatch.agent.builtin import DESCRIBE, PROBE
from meshwatch.agent.client import Client
from meshwatch.mesh.access import Access
from meshwatch.model.errors import Missing, Unusable
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Delivery, Link

_WAIT_FOR_PROBE = 0.3


async def who_answers(access: Access, link: Link, agents: Collection[str]) -> set[str]:
    """Any answer counts, even a refusal, if the agent itself signed it."""
    answered: set[str] = set()
    asked: dict[str, str] = {}

    def on_delivery(delivery: Delivery) -> None:
        with suppress(ProtocolError):
            answer = envelope.read_verified(delivery.data, access.dialect)
            if asked.get(str(answer.get("in_reply_to"))) == answer["from"]:
                answered.add(answer["from"])

    async def ask(offering: str, seconds: float) -> None:
        for agent in set(agents) - answered:
            request = asker.build_request(agent, offering, None)
            asked[request["id"]] = agent
            await asker.publish(subjects.inbox(agent), request, reply)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await link.until(lambda: len(answered) == len(agents))

    with ExitStack() as leases:
        hearing, reply = _key_with_inbox(access, leases), link.new_inbox()
        asker = Client(link, hearing or access.session.keyring.derive("asker"), access.dialect)
        inbox = [subjects.inbox(asker.id)] if hearing else []
        answers = await link.subscribe(reply, *inbox, callback=on_delivery, tapped=False)
        await ask(PROBE, access.tap.patience * (_WAIT_FOR_PROBE if hearing else 1))
        if hearing:
            await ask(DESCRIBE, access.tap.patience)
        await answers.close()
    await link.barrier()  # A silence is the agents' only if our own connection still works.
    return answered


def _key_with_inbox(access: Access, leases: ExitStack) -> KeyPair | None:
    """The key that was used longest ago, since admission takes 12 messages an hour from each."""
    with suppress(Missing, Unusable):
        keys = access.session.identities("roll-call", 4)
        return next(iter(access.session.keyring.lease_from(keys, 1, leases) or ()), None)
    return None
