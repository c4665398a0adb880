"""Finding out which dialect a mesh speaks and which optional parts it has."""

import asyncio
from contextlib import suppress

from meshwatch.agent.client import Client
from meshwatch.checks.access import Access
from meshwatch.checks.check import Quota
from meshwatch.checks.session import Session
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import MeshFacts
from meshwatch.model.text import brief
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_2, V0_3, dialect_of
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import WireError

COSTS = {Quota.HTTP: 2, Quota.SERVICE: 2, Quota.MESSAGES: 4, Quota.BYTES: 1024}
_UNANSWERED = (WireError, Missing, Unusable)


async def survey(session: Session) -> MeshFacts:
    """Ask the mesh, and keep the answer in `session`. What does not answer stays as it was
    last seen, or unknown, so that its checks run and turn red rather than skip."""
    async with Access(session) as access:
        capabilities, sandbox, (version, task_frames) = await asyncio.gather(
            _capabilities(access), _has_sandbox(access), _ask_services(access)
        )
    dialect, source = session.facts.dialect, "assumed"
    if session.target.dialect:
        dialect, source = session.target.dialect, "setting"
    elif "protocol" in capabilities:
        dialect, source = dialect_of(capabilities["protocol"]), "capabilities"
    elif version is not None:
        dialect, source = dialect_of(version), "registry"
    parts = {"sandbox": sandbox, "naming": capabilities.get("naming"), "task-frames": task_frames}
    if isinstance(services := capabilities.get("services"), dict):
        parts |= {name: name in services for name in ("rooms", "feeds")}
    release = dig(capabilities, "server", "version")
    session.facts = MeshFacts(
        dialect,
        source,
        release and brief(f"{dig(capabilities, 'server', 'name') or 'server'} {release}", 80),
        session.facts.parts | {name: has for name, has in parts.items() if isinstance(has, bool)},
    )
    return session.facts


async def _capabilities(access: Access) -> Json:
    with suppress(*_UNANSWERED):
        response = await access.http.get(f"{access.api}/v1/capabilities")
        if response.ok:
            return response.json
    return {}


async def _has_sandbox(access: Access) -> bool | None:
    # An empty release takes no lease, and only a mesh with a sandbox knows the route.
    with suppress(*_UNANSWERED):
        status = (await access.http.post(f"{access.api}/v1/guest/release", {})).status
        # A proxy in front of the mesh may give these for any route.
        if status < 500 and status not in (401, 403, 405):
            return status not in (404, 410)
    return None


async def _ask_services(access: Access) -> tuple[str | None, bool | None]:
    """The version that the registry answers in, and whether 0.3.0 task frames are taken."""
    try:
        link = await access.connect("survey")
    except _UNANSWERED:
        return None, None
    key = KeyPair.generate()

    async def ask(subject: str, kind: str, payload: Json) -> Json:
        request = envelope.build(kind, key, V0_3, payload=payload)
        with suppress(*_UNANSWERED):
            # 0.2's reader takes tagged and untagged signatures, so either mesh is heard.
            return await Client(link, key, V0_2).exchange(subject, request)
        return {}

    listing, task = await asyncio.gather(
        ask(subjects.DISCOVER, "discover", {"agent_ids": [key.public], "limit": 1}),
        ask(subjects.task_get(envelope.new_id()), "request", {}),
    )
    refused = dig(task, "error", "details", "reason") == "wire_0_3_0_refused"
    return listing.get("v"), not refused if task else None
