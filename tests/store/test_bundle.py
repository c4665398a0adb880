import io
import json
import os
import resource
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.model.errors import InputError
from meshwatch.model.result import Message
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.model.timeline import Run
from meshwatch.store import bundle as bundles
from meshwatch.store import json_stream
from meshwatch.store.baseline import Baseline
from meshwatch.store.bundle import read_bundle, write_bundle
from meshwatch.store.history import History
from meshwatch.store.json_stream import JsonStream
from meshwatch.verdict.decision import Decision, Verdict
from tests.store.test_facts import store
from tests.support import MESHWATCH, make_result
from tests.verdict.record import FORBIDDEN, NOON, WRONG, Record

HEAD = '{"kind":"meshwatch-bundle","format":2,'
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text('a"\\é ', max_size=8),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture
def exported(tmp_path):
    record, history = Record(), History(None)
    record.sweep(c02=WRONG)
    record.mark(at=NOON + 9999)
    record.sweep(c16=FORBIDDEN)
    record.sweep()
    store(history, record)
    verdict = record.status(history.facts())
    write_bundle(tmp_path / "b.json", Target("prod", "config"), history, Baseline(Path()), verdict)
    return tmp_path / "b.json", record, verdict


def test_it_carries_the_verdict_the_run_behind_it_and_the_facts_that_give_it(exported):
    path, record, verdict = exported
    bundle = read_bundle(path)
    assert bundle.cover.verdict == str(verdict)
    assert bundle.cover.reproduce == "meshwatch run --target prod --only c16"
    assert bundle.history.evidence(bundle.cover.runs[0]).id == "c16"
    assert bundle.history.last_operator_marker().after_run == 2
    assert record.status(bundle.history.facts()).reason == verdict.reason


def test_it_opens_after_a_tool_has_sorted_and_indented_it(exported):
    path, _, verdict = exported
    text = json.dumps(json.loads(path.read_text()), indent=1, sort_keys=True, ensure_ascii=False)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert read_bundle(path).cover.verdict == str(verdict)


@given(st.dictionaries(st.text("ab,", max_size=3), VALUES, max_size=4), st.integers(1, 9))
def test_reading_in_pieces_gives_what_reading_whole_does(document, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_CHUNK", chunk)
        stream = JsonStream(io.StringIO(json.dumps(document, indent=1)), 10**6, 10**6)
        assert dict(stream.members([])) == document


def test_evidence_that_does_not_fit_is_left_out_but_for_the_cause_and_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BYTES", 300_000)
    history, path = History(None), tmp_path / "b.json"
    messages = (Message(0, 0, "in", "nats", "link", "subject", "a word " * 4000, 28_000),)
    results = [make_result(id, Status.FAIL, messages=messages) for id in ["c01", *["c16"] * 20]]
    history.add((Run.of(it), it) for it in results)
    (rare,), (cause, second, *_, last) = history.runs("c01"), history.runs("c16")
    verdict = Verdict(Decision.ROLL_BACK, "c16 failed", runs=(cause,))
    write_bundle(path, Target("prod", "config"), history, Baseline(Path()), verdict)
    opened = read_bundle(path).history
    assert len(opened.runs("c16")) == 20
    assert [bool(opened.evidence(it.id)) for it in (rare, cause, last)] == [True] * 3
    assert opened.evidence(second.id) is None


def test_an_endless_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BYTES", 4 * 1024 * 1024)
    os.mkfifo(path := tmp_path / "endless")

    def write():
        with suppress(BrokenPipeError), path.open("w") as pipe:
            pipe.write(HEAD)
            while True:
                pipe.write(" " * 65536)

    threading.Thread(target=write, daemon=True).start()
    with pytest.raises(InputError, match="larger than any bundle"):
        read_bundle(path)
    with pytest.raises(InputError, match="not a meshwatch bundle"):
        read_bundle(Path("/dev/zero"))


@pytest.mark.parametrize("start", [HEAD + '"timeline":[', HEAD + '"builds":['])
def test_a_large_malformed_one_is_refused_under_a_memory_cap(tmp_path, start):
    (path := tmp_path / "bad.json").write_text(start + "{}," * 25_000_000 + "{}]}")
    done = subprocess.run(
        [*MESHWATCH, "open", path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1500 * 2**20,) * 2),
    )
    path.unlink()
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "damaged" in done.stderr
