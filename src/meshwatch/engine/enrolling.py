"""Using the admin API, once, to enrol a pool of keys under a narrow credential."""

from urllib.parse import quote

from meshwatch.checks.access import Access
from meshwatch.model.errors import InputError
from meshwatch.model.text import Secret
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.store.enrolment import Enrolment, Pool, label_of
from meshwatch.wire.errors import BadAnswer
from meshwatch.wire.http import Response

_CONFLICT, _NOT_FOUND = 409, 404
# Removing an agent waits until the brokers have dropped its connections.
_SLOWEST_SECONDS = 30


class AdminApi:
    def __init__(self, access: Access, url: str, token: Secret) -> None:
        self._access = access
        self._url = url.removesuffix(doors.ADMIN) + doors.ADMIN
        self._token = token

    async def call(self, method: str, path: str, body: Json, *tolerated: int) -> Response:
        answer = await self._access.http.request(
            method,
            self._url + path,
            body,
            bearer=self._token,
            within=max(self._access.tap.patience, _SLOWEST_SECONDS if method == "DELETE" else 0),
        )
        if answer.ok or answer.status in tolerated:
            return answer
        said = self._access.tap.scrub(repr(answer))
        if answer.status == 401:
            raise InputError(f"the admin API at {self._url} does not take that token: {said}")
        raise BadAnswer(f"{method} {self._url}{path} was answered with {said}")


async def enrol(admin: AdminApi, files: Enrolment, pool: Pool, size: int) -> Credential:
    """Grow `pool` to `size`, enrol all of it, and store a credential for it. Safe to repeat."""
    pool.made_tenant |= (await admin.call("POST", "/tenants", {"id": pool.tenant}, _CONFLICT)).ok
    pool.keys += [KeyPair.generate() for _ in range(size - len(pool.keys))]
    files.write_pool(pool)  # First, so that no key is enrolled that we could lose.
    for number, key in enumerate(pool.keys, 1):
        record = {"tenant": pool.tenant, "label": label_of(number), "listed": False}
        await admin.call("PUT", f"/agents/{key.public}", record)
    agents = [key.public for key in pool.keys]
    answer = await admin.call("POST", "/credentials", {"agents": agents, "label": "meshwatch"})
    try:
        credential = Credential.parse(str(answer.json.get("creds", "")))
    except BadCredential as error:
        raise BadAnswer(f"the admin API's credential is unusable: {error}") from None
    if not all(credential.permits("subscribe", subjects.inbox(agent)) for agent in agents):
        raise BadAnswer("the admin API's credential does not cover every key of the pool")
    pool.issued.append(credential.key.public)
    files.write_pool(pool)
    files.write_credential(credential)
    return credential


async def withdraw(admin: AdminApi, files: Enrolment, pool: Pool) -> None:
    """Remove the pool from the mesh, and only then from here. Safe to repeat."""
    reason = {"reason": "meshwatch enroll --remove"}
    # By name, since the server stops tracking a credential whose agents are not registered.
    for key in pool.issued:
        await admin.call("POST", "/credentials/revoke", {"key": key, **reason})
    for agent in pool.keys:
        await admin.call("DELETE", f"/agents/{agent.public}", reason)
    if pool.made_tenant:  # The server keeps it if it holds other agents by now.
        await admin.call("DELETE", f"/tenants/{quote(pool.tenant)}", {}, _CONFLICT, _NOT_FOUND)
    files.delete()
