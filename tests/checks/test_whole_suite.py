"""What must hold for all the checks together, on meshes of every kind."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from meshwatch.checks import needs
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.checks.harness.leases import MOST_CALLS_A_KEY, is_counted, service_callers
from meshwatch.lab.authority import Permissions
from meshwatch.lab.node import Node
from meshwatch.lab.stage import Lab
from meshwatch.model.check_info import Quota
from meshwatch.model.status import Cause, Status
from meshwatch.model.target import LAB_SHAPES
from meshwatch.store import places
from meshwatch.store.baseline import load_baseline
from meshwatch.store.journal import Journal
from meshwatch.store.targets import lab_target
from tests.network import closed_port, proxy, silent_peer
from tests.support import lasting_census, run_checks, target_of

EVERY = list(all_checks())
NEED_A_TARGET = [id for id, check in all_checks().items() if check.needs_target]
SKIP_REASONS = {
    "server": {
        "c01b": "lacks a grant to publish $JS.API.CONSUMER.INFO.MESH_EVENTS",
        "c08": "no sandbox",
        "c17": "no sandbox",
        "t05b": "core profile",
        "t10": "PEER_MESH_A_WS",
    }
    | dict.fromkeys(("t07", "t08", "t11", "t12", "t13"), "REGISTRAR_A"),
    "0.2": dict.fromkeys(("c18", "c20", "c22", "c24", "c24b"), "wire 0.2"),
}
SERVICE_SUBJECTS = ("registry.", "presence.get", "feed.get", "task.get.", "rooms.", "admission.")


def not_passing(results):
    return {
        id: f"{it.status}: {it.detail}"
        for id, it in results.items()
        if it.status is not Status.PASS
    }


# The command's own test holds the `full` shape to its baseline.
@pytest.mark.parametrize("shape", [it for it in LAB_SHAPES if it != "full"])
@pytest.mark.heavy
async def test_each_shape_is_green_or_skips_for_a_true_reason(shape):
    async with Lab(shape) as lab:
        results = await run_checks(target_of(lab), *EVERY)
    shipped = load_baseline(lab_target({}, {"lab_shape": shape}))
    reds = {id: it for id, it in results.items() if it.status.is_red}
    assert {id: it.failures for id, it in reds.items()} == shipped.known, not_passing(reds)
    assert {id: it.status for id, it in results.items()} == shipped.entries
    for id, reason in SKIP_REASONS.get(shape, {}).items():
        assert results[id].status is Status.SKIP
        assert reason in results[id].detail


def assert_none_spent_more_than_it_declares(results, lab):
    for id, result in results.items():
        sent = [message for message in result.messages if message.direction == "out"]
        calls = [it for it in sent if it.subject.removeprefix("mesh.").startswith(SERVICE_SUBJECTS)]
        knocks = [it for it in sent if it.kind == "http" and f" {lab.api}/" in it.subject]
        costs = all_checks()[id].costs
        callers = Counter(service_callers(result.messages))
        assert max(callers.values(), default=0) <= MOST_CALLS_A_KEY or id == "r16", id
        assert all_checks()[id].driven == result.built_in, id
        assert sum(map(is_counted, calls)) <= costs.get(Quota.SERVICE, 0), id
        assert len(knocks) <= costs.get(Quota.HTTP, 0), id
        assert sum(it.size for it in sent) <= costs.get(Quota.BYTES, 64 * 1024), id


@pytest.mark.heavy
async def test_a_sweep_spends_what_it_declares_and_leaves_no_more_than_the_first(lab):
    target = target_of(lab)
    assert_none_spent_more_than_it_declares(await run_checks(target, *EVERY), lab)
    after_first = lasting_census(lab)
    assert not_passing(await run_checks(target, *EVERY)) == {}
    assert lasting_census(lab) == after_first
    assert Journal(places.mesh_dir(target)).held() == {}


@pytest.mark.heavy
async def test_all_pass_with_150_ms_of_delay_and_jitter(lab):
    near = target_of(lab)
    async with AsyncExitStack() as stack:
        far = {
            name: await stack.enter_async_context(proxy(url, round_trip=0.15, jitter=0.05))
            for name, url in (
                ("urls", near.urls[0]),
                ("api", near.api),
                ("peer_a", near.peer_a),
                ("peer_b", near.peer_b),
                ("registrar", near.registrar),
            )
        }
        results = await run_checks(target_of(lab, **far | {"urls": (far["urls"],)}), *EVERY)
    assert not_passing(results) == {}


@pytest.mark.parametrize("peer", [closed_port, silent_peer])
@pytest.mark.parametrize("scheme", ["ws", "nats"])
async def test_nothing_that_needs_the_mesh_passes_without_one(lab, peer, scheme):
    async with peer(scheme) as broker, peer(scheme) as other, peer("http") as a, peer("http") as b:
        doors = {"api": a, "registrar": a, "registrar_a": a, "registrar_b": b}
        target = target_of(lab, urls=(broker,), peer_a=broker, peer_b=other, patience=0.5, **doors)
        results = await run_checks(target, *NEED_A_TARGET)
    assert {id: it.detail for id, it in results.items() if not it.status.is_red} == {}
    assert {id: it.detail for id, it in results.items() if it.cause is Cause.BUG} == {}


async def test_the_service_checks_are_red_on_a_bare_broker(lab, tmp_path):
    node = Node("bare", tmp_path)
    await node.start(node.listeners() | {"jetstream": {"store_dir": str(tmp_path)}})
    try:
        ids = ["c02", "c03", "c06", "c07", "c10", "c11", "c14", "c18", "c23"]
        results = await run_checks(
            target_of(lab, urls=(node.ws_url,), api=None, patience=1), *ids, "c01"
        )
    finally:
        await node.remove()
    assert {id: results[id].status for id in ids} == dict.fromkeys(ids, Status.FAIL)
    assert results["c01"].status is Status.PASS


@pytest.mark.parametrize("damage", ["missing", "empty", "seed-only", "expired"])
async def test_an_unusable_credential_is_named_by_every_check_that_needs_it(lab, tmp_path, damage):
    expired = lab.authority.credential(Permissions(), seconds=-60)
    texts = {"empty": "", "seed-only": expired.key.reveal_seed(), "expired": expired.reveal_file()}
    if damage in texts:
        (tmp_path / "bad.creds").write_text(texts[damage])
    ids = [id for id, check in all_checks().items() if needs.CREDENTIAL in check.needs]
    results = await run_checks(target_of(lab, creds=tmp_path / "bad.creds"), *ids)
    cause = {
        "missing": "No such file",
        "empty": "empty",
        "seed-only": "no JWT",
        "expired": "expired",
    }
    assert len(results) > 15
    for result in results.values():
        assert result.status is Status.NOT_VALIDATED
        assert cause[damage] in result.detail


async def test_a_connection_cut_in_mid_message_is_an_error_and_never_blames_a_service(lab):
    async with proxy(target_of(lab).urls[0], cut_at=b'"agents"') as url:
        results = await asyncio.wait_for(run_checks(target_of(lab, urls=(url,)), "c14"), 30)
    assert (results["c14"].status, results["c14"].part) == (Status.ERROR, "broker")
    assert "lost the connection" in results["c14"].detail
