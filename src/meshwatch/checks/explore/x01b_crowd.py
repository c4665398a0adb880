"""A crowd of 53 unlisted agents registers, and discovery must list and count all of them: whole,
filtered, and with limits on either side of the usual sizes of a page. `meshwatch explore` goes up
to 130.

The members are sandbox agents, which get no mailbox and need no name. It is a skip on a mesh that
refuses such agents or does not keep them in the sandbox.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.base.holdings import holding, registration
from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Driver, Service, answer_in
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.roles import Roles
from meshwatch.checks.support.registrants import until_found
from meshwatch.explore.models.crowd import Crowd
from meshwatch.explore.steps import MOST_AT_ONCE, Answer, Call, Sequence, calls_in
from meshwatch.mesh.access import Access
from meshwatch.model.errors import Missing
from meshwatch.model.pace import ON_ALERT
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.spec import rules
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import NoResponders, Throttled

_DIVISORS = (2, 7)
_NAMED = 140


def _member(node: KeyPair, number: int) -> KeyPair:
    """The same in every run, since the server keeps a tombstone for each key."""
    return KeyPair(hashlib.sha256(f"{node.reveal_seed()} {number}".encode()).digest())


async def _in_batches(act: Callable[[int], Awaitable[object]], numbers: range) -> None:
    for start in range(0, len(numbers), MOST_AT_ONCE):
        batch = map(act, numbers[start : start + MOST_AT_ONCE])
        for ended in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(ended, BaseException):
                raise ended


@holding("crowd", lapses_after=30 * 86400)
async def crowd(access: Access, node: KeyPair, details: Json) -> None:
    await _in_batches(
        lambda it: registration.undo(access, _member(node, it), {}), range(details["count"])
    )


class CrowdDriver(Driver):
    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        self._node = ctx.node()
        self._keys = [_member(self._node, it) for it in range(_NAMED)]
        self._count = self._held = self._largest = 0
        """How many are registered, and the most so far in this run and in this sequence."""
        self._entry: Entry | None = None
        self._refusal: Answer | None = None
        self._fresh: set[str] = set()
        """The signatures of this run's vouches."""

    def cost(self, steps: Sequence) -> int:
        counts = [it.args["count"] for it in calls_in(steps) if it.op == "gather"]
        changes = zip([self._count, *counts], counts, strict=False)
        return super().cost(steps) + sum(abs(old - new) for old, new in changes)

    async def reset(self) -> None:
        """The members stay until the first call, since a `gather` would only bring them back."""
        self._largest, self._refusal = 0, None

    async def perform(self, call: Call) -> Answer:
        if call.op == "gather":
            self._largest = max(self._largest, call.args["count"])
            await self._resize(call.args["count"])
            return self._refusal or Answer()
        if not self._largest:
            await self._resize(0)
        query: Json = {name: it for name, it in call.args.items() if name == "limit"}
        if "every" in call.args:
            query["capabilities"] = [f"mw-every-{call.args['every']}"]
        ids = [it.public for it in self._keys]
        if call.args.get("browse"):
            asker, query["node"] = await self.roles.client(self._keys[0]), self._node.public
        else:
            asker, query["agent_ids"] = await self.roles.caller(call.by), ids
        answer = answer_in(await asker.discover(**query))
        if answer.error or not isinstance(listed := dig(answer.value, "agents"), list):
            return answer
        if any(dig(it, "id") in ids[self._held :] for it in listed):
            raise Throttled("a larger crowd, which an earlier run left, has yet to be cleaned up")
        vouches = {str(dig(it, "node", "attestation", "sig")) for it in listed}
        page = answer.value | {"agents": list(self._numbers(listed, ids))}
        earlier = any(dig(it, "id") in ids[self._largest :] for it in listed)
        return Answer(page, leftover=earlier or not vouches <= self._fresh)

    def _numbers(self, listed: list[object], ids: list[str]) -> Iterable[object]:
        for it in listed:
            id, name = dig(it, "id"), dig(it, "name")
            yield ids.index(id) if id in ids and name == f"mw-{ids.index(id)}" else f"{id}: {name}"

    async def _resize(self, count: int) -> None:
        old, self._count = self._count, min(count, self._count)
        if count > self._held:
            earlier, self._entry = self._entry, self.ctx.hold(crowd, self._node, count=count)
            if earlier:
                earlier.settle()
            else:
                await self._try_one(self._entry)
                old = 1
            self._held = count
        await _in_batches(self._register, range(old, count))
        await _in_batches(self._deregister, range(count, old))
        self._count = count

    async def _try_one(self, entry: Entry) -> None:
        """A crowd with mailboxes could take the room that real agents need."""
        try:
            client = await self._register(0)
        except NoResponders:
            entry.settle()  # Nobody heard it, so nothing was created.
            raise
        if self._refusal and self._refusal.error == "UNAUTHORIZED":
            raise Missing("the mesh does not register a sandbox agent whose key is not enrolled")
        if self._refusal or (await until_found(self.ctx, client, "mw-0")).get("sandbox") is True:
            return
        raise Missing("the mesh does not keep an agent that asks for it in the sandbox")

    async def _register(self, number: int) -> Client:
        client = await self.roles.client(self._keys[number])
        has = [f"mw-every-{it}" for it in _DIVISORS if number % it == 0]
        document = manifest(
            client.id, self._node, f"mw-{number}", self.ctx.dialect, sandbox=True, capabilities=has
        )
        self._fresh.add(document["node"]["attestation"]["sig"])
        if (answer := answer_in(await client.register(document))).error:
            self._refusal = answer
        return client

    async def _deregister(self, number: int) -> None:
        answer_in(await (await self.roles.client(self._keys[number])).deregister())


SERVICE = Service(
    "crowd", Crowd, CrowdDriver, rules.DISCOVERY_COUNTS_MATCHES, keys=0, calls=100, bytes=512 * 1024
)


@SERVICE.check(
    "x01b",
    "Long listings are whole",
    sections=["6.3", "9.3"],
    part="registry",
    needs=[*needs.MESH, needs.CURRENT_WIRE],
    footprint=Footprint.METERED,
    every=ON_ALERT,
    leaves="one presence entry and a tombstone for each of up to 130 keys, reused by every run",
)
async def long_listings(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
