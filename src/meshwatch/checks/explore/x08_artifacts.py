"""An owner stores and removes a few objects, and each fetch, description and count is compared with
a model. The fixed part has every byte value, a large object, and objects that share their bytes or
their name.

See [exploring](exploring.md).
"""

import base64

from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Driver, Service, answer_in
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.roles import Roles
from meshwatch.checks.support.artifacts import STORE_NEEDS, ask_store, registered, stored_object
from meshwatch.checks.support.registrants import stored_manifest
from meshwatch.explore.model import picked
from meshwatch.explore.models.artifacts import Store
from meshwatch.explore.models.rooms import NOT_SENT, content
from meshwatch.explore.steps import Answer, Call
from meshwatch.protocol.jsontext import Json, count_in, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules
from meshwatch.store.journal import Entry

_COUNTS = ("bytes", "objects")


class StoreDriver(Driver):
    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        self._held_before: dict[str, Json | None] = {}
        """By writer. None if other agents share its owner."""
        self._refs: dict[str, object] = {}
        self._live: dict[str, tuple[KeyPair, Entry]] = {}

    async def reset(self) -> None:
        for name, (key, entry) in list(self._live.items()):
            answer_in(await ask_store(await self.roles.client(key), "remove", ref=self._refs[name]))
            entry.settle()
            del self._live[name]
        self._refs = {}
        if (key := self.roles.key("a")).public not in self._held_before:
            writer = await registered(self.ctx, await self.roles.client(key), "owner")
            await self.roles.client(key)  # For the lookup that found it.
            stored = await stored_manifest(await self.roles.caller("reader"), writer.id)
            usage = answer_in(await ask_store(await self.roles.client(key), "usage"))
            alone = dig(stored, "owner") == writer.id
            self._held_before[key.public] = usage.value if alone else None

    async def perform(self, call: Call) -> Answer:
        name = call.args.get("file", "")
        if name and (name in self._refs) == (call.op == "put"):
            return Answer(error=NOT_SENT)
        client = await self.roles.caller(call.by)
        given = {"ref": self._refs.get(name)} if name else {}
        if call.op == "put":
            given = picked(call.args, "name", "media_type") | {"retain_days": 1}
            given["data_b64"] = base64.b64encode(content(call.args)).decode()
        if (answer := answer_in(await ask_store(client, call.op, **given))).error:
            return answer
        if call.op == "put":
            ref = self._refs[name] = dig(answer.value, "ref")
            self._live[name] = client.key, self.ctx.hold(stored_object, client.key, ref=ref)
        elif call.op == "remove" and name in self._live:
            self._live.pop(name)[1].settle()
        elif call.op == "usage":
            before = self._held_before[client.id]
            grown = {it: _count(answer.value, it) - _count(before, it) for it in _COUNTS}
            return Answer(grown if before else None)
        return answer


def _count(usage: object, name: str) -> int:
    return count_in(dig(usage, name)) or 0


SERVICE = Service(
    "artifacts",
    Store,
    StoreDriver,
    rules.REFERENCE_GIVES_ITS_BYTES,
    keys=2,
    calls=75,
    bytes=768 * 1024,
)


@SERVICE.check(
    "x08",
    "The artifact store agrees with its model",
    sections=["7.5.1", "7.5.2", "7.5.4"],
    part="artifacts",
    needs=STORE_NEEDS,
    footprint=Footprint.LASTING,
    leaves="about 8 records in the artifact store's index, for ever",
)
async def artifacts(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
