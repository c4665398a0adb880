import re
from pathlib import Path

import pytest

import meshwatch
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_2, V0_3, V0_4, dialect_of, requested_offering


@pytest.mark.parametrize(
    ("version", "dialect"), [("0.2", V0_2), ("0.2.0", V0_2), ("0.3.1", V0_3), ("0.4.0", V0_4)]
)
def test_a_version_selects_its_dialect(version, dialect):
    assert dialect_of(version) == dialect
    assert dialect.known


@pytest.mark.parametrize(("version", "name"), [("0.5.0", "0.5"), ("1.0", "1.0"), ("0.30", "0.30")])
def test_an_unknown_version_keeps_its_name(version, name):
    assert (dialect_of(version).name, dialect_of(version).known) == (name, False)


@pytest.mark.parametrize("dialect", [V0_2, V0_3, V0_4], ids=lambda it: it.name)
def test_a_dialect_reads_what_it_builds(dialect):
    request = dialect.request("echo", {"n": 1})
    assert requested_offering(request["payload"]) == "echo"
    assert dialect.input_of(request) == {"n": 1}
    assert dialect.output_of({"payload": dialect.answer_payload({"ok": 2})}) == {"ok": 2}
    assert envelope.is_accept({"payload": dialect.accept_payload()})
    assert not envelope.is_accept({"payload": dialect.answer_payload({})})


def test_an_accept_may_carry_members_that_we_do_not_know():
    assert envelope.is_accept({"payload": {"accepted": {"eta_ms": 5}, "usage": {}}})
    assert not envelope.is_accept({"payload": {"accepted": {}, "a2a": {"result": {}}}})


def test_the_task_subjects_are_the_specifications():
    assert subjects.task_update("t") == "mesh.task.t.update"
    assert subjects.task_stream("t") == "mesh.task.t.stream"
    assert subjects.task_get("t") == "mesh.task.get.t"
    assert subjects.A2A_GET == "mesh.task.a2a.get"
    assert subjects.A2A_LIST == "mesh.task.a2a.list"
    assert subjects.A2A_FOLLOW == "mesh.task.a2a.follow"
    assert subjects.artifacts("put") == "mesh.artifacts.put"


def test_no_source_asks_which_dialect_it_has():
    asks = re.compile(r"(is|is not|==|!=) V0_\d(?!\.name)|dialect\.(name|version) (==|!=)")
    sources = Path(meshwatch.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if asks.search(path.read_text("utf-8"))] == []
