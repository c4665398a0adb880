import pytest

from meshwatch.model.result import Drift
from meshwatch.protocol.keys import KeyPair
from tests.snapshots.exchanges import Exchange, answering, drift

ANSWER = "asker ← mesh.registry.get"


def stream(*chunks):
    exchange = Exchange()
    request = exchange.ask()
    for chunk in chunks:
        exchange.answer(request, {"chunk": chunk})
    return exchange


@pytest.mark.parametrize(
    ("chunks", "where", "expected", "seen"),
    [
        ("ac", "missing", '{"chunk": "b"}', "no such message"),
        ("ab", "missing", '{"chunk": "c"}', "no such message"),
        ("axbc", "added", "no such message", '{"chunk": "x"}'),
        ("abbc", "added", "no such message", '{"chunk": "b"}'),
        ("axy", "body.payload.chunk", '"b"', '"x"'),
        ("acb", "out of order", '{"chunk": "b"}', '{"chunk": "c"}'),
    ],
)
def test_the_first_mismatch_is_named_for_what_it_is(chunks, where, expected, seen):
    assert drift(stream(*chunks), stream(*"abc")) == Drift(f"{ANSWER}, {where}", expected, seen, 1)


def test_a_renamed_field_shows_both_names():
    found = drift(answering({"a": 1, "new": 2}), answering({"a": 1, "old": 2}))
    assert found == Drift(f"{ANSWER}, body.payload", '{"old": 2}', '{"new": 2}', 1)


def test_first_means_first_in_time_and_not_in_the_file():
    def exchange(word):
        made = Exchange()
        for link in ("zeta", "alpha"):
            made.answer(made.ask(link=link), {"said": word}, link)
        return made

    assert drift(exchange("new"), exchange("old")).where.startswith("zeta ←")


def test_the_nearest_history_is_the_one_that_differs_least():
    old, new = answering("a", "b", "c", "d"), answering("a", "B", "C", "D")
    assert drift(answering("a", "B", "C", "D"), old, new) is None
    found = drift(answering("a", "b", "C", "D"), old, new)
    assert (found.history, found.expected, found.seen) == (2, '"B"', '"b"')


def two_requests(order=(0, 1), naming=(0, 1)):
    exchange = Exchange()
    requests = [exchange.ask({"n": n}) for n in range(2)]
    for n in order:
        exchange.answer(requests[n], {}, in_reply_to=requests[naming[n]]["id"])
    return exchange


def test_two_requests_may_be_answered_in_either_order():
    assert drift(two_requests(order=(1, 0)), two_requests()) is None


def test_a_reply_to_the_wrong_request_differs():
    found = drift(two_requests(naming=(1, 0)), two_requests())
    assert found.where.startswith(ANSWER)
    assert found.expected != found.seen


def test_an_answer_from_another_key_differs():
    seen = answering(1)
    seen.service = Exchange().service
    found = drift(seen.call(2), answering(1, 2))
    assert found == Drift(f"{ANSWER}, body.from", '"<key 2>"', '"<new key>"', 1)


def test_traffic_without_a_history_is_drift_and_silence_is_not():
    assert drift(answering(1)).history == 0
    assert drift(Exchange()) is None
    assert drift(Exchange(), answering(1)).where.endswith("missing")


@pytest.mark.parametrize("last", ["ab", "ba"])
def test_senders_that_begin_alike_are_told_apart_by_what_they_send_later(last):
    def exchange():
        made, keys = Exchange(), [KeyPair.generate() for _ in last]
        for key, word in [*zip(keys, "xx", strict=True), *zip(keys, last, strict=True)]:
            made.us = key
            made.ask({"said": word})
        return made

    assert drift(exchange(), exchange()) is None
