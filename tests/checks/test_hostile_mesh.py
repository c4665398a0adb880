"""A mesh that sends anything at all can turn checks red, but cannot break meshwatch."""

import json
import os
import random
import resource
import sys
from xml.etree import ElementTree

import click
import pytest
from aiohttp import web

from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.lab.bus import Bus
from meshwatch.lab.node import Node
from meshwatch.lab.part import Service
from meshwatch.model.status import Cause
from meshwatch.model.timeline import Run
from meshwatch.protocol import envelope
from meshwatch.reports.structured import json_report, junit_report
from meshwatch.reports.text import text_report
from meshwatch.store.history import History
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from tests.support import meshwatch_beside, run_checks, target_of

LIVE = [id for id, check in all_checks().items() if check.needs_target and id != "c06"]
TEXT = "[/x] [@click=app.quit]<![CDATA[ \x1b]52;c;eA==\x07 \u202e \x9b \x00 \r\n \uffff"
ODD_VALUES = [None, True, -1, 1e300, "", TEXT, "x" * 100_000, [], [None], [[{}]], {}, {TEXT: {}}]
RAW = {
    "invalid UTF-8": b'{"v": "\xff\xfe"}',
    "not JSON": b"<html>502</html>",
    "repeated keys": b'{"v": 1, "v": 2}',
    "NaN": b'{"v": NaN}',
    "a lone surrogate": json.dumps(envelope.draft("respond", "\ud800")).encode(),
    "deep nesting": b"[" * 500_000 + b"]" * 500_000,
    "1 MB": json.dumps({"v": "x" * 1_000_000}).encode(),
}


def spoiled(value, chance):
    """`value`, with one member somewhere in it dropped or replaced."""
    if isinstance(value, dict) and value and chance.random() < 0.85:
        name = chance.choice(sorted(value))
        rest = {key: item for key, item in value.items() if key != name}
        return rest if chance.random() < 0.1 else rest | {name: spoiled(value[name], chance)}
    if isinstance(value, list) and value and chance.random() < 0.8:
        return [spoiled(value[0], chance), *value[1:]]
    return chance.choice(ODD_VALUES)


def assert_survived(target, results):
    assert {it.id: it.detail for it in results if it.cause is Cause.BUG} == {}
    assert any(result.status.is_red for result in results)
    ElementTree.fromstring(junit_report(target, None, results, 1))
    json.loads(json_report(target, None, results, 1).encode())
    assert click.unstyle(text_report(target, None, results, 1)).replace("\n", "").isprintable()
    History(None).add((Run.of(result), result) for result in results)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HOSTILE_SEEDS", 3))))
async def test_well_signed_answers_of_any_shape(lab, monkeypatch, seed):
    chance, respond = random.Random(seed), web.json_response

    def sometimes(value):
        return spoiled(value, chance) if chance.random() < 0.3 else value

    def sign_answer(service, request, **members):
        members = {name: sometimes(value) for name, value in members.items()}
        return envelope.answer(request, service.key, lab.dialect, **members)

    monkeypatch.setattr(Service, "sign_answer", sign_answer)
    monkeypatch.setattr(web, "json_response", lambda data, **how: respond(sometimes(data), **how))
    target = target_of(lab, patience=1)
    assert_survived(target, list((await run_checks(target, *LIVE)).values()))


async def test_answers_that_are_not_envelopes(lab, monkeypatch):
    chance, publish = random.Random(1), Bus.publish

    def garbage():
        return chance.choice(list(RAW.values()))

    monkeypatch.setattr(
        Bus, "publish", lambda bus, to, data, reply="": publish(bus, to, garbage(), reply)
    )
    monkeypatch.setattr(
        web, "json_response", lambda data, **how: web.Response(body=garbage(), **how)
    )
    target = target_of(lab, patience=1)
    results = await run_checks(target, *LIVE)
    assert_survived(target, list(results.values()))
    assert all(results[id].status.is_red for id in ("c02", "c03", "c08", "c14", "c22", "t07"))


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space as Linux does")
async def test_a_flood_of_large_messages_is_refused_under_a_cap_on_memory_and_time(lab, tmp_path):
    node = Node("bare", tmp_path)
    await node.start(node.listeners())
    flooder = await Link(NoTap(30), "flooder").open(node.url, None)

    async def flood(request):
        for _ in range(40):
            await flooder.publish(request.reply, RAW["deep nesting"])
            await flooder.barrier()

    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (1024**3, 1024**3))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    await flooder.subscribe("mesh.registry.>", callback=lab.in_background(flood))
    await flooder.barrier()
    env = {
        "MESH_WS_URL": node.ws_url,
        "MESH_CREDS_FILE": str(target_of(lab).creds),
        "MALLOC_ARENA_MAX": "2",
    }
    done = await meshwatch_beside("run", "--only", "c14", env=env, preexec_fn=capped)
    await flooder.close()
    await node.remove()
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "nested deeper than 128 levels" in done.stdout
