"""The credential and the keys that the lab hands to meshwatch."""

import json

from meshwatch.lab import permissions
from meshwatch.lab.authority import Permissions
from meshwatch.lab.part import Part
from meshwatch.lab.services.keychain import Keychain
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair

POOL_SIZE = 32
TENANT = "lab"


class MonitorCredential(Part):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.identity = KeyPair.generate()
        lab.service_calls[self.identity.public] = 0
        self.rooms_creator = KeyPair.generate()
        self.pool = [KeyPair.generate() for _ in range(POOL_SIZE if lab.shape == "server" else 0)]
        self._key = KeyPair.generate()
        self._files: dict[str, object] = {}

    def census(self) -> dict[str, int]:
        """The identity's rate limit matters only once it is a registered agent."""
        is_agent = self.identity.public in self.lab.part(Registry).manifests
        calls = self.lab.service_calls[self.identity.public] if is_agent else 0
        return {"expiring calls on the operator's key": calls}

    async def start(self) -> None:
        enrolled = (self.identity, self.rooms_creator, *self.pool)
        self.lab.part(Keychain).enrol(TENANT, (key.public for key in enrolled))
        write = self.lab.write_secret
        self._files = {
            "identity": write("identity.json", json.dumps(_listed(self.identity))),
            "rooms_creator": write("rooms-creator.seed", self.rooms_creator.reveal_seed()),
        }
        if self.pool:
            agents = {f"agent-{n}": _listed(key) for n, key in enumerate(self.pool, 1)}
            self._files["agents"] = write("agents.json", json.dumps({"agents": agents}))
            self.lab.part(Keychain).issued[self._key.public] = [key.public for key in self.pool]
        await self.refresh()

    def settings(self) -> dict[str, object]:
        return self._files

    async def refresh(self) -> None:
        # Without an expiry, since the lab may run for longer than a real credential lasts.
        jwt = self.lab.authority.mint(self._key.public, self.granted())
        content = Credential(jwt, self._key).reveal_file()
        self._files["creds"] = self.lab.write_secret("mesh.creds", content)

    def granted(self) -> Permissions:
        if not self.pool:
            return permissions.BROAD
        return self.lab.part(Keychain).template([key.public for key in self.pool])


def _listed(key: KeyPair) -> Json:
    return {"public_key": key.public, "seed": key.reveal_seed()}
