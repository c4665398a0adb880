"""Asking the credential door for a credential, without harm to the agents that it covers."""

from meshwatch.checks import needs
from meshwatch.checks.context import Context
from meshwatch.checks.session import Session
from meshwatch.model.errors import Missing
from meshwatch.model.text import brief
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import BadAnswer
from meshwatch.wire.http import Response

NOT_ENROLLED = 403
MINTING_OFF = 501


def own_agents(session: Session) -> list[KeyPair]:
    """The pool, if our credential was issued for exactly those keys. They are then enrolled, and
    nobody's agents but ours."""
    if session.target.agents is None or session.target.creds is None:
        return []
    pool = session.pool(0) or []
    granted = session.credential().rules("subscribe", "allow")
    inboxes = {rule for rule in granted if subjects.covers(subjects.inbox("*"), rule)}
    return pool if inboxes == {subjects.inbox(key.public) for key in pool} else []


def enrolled_key(session: Session) -> KeyPair:
    """A key to sign for a credential. One of our own spares the operator's identity."""
    if ours := own_agents(session):
        return ours[0]
    if session.target.identity is None:
        raise Missing("needs an enrolled key: run `meshwatch enroll`, or set MESH_IDENTITY_FILE")
    return session.identity()


ENROLLED_KEY = needs.Need("an enrolled pool or `MESH_IDENTITY_FILE`", enrolled_key)


def expect_status(ctx: Context, requirement: str, answer: Response, *statuses: int) -> None:
    holds = answer.status in statuses
    expected = " or ".join(f"HTTP {status}" for status in statuses)
    seen = f"HTTP {answer.status}" if holds else repr(answer)
    ctx.expect(requirement, holds, expected=expected, seen=seen)


async def mint(ctx: Context, node: KeyPair, agents: list[KeyPair]) -> tuple[Credential, Json]:
    """The credential, and the whole answer that it came in."""
    request = doors.credential_request(node, agents)
    answer = await ctx.http.post(ctx.api + doors.NODE_CREDENTIAL, request)
    if answer.status == MINTING_OFF:
        raise Missing(f"the mesh is not set up to issue credentials: {answer}")
    if answer.status == NOT_ENROLLED and "error" in answer.json:
        raise Missing(f"needs an enrolled key, and the mesh issues no credential to ours: {answer}")
    expect_status(ctx, "the door issues a credential to an enrolled key", answer, 200)
    try:
        return Credential.from_parts(answer.json.get("jwt"), node.reveal_seed()), answer.json
    except BadCredential as error:
        raise BadAnswer(f"the door's credential is unusable: {error}", "door") from None


async def mesh_object(ctx: Context) -> Json:
    """The `mesh` member of a credential answer, got in a way that leaves nothing to revoke."""
    if agents := own_agents(ctx.session):
        node = ctx.session.credential().key
    else:
        node, agents = ctx.node(), [ctx.session.identity()]
        await _demand_unregistered(ctx, agents[0])
    mesh = (await mint(ctx, node, agents))[1].get("mesh")
    found = isinstance(mesh, dict)
    seen = "an object" if found else mesh
    ctx.expect("the answer has a `mesh` object", found, expected="an object", seen=seen)
    assert isinstance(mesh, dict)
    return mesh


async def _demand_unregistered(ctx: Context, identity: KeyPair) -> None:
    # The server tracks only an agent's newest credential, so one that we left standing would hide
    # a real agent's own from its kill switch. Signed by the agent, a private manifest shows too.
    client = await ctx.client("identity", identity)
    answer = await client.call(subjects.manifest_get(identity.public), {})
    if "error" not in answer:
        raise Missing(
            "MESH_IDENTITY_FILE is a registered agent, whose credential a newer one would replace "
            "in the server's records: run `meshwatch enroll`, or name a key that no agent uses"
        )
    if error_code(answer) not in ("AGENT_UNAVAILABLE", "UNAUTHORIZED"):
        raise BadAnswer(f"a look-up was answered with {brief(answer['error'])}", "registry")
