"""The checks on sandboxes, rooms and credentials: when they skip, and that they do no harm."""

import asyncio
import json
import re
import time
from itertools import cycle
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from meshwatch.checks.check import Footprint
from meshwatch.checks.core import c20_live_revocation
from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.checks.support import guests
from meshwatch.checks.support.rooms import OurRoom
from meshwatch.lab import permissions
from meshwatch.lab.services import brokers
from meshwatch.lab.services.credentials import MonitorCredential
from meshwatch.lab.services.keychain import Keychain
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import SURVEY_COSTS
from meshwatch.model.check_info import Quota
from meshwatch.model.errors import Missing
from meshwatch.model.status import Cause, Status
from meshwatch.protocol import doors
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.keys import SEED_PATTERN, KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.wire import jetstream
from meshwatch.wire.serving import reserve_port, serve
from tests.network import listening
from tests.support import run_check, run_checks, target_of

IDS = ("c08", "c10", "c17", "c19", "c20", "c22", "c24", "c24b", "t03")
SECRET = re.compile(rf"eyJ[\w-]{{20,}}\.eyJ|\b{SEED_PATTERN}\b")
SKIPPED = {"full": (), "server": ("c08", "c17"), "0.2": ("c20", "c22", "c24", "c24b")}


def answering(status, text):
    async def respond(_):
        return web.Response(status=status, text=text)

    return serve([web.route("*", "/{path:.*}", respond)])


@pytest.mark.parametrize("shape", SKIPPED)
async def test_side_by_side_within_their_costs_and_without_secrets(shape):
    async with Lab(shape) as lab:
        results = await run_checks(target_of(lab), *IDS)
        census = lab.census()
    assert (census["rooms"], census["leases"]) == (0, 0)
    for id, result in results.items():
        expected = Status.SKIP if id in SKIPPED[shape] else Status.PASS
        assert result.status is expected, f"{id}: {result.detail}"
        sent = [it for it in result.messages if it.direction == "out"]
        costs = all_checks()[id].costs
        assert sum(it.kind == "http" for it in sent) <= costs.get(Quota.HTTP, 0)
        calls = sum(it.subject.startswith(("mesh.rooms.", "mesh.registry.")) for it in sent)
        assert calls <= costs.get(Quota.SERVICE, 0)
        assert not any(SECRET.search(it.body) for it in result.messages)


async def test_a_real_agent_as_identity_is_left_alone(lab):
    target = target_of(lab)
    key, node = lab.part(MonitorCredential).identity, KeyPair.generate()
    own = Credential(lab.part(Keychain).issue(node.public, [key.public]), node)
    async with Access(Session(target)) as access:
        link = await access.connect_as("the real agent", own)
        document = manifest(key.public, node, "real", visibility="private")
        await (await access.janitor(key)).register(document)
        results = await run_checks(target, *IDS)
        await link.barrier()
    assert results["c20"].status is Status.PASS
    assert "is a registered agent" in results["c24"].detail
    assert results["c24"].status is results["c24b"].status is Status.SKIP
    assert key.public in lab.part(Registry).manifests
    assert lab.part(Keychain).covering(key.public) == [node.public]
    assert not {key.public, node.public} & set(lab.authority.revocations)
    subjects = {message.subject for result in results.values() for message in result.messages}
    assert {it for it in subjects if key.public in it} == set()


async def test_an_enrolled_pool_spares_the_identity_and_the_creator():
    async with Lab("server") as lab:
        identity = lab.part(MonitorCredential).identity.public
        results = await run_checks(target_of(lab, rooms_creator=None), "c10", "c20", "c24")
    assert {result.status for result in results.values()} == {Status.PASS}
    assert not any(identity in it.body for result in results.values() for it in result.messages)


@pytest.mark.parametrize("shape", ["full", "server"])
async def test_the_mesh_object_checks_leave_nothing_that_grows(shape):
    async with Lab(shape) as lab:
        await run_checks(target_of(lab), "c24", "c24b")
        first = lab.census()
        await run_checks(target_of(lab), "c24", "c24b")
        assert lab.census() == first
        assert lab.authority.revocations == {}


async def test_c17_writes_nothing_into_an_unfenced_session_store(lab):
    bucket = {"name": "KV_mesh_sessions", "subjects": ["$KV.mesh_sessions.>"]}
    await jetstream.call(lab.bus.link, "STREAM.CREATE.KV_mesh_sessions", bucket)
    await lab.switch("guest-denied-only-probes", broken=True)
    result = await run_check(target_of(lab), "c17")
    assert result.cause is Cause.FORBIDDEN
    # Stored behind the probe, had that been stored.
    await lab.bus.link.request("$KV.mesh_sessions.marker", b"")
    state = (await jetstream.call(lab.bus.link, "STREAM.INFO.KV_mesh_sessions"))["state"]
    assert (state["messages"], state["consumer_count"]) == (1, 0)


@pytest.mark.parametrize(
    ("status", "text", "declared", "cause"),
    [
        (404, "", None, Cause.MISSING),
        (410, "", None, Cause.MISSING),
        (404, "", True, Cause.VIOLATION),
        (429, "", True, Cause.THROTTLED),
        (503, '{"reason": "pool_exhausted"}', True, Cause.THROTTLED),
        (503, "bad gateway", None, Cause.SILENCE),
        (200, '{"jwt": 7, "seed": []}', None, Cause.VIOLATION),
    ],
)
async def test_what_the_guest_door_answers_decides_skip_or_red(lab, status, text, declared, cause):
    async with answering(status, text) as api:
        results = await run_checks(target_of(lab, api=api, sandbox=declared), "c08", "c17")
    assert [result.cause for result in results.values()] == [cause, cause]
    red = cause in (Cause.VIOLATION, Cause.SILENCE)
    assert [result.status.is_red for result in results.values()] == [red, red]


async def test_a_dead_or_wrong_door_is_never_a_pass_or_a_skip(lab):
    ids = ("c08", "c17", "c19", "c20", "c22", "c24", "c24b")
    with reserve_port() as closed:
        api = f"http://127.0.0.1:{closed.getsockname()[1]}"
        results = await run_checks(target_of(lab, api=api, sandbox=None), *ids)
    assert {result.status for result in results.values()} == {Status.ERROR}
    async with answering(404, "") as api:
        results = await run_checks(target_of(lab, api=api), *ids)
    assert {result.status for result in results.values()} == {Status.FAIL}


async def test_c19_releases_the_lease_that_an_undeclared_sandbox_gave(lab):
    result = await run_check(target_of(lab, sandbox=None), "c19")
    assert result.cause is Cause.VIOLATION
    assert "MESHWATCH_SANDBOX" in result.detail
    assert lab.census()["leases"] == 0


async def test_an_open_broker_is_forbidden_to_c19_and_t03(lab):
    await lab.switch("broker-admits-anonymous", broken=True)
    results = await run_checks(target_of(lab), "c17", "c19", "t03")
    assert {result.cause for result in results.values()} == {Cause.FORBIDDEN}


@pytest.mark.parametrize(("id", "held"), [("c08", "leases"), ("c10", "rooms")])
async def test_a_cancelled_check_hands_back_what_it_held(lab, id, held):
    cancel, session = asyncio.Event(), Session(target_of(lab))
    running = asyncio.create_task(attempt(all_checks()[id], session, cancel))
    while not (lab.census()[held] and session.journal.held()):
        assert not running.done()
        await asyncio.sleep(0)
    cancel.set()
    assert (await running).cause is Cause.CANCELLED
    assert (lab.census()[held], session.journal.held()) == (0, {})


async def test_a_lapsed_lease_is_not_released_since_it_may_be_another_guests(lab):
    async with Access(Session(target_of(lab))) as access:
        key = KeyPair.from_seed((await access.http.post(lab.api + doors.GUEST)).json["seed"])
        await guests.lease.undo(access, key, {"until": time.time() - 1, "registered": True})
    assert lab.census()["leases"] == 1


async def test_keys_that_no_tenant_holds_are_a_named_skip(lab, tmp_path):
    seed = KeyPair.generate().reveal_seed()
    (creator := tmp_path / "creator.seed").write_text(seed)
    (identity := tmp_path / "identity.json").write_text(json.dumps({"seed": seed}))
    target = target_of(lab, rooms_creator=creator, identity=identity)
    for result in (await run_checks(target, "c10", "c20", "c24")).values():
        assert result.cause is Cause.MISSING
        assert "no tenant holds" in result.detail


async def test_c08_says_when_our_credential_cannot_see_the_guests_mailbox(lab, tmp_path):
    key = KeyPair.generate()
    narrow = lab.authority.credential(permissions.ordinary([key.public]))
    (creds := tmp_path / "mesh.creds").write_text(narrow.reveal_file())
    pool = {"agents": {"one": {"seed": key.reveal_seed()}}}
    (agents := tmp_path / "agents.json").write_text(json.dumps(pool))
    result = await run_check(target_of(lab, creds=creds, agents=agents), "c08")
    assert result.status is Status.PASS
    assert any(step.ok is None and "mailbox" in step.requirement for step in result.steps)


async def test_a_credential_fault_is_live_and_mends(lab):
    target = target_of(lab)
    for broken, status in (True, Status.FAIL), (False, Status.PASS):
        await lab.switch("credential-hears-peers", broken=broken)
        assert (await run_check(target, "t03")).status is status


async def test_c19_waits_out_the_brokers_search_for_an_unknown_account(monkeypatch):
    monkeypatch.setattr(brokers, "ACCOUNT_SEARCH", "1.9s")
    async with Lab() as lab:
        result = await run_check(target_of(lab, patience=1.5), "c19")
    assert result.status is Status.PASS, result.detail


async def test_c10_passes_when_each_connection_lands_on_another_broker():
    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def balance(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", next(ports))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with Lab(nodes=3) as lab, listening(balance, "nats") as url:
        ports = cycle(urlsplit(node.url).port for node in lab.part(brokers.Brokers).nodes)
        result = await run_check(target_of(lab, urls=(url,)), "c10")
    assert result.status is Status.PASS, result.detail


async def test_c10_keeps_one_room_id_and_reclaims_a_room_that_a_crash_left(lab, monkeypatch):
    async def lose_the_room(ours):
        ours.entry.settle()
        raise Missing("a crash")

    with monkeypatch.context() as patched:
        patched.setattr(OurRoom, "reclaim", lose_the_room)
        first = await run_check(target_of(lab), "c10")
    assert lab.census()["rooms"] == 1
    second = await run_check(target_of(lab), "c10")
    assert (second.status, lab.census()["rooms"]) == (Status.PASS, 0)
    bodies = " ".join(it.body for it in (*first.messages, *second.messages))
    assert len(set(re.findall(r"mesh:rooms:(\w+)", bodies))) == 1


@pytest.mark.parametrize("label", ["revoked", "spared"])
async def test_a_connection_that_we_lost_is_no_cut_to_c20(lab, monkeypatch, label):
    revoke = c20_live_revocation.revoke

    async def reset_first(access, key, signer):
        for link in (it for it in access.links if it.label == label):
            link._lost()
        return await revoke(access, key, signer)

    monkeypatch.setattr(c20_live_revocation, "revoke", reset_first)
    result = await run_check(target_of(lab), "c20")
    assert result.cause is Cause.UNREACHABLE, result.detail


async def test_a_round_of_the_looping_checks_fits_the_doors_limit_for_a_minute():
    knocking = (it for it in all_checks().values() if Quota.HTTP in it.costs)
    ids = [it.id for it in knocking if it.footprint is not Footprint.LASTING]
    async with Lab("server") as lab:
        results = await run_checks(target_of(lab), *ids)
    sent = [it for result in results.values() for it in result.messages if it.direction == "out"]
    assert sum(it.kind == "http" for it in sent) + SURVEY_COSTS[Quota.HTTP] <= 30
