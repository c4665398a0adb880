"""Using the admin API, once, to enrol a pool of keys under a narrow credential."""

import math
from collections.abc import Callable
from urllib.parse import quote

from meshwatch.mesh.access import Access
from meshwatch.model.errors import InputError
from meshwatch.model.text import Secret, brief
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.store.enrolment import Enrolment, Pool, label_of
from meshwatch.wire.errors import BadAnswer
from meshwatch.wire.http import Response

_CONFLICT, _NOT_FOUND = 409, 404
# A revocation, which removing an agent includes, waits until the brokers have dropped connections.
_SLOWEST_SECONDS = 30

FEWEST_KEYS = 11
"""For a rollout: five for witnesses, two for numbered traffic, and four for the checks."""
DEFAULT_CONTROL_LINE = 4096
"""The most that nats-server takes in a login, unless its `max_control_line` says more."""
_REST_OF_A_LOGIN = 320


class AdminApi:
    def __init__(self, access: Access, url: str, token: Secret) -> None:
        self._access = access
        self._url = url.removesuffix(doors.ADMIN) + doors.ADMIN
        self._token = token

    async def call(self, method: str, path: str, body: Json, *tolerated: int) -> Response:
        revokes = method == "DELETE" or path.endswith("/revoke")
        answer = await self._access.http.request(
            method,
            self._url + path,
            body,
            bearer=self._token,
            within=max(self._access.tap.patience, _SLOWEST_SECONDS if revokes else 0),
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


def control_line_advice(credential: Credential, pool: Pool, *, admitted: bool) -> list[str]:
    """What to tell of a credential that is too long for a broker with default settings."""
    needed = len(credential.jwt) + _REST_OF_A_LOGIN
    if needed <= DEFAULT_CONTROL_LINE:
        return []
    rules = credential.rules("publish", "allow") + credential.rules("subscribe", "allow")
    # Each rule is quoted in a list, and the JWT spells three bytes in four.
    each = sum(len(it) + 3 for it in rules if pool.keys[0].public in it) * 4 / 3
    fitting = len(pool.keys) - math.ceil((needed - DEFAULT_CONTROL_LINE) / max(each, 1))
    setting = max(262144, 1 << needed.bit_length())
    size = f"a login with it takes {needed / 1000:.0f} KB, and a broker's default limit is 4 KB"
    if admitted:
        return [f"{size}; yours take it, and any new one needs `max_control_line: {setting}`"]
    fits = f"a pool of {fitting} would fit" if fitting > 0 else "no pool would fit"
    return [
        f"{size}, which upstream's agentmesh-deploy keeps",
        f"set `max_control_line: {setting}` in each broker's configuration, and reload it",
        f"without that, {fits} and a rollout needs {FEWEST_KEYS} keys, so give --creds a broad "
        "credential, which needs no pool",
    ]


async def withdraw(
    admin: AdminApi, files: Enrolment, pool: Pool, on_removed: Callable[[int], None]
) -> str | None:
    """Remove the pool from the mesh, and only then from here. Safe to repeat.

    Gives the reason if the mesh could not revoke the credential at its brokers.
    """
    reason, not_revoked = {"reason": "meshwatch enroll --remove"}, None
    # By name, since the server stops tracking a credential whose agents are not registered.
    for key in pool.issued:
        answer = await admin.call("POST", "/credentials/revoke", {"key": key, **reason})
        if dig(answer.json, "result", "mode") == "fallback":
            not_revoked = brief(dig(answer.json, "result", "fallback_reason") or "no reason given")
    # Dropping just the ownership records would be quicker, but would not keep the keys from
    # getting a new credential, nor deregister them.
    for count, agent in enumerate(pool.keys, 1):
        await admin.call("DELETE", f"/agents/{agent.public}", reason)
        on_removed(count)
    if pool.made_tenant:  # The server keeps it if it holds other agents by now.
        await admin.call("DELETE", f"/tenants/{quote(pool.tenant)}", {}, _CONFLICT, _NOT_FOUND)
    files.delete()
    return not_revoked
