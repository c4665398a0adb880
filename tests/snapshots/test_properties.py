import json
import tempfile
from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st

from meshwatch.snapshots.compare import drift_from, lines_of
from meshwatch.snapshots.folder import load_snapshots, record
from meshwatch.snapshots.normalise import mask_text
from meshwatch.snapshots.order import written_form
from tests.snapshots.exchanges import Exchange, answering, drift

words = st.text(max_size=8) | st.sampled_from(["<id 1>", "<key 2>", "<time>", "<\\", "sig", "from"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**6), 10**6) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
scripts = st.dictionaries(
    st.sampled_from("abc"), st.lists(values, min_size=1, max_size=3), min_size=1
)


def play(script, random):
    """Each link asks once and hears its answers in order, while the links interleave freely."""
    exchange, requests = Exchange(), {}
    turns = [link for link, answers in script.items() for _ in range(len(answers) + 1)]
    answers = {link: iter(it) for link, it in script.items()}
    for link in random.sample(turns, len(turns)):
        if link in requests:
            exchange.answer(requests[link], [next(answers[link])], link)
        else:
            requests[link] = exchange.ask(link=link)
    return exchange


@given(scripts, st.randoms())
def test_any_interleaving_matches_and_is_written_alike(script, random):
    first, second = play(script, random), play(script, random)
    assert drift(second, first) is None
    assert written_form(first.history()) == written_form(second.history())


@given(scripts, st.randoms(), st.booleans())
def test_any_message_dropped_or_repeated_is_refused(script, random, repeat):
    recorded, seen = play(script, random), play(script, random).history()
    at = random.randrange(len(seen))
    seen[at : at + 1] = [seen[at]] * (2 if repeat else 0)
    assert drift_from([lines_of(written_form(recorded.history()))], lines_of(seen))


@given(values, values)
def test_any_changed_value_is_refused(before, after):
    assume(json.dumps(before, sort_keys=True) != json.dumps(after, sort_keys=True))
    found = drift(answering([after]), answering([before]))
    assert "body.payload" in found.where
    assert f"{found.where}{found.expected}{found.seen}".isprintable()


hostile = st.sampled_from(
    [
        b'"\\ud800"',
        b'{"a":1,"a":2}',
        b"NaN",
        b"1e308",
        b"[" * 100 + b"]" * 100,
        b"[" * 5000,
        b"null",
    ]
)
shapeless = st.dictionaries(
    st.sampled_from(
        ["id", "from", "sig", "in_reply_to", "agents", "total", "trust", "registrar_sig"]
    ),
    values,
).map(lambda it: json.dumps(it).encode())


@given(st.lists(st.binary() | hostile | shapeless, min_size=1, max_size=4))
def test_any_bytes_match_their_own_recording(bodies):
    exchange = Exchange()
    for body in bodies:
        exchange.tap.record("out", "nats", "link", "subject", body)
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder), [exchange.result()])
        assert load_snapshots(Path(folder)).drift(exchange.result()) is None


@given(st.text(), st.uuids())
def test_masking_twice_changes_nothing_more(text, id):
    once = mask_text(f"{text} {id}")
    assert once.endswith(" <id>")
    assert mask_text(once) == once
