"""Asking the credential door for a credential, without harm to the agents that it covers."""

from contextlib import suppress

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.base.holdings import holding
from meshwatch.checks.base.replies import Reply
from meshwatch.checks.context import Context
from meshwatch.checks.support.members import expect_members, expect_success
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing
from meshwatch.model.text import brief
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.validation import TEXT
from meshwatch.spec import rules
from meshwatch.wire.errors import BadAnswer, Refused, WireError
from meshwatch.wire.http import Response
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap

NOT_ENROLLED = 403
MINTING_OFF = 501
CUT_SECONDS = 15
NO_CONTROL = Reply(True)
"""The control for an endpoint where no request of ours may succeed. The refusal's code must then
show that the endpoint read the request."""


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
NEEDS_A_RENEWAL = (*needs.MESH, needs.API, needs.CURRENT_WIRE, ENROLLED_KEY)
LEAVES_A_RECORD = "one record of an issued credential, which each run replaces"


@holding("credential", lapses_after=7 * 86400)
async def credential(access: Access, key: KeyPair, details: Json) -> None:
    answer = await revoke(access, key.public, key)
    if not answer.ok and answer.status != 404:
        raise BadAnswer(f"revoking was answered with {answer}", "door")


async def revoke(access: Access, key: str, signer: KeyPair) -> Response:
    return await post_revocation(
        access,
        doors.REVOKE_CREDENTIAL,
        doors.credential_revocation(key, signer, access.session.clock.now()),
    )


async def post_revocation(access: Access, door: str, body: Json) -> Response:
    # The server answers only after it has watched the broker drop the connection.
    within = access.tap.patience + CUT_SECONDS
    return await access.http.request("POST", access.api + door, body, within=within)


def at_door(answer: Response) -> Reply:
    """An answer that hands out a credential is a success, whatever its status."""
    given = [name for name in ("jwt", "seed", "creds") if answer.json.get(name)]
    said = f"HTTP {answer.status} with {', '.join(given)}" if given else repr(answer)
    reason = dig(answer.json, "details", "reason")
    return Reply(answer.ok or bool(given), answer.status, reason, said)


async def mint(ctx: Context, node: KeyPair, agents: list[KeyPair]) -> tuple[Credential, Json]:
    """The credential, and the whole answer that it came in."""
    request = doors.credential_request(node, agents, ctx.session.clock.now())
    answer = await ctx.http.post(ctx.api + doors.NODE_CREDENTIAL, request)
    if answer.status == MINTING_OFF:
        raise Missing(f"the mesh is not set up to issue credentials: {answer}")
    if answer.status == NOT_ENROLLED and "error" in answer.json:
        raise Missing(f"needs an enrolled key, and the mesh issues no credential to ours: {answer}")
    rule = rules.ENROLLED_KEYS_GET_A_CREDENTIAL
    said = expect_success(ctx, rule, answer, {"jwt": TEXT})
    try:
        return Credential.from_parts(said["jwt"], node.reveal_seed()), said
    except BadCredential as error:
        raise BadAnswer(f"the issued credential is unusable: {error}", "door", rule) from None


def not_left_off(agents: list[KeyPair], said: Json) -> list[KeyPair]:
    """Those of `agents` for which the door's answer gives no reason to leave them off."""
    excused = str([said.get(it) for it in ("stopped", "retired", "unowned", "refused")])
    return [it for it in agents if it.public not in excused]


async def connect_minted(ctx: Context, label: str, minted: Credential) -> Link:
    rule = rules.ENROLLED_KEYS_GET_A_CREDENTIAL
    try:
        return await ctx.connect_as(label, minted, probing=True)
    except Refused as refusal:
        said = f"a credential just issued was not admitted: {refusal}"
        raise BadAnswer(said, "door", rule) from None


async def renewable(ctx: Context) -> tuple[KeyPair, list[KeyPair]]:
    """A node and its agents, for which a credential leaves nothing to revoke."""
    if agents := own_agents(ctx.session):
        return ctx.session.credential().key, agents
    await _demand_unregistered(ctx, ctx.session.identity())
    return ctx.node(), [ctx.session.identity()]


async def mesh_object(ctx: Context) -> Json:
    """The `mesh` member of a credential answer."""
    _, said = await mint(ctx, *await renewable(ctx))
    expect_members(ctx, rules.CREDENTIALS_COME_WITH_THE_MESH_OBJECT, said, {"mesh": {}})
    return dict(said["mesh"])


async def _demand_unregistered(ctx: Context, identity: KeyPair) -> None:
    # The server tracks only an agent's newest credential, so one that we left standing would hide
    # a real agent's own from its kill switch. Signed by the agent, a private manifest shows too.
    in_use = Missing(
        "MESH_IDENTITY_FILE is a registered agent, whose credential a newer one would replace "
        "in the server's records: run `meshwatch enroll`, or name a key that no agent uses"
    )
    if await _is_among_the_nodes(ctx.session, identity.public):
        raise in_use
    client = await ctx.client("identity", identity)
    answer = await client.call(subjects.manifest_get(identity.public), {})
    if "error" not in answer:
        raise in_use
    if error_code(answer) not in ("AGENT_UNAVAILABLE", "UNAUTHORIZED"):
        raise BadAnswer(f"a look-up was answered with {brief(answer['error'])}", "registry")


async def _is_among_the_nodes(session: Session, agent: str) -> bool:
    """Asked first and with a key of ours, so that a real agent's rate limit is not spent. The
    answer names the operator's agents, so it is not recorded."""
    with suppress(WireError):
        async with Access(session, NoTap(min(session.target.patience, 1))) as access:
            link = await access.connect("nodes")
            asker = Client(link, session.keyring.derive("nodes"), access.dialect)
            nodes = list_in(dig(await asker.call(subjects.NODES_LIST, {}), "payload", "nodes"))
            return any(
                dig(it, "id") == agent for row in nodes for it in list_in(dig(row, "agents"))
            )
    return False
