import time

import pytest

from meshwatch.protocol import envelope, naming
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import key_claim, vouch
from meshwatch.protocol.signing import NO_TAG, sign_document
from meshwatch.snapshots.normalise import mask_text
from tests.snapshots.exchanges import Exchange, answering, drift

KEY = KeyPair.generate()


def masked(payload):
    return answering(payload).history()[1]["body"]["payload"]


def test_what_varies_becomes_a_placeholder_and_equal_things_stay_equal():
    now, id, key = time.time(), envelope.new_id(), KEY.public
    text = f"{id} {key} {key.lower()} {key[:12]}… {id} ws://127.0.0.1:4222 localhost:80 {instant()}"
    assert masked([text, int(now), int(now * 1000)]) == [
        "<id 6> <key 3> <key 3> <key 3>… <id 6> ws://127.0.0.1:<port 1> localhost:<port 2> <time>",
        "<time in s>",
        "<time in ms>",
    ]
    assert mask_text(f"{id} by {key} at {instant()}") == "<id> by <key> at <time>"


@pytest.mark.parametrize(
    "value",
    [
        2**30,
        30 * 60 * 10**9,
        404,
        0.5,
        True,
        "0001-01-01T00:00:00Z",
        "wss://mesh.test:4443",
        "0.3.0",
    ],
)
def test_other_values_stay(value):
    assert masked([value]) == [value]


@pytest.mark.parametrize(
    ("before", "after"),
    [(1, True), (1, "1"), (None, ""), ([], {}), (instant(), "<time>"), (instant(), time.time())],
    ids=["true", "digits", "null", "empty", "placeholder", "epoch"],
)
def test_values_that_look_alike_differ(before, after):
    assert drift(answering({"a": after}), answering({"a": before})).where.endswith("payload.a")


def test_a_signature_that_stops_verifying_differs():
    seen = Exchange()
    seen.answer(seen.ask(), {}, altered={"ts": instant(1e9)})
    found = drift(seen, answering({}))
    assert (found.expected, found.seen) == ('"<sig valid>"', '"<sig invalid>"')


def test_signatures_inside_a_message_are_judged_too():
    good, card = vouch(KEY, KEY.public), naming.sign_answer("card", {"handle": "a"}, KEY)
    claimed = {"id": KEY.public, "trust": key_claim({"id": KEY.public}, KEY, instant())}
    vouches = masked([good, good | {"agent": "x"}, sign_document(good, KEY, NO_TAG)])
    cards = masked([card, card | {"card": {"handle": "b"}}])
    claims = masked([claimed, claimed | {"encryption_key": "x"}])
    verdicts = ["<sig valid>", "<sig invalid>"]
    assert [it["sig"] for it in vouches] == [*verdicts, "<sig valid, untagged>"]
    assert [it["registrar_sig"] for it in cards] == verdicts
    assert [it["trust"]["signature"] for it in claims] == verdicts


def test_a_redacted_answer_keeps_its_verdict():
    body = answering({"token": "hush"}).history()[1]["body"]
    assert (body["payload"], body["sig"]) == ({"token": "<redacted>"}, "<sig valid>")


def listing(ours, strangers, step=1):
    exchange, ids = Exchange(), [KeyPair.generate().public for _ in range(2)]
    agents = [{"id": KeyPair.generate().public} for _ in range(strangers)]
    agents += [{"id": ids[it], "name": f"agent {it}"} for it in ours]
    request = exchange.ask({"agent_ids": ids})
    return exchange.answer(request, {"agents": agents[::step], "total": len(agents)})


def test_a_listing_keeps_only_our_agents():
    assert drift(listing([0, 1], 5, step=-1), listing([0, 1], 0)) is None
    for ours in ([0], [0, 1, 1]):
        assert drift(listing(ours, 1), listing([0, 1], 0)).where.endswith("payload.agents")


def test_a_strangers_request_and_our_answer_to_it_are_left_out():
    seen = answering({})
    request = envelope.build("request", KEY, to=seen.us.public)
    seen.hear(request, subject=f"mesh.agent.{seen.us.public}.inbox")
    answer = encode(envelope.answer(request, seen.us))
    seen.tap.record("out", "nats", "asker", f"mesh.agent.{KEY.public}.inbox", answer)
    assert drift(seen, answering({})) is None


def test_an_unasked_message_from_a_party_to_the_exchange_counts():
    seen = answering({})
    seen.hear(envelope.build("emit", seen.service, payload={"news": 1}))
    assert drift(seen, answering({})).where == "asker ← mesh.event.a.b, added"


def test_jetstream_positions_and_placement_are_masked_only_in_its_own_answers():
    def info(kind, n):
        return Exchange().hear({"type": kind, "at": {"stream_seq": n}, "cluster": {"leader": n}})

    assert drift(info("io.nats.jetstream.api", 1), info("io.nats.jetstream.api", 2)) is None
    assert drift(info("other", 1), info("other", 2))


def test_a_long_text_is_kept_as_its_digest():
    def text(middle):
        exchange = Exchange()
        exchange.tap.record("in", "nats", "a", "b", b"x " * 2000 + middle + b" x" * 2000)
        return exchange

    assert len(str(text(b"a").history())) < 500
    assert drift(text(b"a"), text(b"a")) is None
    assert drift(text(b"b"), text(b"a")).where.endswith("sha256")
