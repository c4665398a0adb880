"""The calls of the registry's model, on the wire."""

from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks.base.holdings import registration
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Driver, answer_in
from meshwatch.checks.explore.roles import Roles
from meshwatch.explore.steps import Answer, Call
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig, list_in, same_json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import VOUCH_SECONDS, key_claim, retry_subject, vouch
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import NoResponders

_LAPSED = -VOUCH_SECONDS


class RegistryDriver(Driver):
    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        # A key is reused, so a crash may have left it registered.
        self._registered = {it.public: it for it in roles.leased}
        self._entries: dict[str, Entry] = {}
        self._vouches = 0
        self._bound = False
        self._sent: dict[str, tuple[str, Json]] = {}
        """By its vouch's signature, each registration's label and the members that we added."""

    async def reset(self) -> None:
        for key in self._registered.values():
            answer_in(await (await self.roles.client(key)).deregister())
        self._registered, self._sent = {}, {}

    async def perform(self, call: Call) -> Answer:
        if call.op == "heartbeat":
            node = Client(self.roles.link, self.roles.node(call.args["node"]), self.ctx.dialect)
            beat = node.build("emit", {"node": node.id, "availability": "online"})
            await node.publish(subjects.heartbeat(node.id), beat)
            return Answer()
        client = await self.roles.caller(call.by)
        match call.op:
            case "deregister":
                return answer_in(await client.deregister())
            case "get":
                answer = answer_in(await client.call(subjects.manifest_get(call.args["agent"]), {}))
                if answer.error:
                    return answer
                return Answer(self._labelled(answer.value), leftover=self._is_old(answer.value))
            case "discover":
                return self._listing(answer_in(await client.discover(**call.args)))
        return await self._register(client, call.args, lapsed=call.op == "misregister")

    async def _register(self, client: Client, members: Json, *, lapsed: bool) -> Answer:
        self._vouches += 1  # So that no two are alike.
        seconds = (_LAPSED if lapsed else VOUCH_SECONDS) + self._vouches
        attestation = vouch(self.roles.node(members["node"]["id"]), client.id, seconds)
        added: Json = {"protocol_version": self.ctx.dialect.version}
        if "owner" in members:
            added["owner_attestation"] = vouch(self.roles.node(members["owner"]), client.id)
        if "encryption_key" in members:
            added["trust"] = key_claim(members | {"id": client.id}, client.key, instant())
        label = f"registration {len(self._sent) + 1}"
        self._sent[attestation["sig"]] = label, added | {"attestation": attestation}
        document = {"id": client.id, "endpoint": subjects.inbox(client.id), **members, **added}
        document["node"] = members["node"] | {"attestation": attestation}
        message = await self._offer(client.key, client, document)
        if dig(message, "error", "details", "reason") in ("agent_unnamed", "name_unchecked"):
            self.ctx.expect_registered("a generated manifest", message)
        answer = answer_in(message)
        confirmed = answer.value if isinstance(answer.value, dict) else {}
        return answer if answer.error else Answer(confirmed | {"vouch": label})

    async def _offer(self, key: KeyPair, client: Client, document: Json) -> Json:
        if first := key.public not in self._entries:
            self._entries[key.public] = self.ctx.hold(registration, key)
        self._registered[key.public] = key
        bound = subjects.bound_register(document["node"]["id"])
        try:
            message = await client.call(
                bound if self._bound else subjects.REGISTER, document, "register"
            )
        except NoResponders:
            if first:  # Nobody heard it, so nothing was created.
                self._entries.pop(key.public).settle()
            raise
        if retry_subject(document, message.get("error")):
            self._bound = True
            return await (await self.roles.client(key)).call(bound, document, "register")
        return message

    def _listing(self, answer: Answer) -> Answer:
        if answer.error or not isinstance(listed := dig(answer.value, "agents"), list):
            return answer
        kept = [it for it in list_in(listed) if not self._is_abandoned(it)]
        page = answer.value | {"agents": [self._labelled(it) for it in kept]}
        if type(page.get("total")) is int:
            page["total"] -= len(listed) - len(kept)
        return Answer(page, leftover=any(map(self._is_old, kept)))

    def _is_abandoned(self, manifest: object) -> bool:
        """Whether it is another key's, which an earlier run left on a node of ours."""
        agent, node = dig(manifest, "id"), dig(manifest, "node", "id")
        return bool(self.roles.unfill(agent) == agent and self.roles.unfill(node) != node)

    def _is_old(self, manifest: object) -> bool:
        return str(dig(manifest, "node", "attestation", "sig")) not in self._sent

    def _labelled(self, manifest: Any) -> Any:
        if not isinstance(dig(manifest, "node", "attestation"), dict):
            return manifest
        node = manifest["node"]
        if self._is_old(manifest):
            return manifest | {"node": node | {"attestation": "an earlier registration"}}
        label, added = self._sent[node["attestation"]["sig"]]

        def labelled(members: Json) -> Json:
            return members | {it: label for it in added if same_json(members.get(it), added[it])}

        return labelled(manifest) | {"node": labelled(node)}
