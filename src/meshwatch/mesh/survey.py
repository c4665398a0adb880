"""Finding out which dialect a mesh speaks and which optional parts it has."""

import asyncio
from contextlib import suppress

from meshwatch.agent.client import Client
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import Quota
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import A2A_TASKS, PLAIN_TASKS, DialectSource, Survey
from meshwatch.model.text import brief
from meshwatch.protocol import doors, envelope, subjects
from meshwatch.protocol.dialect import V0_2, V0_3, dialect_of
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.tasks import ends_the_window
from meshwatch.wire.errors import WireError

SURVEY_COSTS = {Quota.HTTP: 2, Quota.SERVICE: 5, Quota.MESSAGES: 8, Quota.BYTES: 2048}
_UNANSWERED = (WireError, Missing, Unusable)


async def take_survey(session: Session) -> Survey:
    """Ask the mesh, and keep the answer in `session`. What does not answer stays as it was
    last seen, or unknown, so that its checks run and turn red rather than skip."""
    async with Access(session) as access:
        capabilities, sandbox, (version, tasks) = await asyncio.gather(
            _capabilities(access), _has_sandbox(access), _ask_services(access)
        )
    dialect = session.survey.dialect
    source: DialectSource = "assumed"
    if session.target.dialect:
        dialect, source = session.target.dialect, "setting"
    elif (reported := capabilities.get("protocol", version)) is not None:
        dialect = dialect_of(brief(reported, 40)).for_services
        source = "capabilities" if "protocol" in capabilities else "registry"
    for name in (A2A_TASKS, "artifacts"):
        if session.survey.parts.get(name):
            tasks.pop(name, None)  # What answered once and is silent now is broken, not absent.
    parts = {"sandbox": sandbox, "naming": capabilities.get("naming"), **tasks}
    if isinstance(services := capabilities.get("services"), dict):
        parts |= {name: name in services for name in ("rooms", "feeds")}
    if capabilities:
        kinds = list_in(dig(capabilities, "identity", "enroll"))
        parts |= {f"enroll:{kind}": kind in kinds for kind in ("oauth", "jwt-svid")}
    release = dig(capabilities, "server", "version")
    session.survey = Survey(
        dialect,
        source,
        release and brief(f"{dig(capabilities, 'server', 'name') or 'server'} {release}", 80),
        session.survey.parts | {name: has for name, has in parts.items() if isinstance(has, bool)},
        brief(capabilities.get("agent_messaging") or "", 40) or session.survey.specification,
    )
    return session.survey


async def _capabilities(access: Access) -> Json:
    with suppress(*_UNANSWERED):
        response = await access.http.get(f"{access.api}{doors.CAPABILITIES}")
        access.session.clock.read_date(response.date)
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


async def _ask_services(access: Access) -> tuple[str | None, dict[str, bool]]:
    """The version that the registry answers in, and which parts are seen to answer."""
    try:
        link = await access.connect("survey")
    except _UNANSWERED:
        return None, {}
    key = KeyPair.generate()

    async def ask(subject: str, kind: str, payload: Json) -> Json:
        request = envelope.build(kind, key, V0_3, payload=payload)
        with suppress(*_UNANSWERED):
            # 0.2's reader takes tagged and untagged signatures, so either mesh is heard.
            return await Client(link, key, V0_2).exchange(subject, request)
        return {}

    listing, store, task, *a2a = await asyncio.gather(
        ask(subjects.DISCOVER, "discover", {"agent_ids": [key.public], "limit": 1}),
        ask(subjects.artifacts("stat"), "request", {}),
        ask(subjects.task_get(envelope.new_id()), "request", {}),
        # With no frame to relay, each is refused before the store is read.
        ask(subjects.A2A_GET, "request", {}),
        ask(subjects.A2A_LIST, "request", {}),
    )
    tasks = {PLAIN_TASKS: not ends_the_window(task)} if task else {}
    # Only a task manager that answers on 0.3 shows by its silence that it lacks 0.4.
    if any(a2a) or tasks.get(PLAIN_TASKS):
        tasks[A2A_TASKS] = any(a2a)
    if store or listing:
        tasks["artifacts"] = bool(store)
    return listing.get("v"), tasks
